"""This machine's GPUs, as nvidia-smi lists them."""

import re
import subprocess
from typing import NamedTuple

from seatrial.errors import InputError

_TIMEOUT_SECONDS = 30
_GRACE_SUPERCHIP = re.compile(r"\bG[BH]\d+")
"""GH200, GB200 and their like."""


class ListedGpu(NamedTuple):
    number: str
    uuid: str
    used_megabytes: int


def list_gpus() -> list[ListedGpu]:
    """Return the GPUs in the order of their PCI addresses. Raises InputError."""
    rows = _query("--query-gpu=index,uuid,memory.used")
    return [ListedGpu(index, uuid, int(used) if used.isdecimal() else 0) for index, uuid, used in rows]


def processes_by_gpu() -> dict[str, str]:
    """Describe a process on each GPU that has one, by the GPU's UUID. In a container none may be listed."""
    rows = _query("--query-compute-apps=gpu_uuid,pid,process_name")
    return {uuid: f"process {pid}, {name}" for uuid, pid, name in rows if "cuda-mps-server" not in name}


def idle_gpus_with_system_memory() -> set[str]:
    """Return the UUIDs of the GPUs that compute nothing, and whose memory the operating system manages.

    It keeps its file cache there, and the pages of processes that have ended, and both count as in use.
    """
    rows = _query("--query-gpu=uuid,utilization.gpu,name")
    return {uuid for uuid, percent, name in rows if _GRACE_SUPERCHIP.search(name) and percent == "0"}


def _query(option: str) -> list[list[str]]:
    """Return the three cells of each row. Only the last may hold commas."""
    command = ["nvidia-smi", option, "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        raise InputError("it has no nvidia-smi. Install NVIDIA's driver, or set `device: cpu`") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"nvidia-smi gave no answer in {_TIMEOUT_SECONDS} s") from None
    if done.returncode:
        raise InputError(f"nvidia-smi says: {done.stdout.strip()} {done.stderr.strip()}")
    rows = [line.split(",", 2) for line in done.stdout.splitlines() if line.count(",") >= 2]
    return [[cell.strip() for cell in row] for row in rows]
