"""Finding NVIDIA's driver on a node."""

import shutil
import subprocess
import sys

import pytest

# Enough of NVML for a driver with no GPU.
NVML = """
#include <string.h>
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlSystemGetDriverVersion(char *text, int size) { strcpy(text, "999.1"); return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 0; return 0; }
"""


@pytest.mark.skipif(
    not shutil.which("cc") or shutil.which("nvidia-smi") is not None, reason="needs cc, and no GPU"
)
def test_a_driver_that_only_the_trainers_variables_lead_to_is_found(tmp_path):
    name = "libnvidia-ml.so.1"
    build = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", tmp_path / name, "-xc", "-"]
    subprocess.run(build, input=NVML, text=True, check=True)
    code = (
        f"from seatrial.job.node.gpus import Gpus; print(Gpus().driver, Gpus('/absent::{tmp_path}').driver)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None 999.1\n"
