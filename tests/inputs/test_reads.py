"""The probe's log of reads, from real Python processes."""

import json
import os
import subprocess
import sys

import pytest

from seatrial.probe import HOOK, reads


def run(folder, code, python=sys.executable, log=None):
    """Run a script under the probe, and return its output and the files that it read in `folder`."""
    log = log or folder / "reads.log"
    (folder / "script.py").write_text(code)
    options = {
        "log": str(log),
        "inside": [str(folder)],
        "left_out": [],
        "release": [str(folder)],
        "not_imported": [],
    }
    variables = os.environ | {"PYTHONPATH": str(HOOK), reads.VARIABLE: json.dumps(options)}
    done = subprocess.run([python, "script.py"], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = [line.split("\t") for line in log.read_text().splitlines()] if log.exists() else []
    return done.stdout, {os.path.relpath(path, folder) for kind, path, _ in lines if kind == reads.READ}


FORKS_AND_THREADS = """
import os, threading
threads = [threading.Thread(target=open, args=(f"{number}.yaml",)) for number in range(8)]
for thread in threads:
    thread.start()
if os.fork() == 0:
    os.closerange(3, 1000)
    with open("own.bin", "w"):
        open("child.yaml")
    os._exit(0)
os.wait()
"""


def test_threads_and_a_child_that_closes_every_descriptor_are_recorded_unharmed(tmp_path):
    names = {"child.yaml", *(f"{number}.yaml" for number in range(8))}
    for name in names:
        (tmp_path / name).touch()
    assert run(tmp_path, FORKS_AND_THREADS)[1] == names | {"script.py"}
    assert (tmp_path / "own.bin").read_bytes() == b""


def test_an_extension_module_and_a_module_with_cached_bytecode_are_recorded(tmp_path):
    extension = pytest.importorskip("markupsafe._speedups").__file__
    (tmp_path / "_speedups.so").symlink_to(extension)
    (tmp_path / "module.py").touch()
    run(tmp_path, "import module", log=tmp_path / "first.log")
    assert run(tmp_path, "import module, _speedups")[1] == {"script.py", "module.py", "_speedups.so"}


def test_a_log_that_cannot_be_written_harms_nothing(tmp_path):
    (tmp_path / "module.py").write_text("print(open('module.py').name)")
    assert run(tmp_path, "import module", log=tmp_path / "gone/reads.log") == ("module.py\n", set())


def test_the_wrapped_tests_for_existence_behave_as_before(tmp_path):
    code = """
import os, pathlib, pickle
tests = pickle.loads(pickle.dumps([os.path.exists, os.path.isfile, pathlib.Path.exists]))
print([test(pathlib.Path("script.py")) for test in tests], os.path.exists(path=b"gone"), os.path.isfile(999))
"""
    assert run(tmp_path, code)[0] == "[True, True, True] False False\n"


COMPILED = """
import os, torch

def step(x):
    x = x + 1
    torch._dynamo.graph_break()
    assert os.path.exists("config.yaml")
    return x * len(open("config.yaml").read()) * __import__("late").FACTOR

compiled = torch.compile(step, backend="eager")
print(compiled(torch.ones(1)).item(), dict(torch._dynamo.utils.counters["frames"]))
with torch.compiler.set_stance("fail_on_recompile"):
    compiled(torch.ones(1))
"""


@pytest.mark.slow
def test_torch_compile_sees_the_same_frames_with_and_without_it(tmp_path, frameworks_python):
    (tmp_path / "config.yaml").write_text("12")
    (tmp_path / "late.py").write_text("FACTOR = 3")
    printed, files = run(tmp_path, COMPILED, frameworks_python)
    alone = subprocess.run([frameworks_python, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert printed == alone.stdout and {"config.yaml", "late.py"} <= files
