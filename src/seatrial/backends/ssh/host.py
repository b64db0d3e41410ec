"""What the pipeline runs on a host: a question comes as JSON on standard input, and the answer is printed.

A slot is a GPU, or the place of a CPU rank or a transcoding job. A job's keeper locks those that it has.
"""

import ipaddress
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from filelock import lock_descriptor

from seatrial.backends.gang.records import KEEPER, JobFolder
from seatrial.locks import is_held

MARK = "[seatrial] "
_IDLE_MEGABYTES = 1024
_START_SECONDS = 45


class Slot(NamedTuple):
    name: str
    uuid: str = ""
    user: str = ""
    """What else than a Seatrial job of this user's is on the GPU."""
    is_ours: bool = False

    @property
    def is_free(self) -> bool:
        return not (self.user or self.is_ours)


def _nvidia_smi(query: str) -> list[list[str]]:
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        sys.exit("it has no nvidia-smi. Install NVIDIA's driver, or set `device: cpu`")
    if done.returncode:
        sys.exit(f"nvidia-smi says: {done.stdout.strip()} {done.stderr.strip()}")
    return [[cell.strip() for cell in line.split(",", 2)] for line in done.stdout.splitlines() if "," in line]


def _gpus() -> list[Slot]:
    """In a container nvidia-smi lists no processes, so memory that is in use counts too."""
    programs = _nvidia_smi("--query-compute-apps=gpu_uuid,pid,process_name")
    users = {uuid: f"process {pid}, {name}" for uuid, pid, name in programs if "cuda-mps-server" not in name}
    slots = []
    for index, uuid, used in _nvidia_smi("--query-gpu=index,uuid,memory.used"):
        is_full = used.isdecimal() and int(used) > _IDLE_MEGABYTES
        slots.append(Slot(index, uuid, users.get(uuid, f"{used} MiB are in use" * is_full)))
    return slots


def _lock_file(kind: str, slot: Slot) -> Path:
    # The local back end locks a GPU by the same name.
    return Path(tempfile.gettempdir(), f"seatrial-{os.getuid()}-{kind}-{slot.name}.lock")


def look(kind: str, node: str, limit: int | None, wanted: int) -> list[Slot]:
    """Return the host's slots of a kind: `gpu`, `cpu` or `transcode`."""
    if kind == "gpu":
        slots = _gpus()[:limit]
    else:
        count = (limit or max(wanted, len(os.sched_getaffinity(0)))) if kind == "cpu" else 1
        slots = [Slot(f"{node}-{number}") for number in range(count)]
    return [s._replace(user="", is_ours=True) if is_held(_lock_file(kind, s)) else s for s in slots]


def _own_address() -> str:
    """Return the address at which the pipeline reached this host, unless that was through the loopback."""
    with suppress(ValueError, IndexError):
        address = ipaddress.ip_address(os.environ.get("SSH_CONNECTION", "").split()[2])
        if not (address.is_loopback or address.is_link_local):
            return str(address)
    return socket.gethostname()


def start(
    kind: str, node: str, limit: int | None, wanted: int, path: str, index: int, variables: dict[str, str]
) -> bool:
    """Start a keeper that outlives the connection. Return False if the slots are no longer free."""
    folder, descriptors, names = JobFolder(Path(path)), list[int](), list[str]()
    if not folder.order_file.exists():
        sys.exit(f"it does not see {folder.path.parent}. Put `results_dir` on storage that it shares")
    for slot in look(kind, node, limit, wanted):
        if slot.is_free and len(names) < wanted:
            # The keeper inherits the descriptor, and so holds the lock when this process has ended.
            descriptor = os.open(_lock_file(kind, slot), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
            if lock_descriptor(descriptor, blocking=False):
                descriptors.append(descriptor)
                names.append(slot.name)
    if len(names) < wanted:
        return False
    if kind == "gpu":
        variables |= {"CUDA_VISIBLE_DEVICES": ",".join(names), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    log = folder.path / f"keeper-{index}.log"
    with log.open("ab") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-EPm", KEEPER, path, str(index), node, _own_address()],
            env={name: value for name, value in os.environ.items() if not name.startswith("SSH_")}
            | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=descriptors,
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    while keeper.poll() is None and not folder.member_file(index).exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    if keeper.poll() is not None and not folder.member_file(index).exists():
        sys.exit(f"the job's keeper did not start: {log.read_text(errors='replace')}")
    return True


def alive(paths: list[str]) -> list[str]:
    """Return those of the jobs' folders that have a keeper here."""
    commands = [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]
    return [path for path in paths if any(KEEPER in words and path in words for words in commands)]


if __name__ == "__main__":
    questions: dict[str, Any] = {"look": look, "start": start, "alive": alive}
    print(f"\n{MARK}{json.dumps(questions[sys.argv[1]](**json.load(sys.stdin)))}")
