"""What the pipeline runs on a host: a question comes as JSON on standard input, and the answer is printed.

A slot is a GPU, or room for one CPU rank or one transcoding job. A job's keeper holds its slots' locks.
"""

import ipaddress
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from seatrial import owned
from seatrial.backends.gang.records import KEEPER, JobFolder
from seatrial.backends.machine_locks import gpu_lock, is_locked, take_locks
from seatrial.backends.nvidia_smi import idle_gpus_with_system_memory, list_gpus, processes_by_gpu
from seatrial.errors import InputError
from seatrial.secrets import without_own_secrets

ANSWER_PREFIX = "[seatrial] "
_IDLE_MEGABYTES = 1024
"""More memory in use than this shows a process that nvidia-smi does not list, as one in a container."""
_START_SECONDS = 45


class Slot(NamedTuple):
    name: str
    lock: str
    uuid: str = ""
    other_use: str = ""
    """What is on the GPU, if that is no Seatrial job."""
    is_locked: bool = False
    """Whether a Seatrial job of any user holds it."""

    @property
    def is_free(self) -> bool:
        return not (self.other_use or self.is_locked)


def _gpu_slots() -> list[Slot]:
    gpus, uses = list_gpus(), processes_by_gpu()
    if filled := [gpu for gpu in gpus if gpu.uuid not in uses and gpu.used_megabytes > _IDLE_MEGABYTES]:
        idle = idle_gpus_with_system_memory()
        uses |= {gpu.uuid: f"{gpu.used_megabytes} MiB are in use" for gpu in filled if gpu.uuid not in idle}
    return [Slot(gpu.number, gpu_lock(gpu.uuid), gpu.uuid, uses.get(gpu.uuid, "")) for gpu in gpus]


def list_slots(kind: str, limit: int | None, wanted: int) -> list[Slot]:
    """Return the host's slots of a kind: `gpu`, `cpu` or `transcode`."""
    if kind == "gpu":
        slots = _gpu_slots()[:limit]
    else:
        # Users can share cores, so each user has these slots to themselves.
        count = (limit or max(wanted, len(os.sched_getaffinity(0)))) if kind == "cpu" else 1
        slots = [Slot(str(number), f"{kind}/{os.getuid()}/{number}") for number in range(count)]
    return [slot._replace(other_use="", is_locked=True) if is_locked(slot.lock) else slot for slot in slots]


def _own_address() -> str:
    """Return the address at which the pipeline reached this host, unless that was through the loopback."""
    with suppress(ValueError, IndexError):
        address = ipaddress.ip_address(os.environ.get("SSH_CONNECTION", "").split()[2])
        if not (address.is_loopback or address.is_link_local):
            return str(address)
    return socket.gethostname()


def start(
    kind: str, limit: int | None, wanted: int, node: str, path: str, index: int, variables: dict[str, str]
) -> bool:
    """Start a keeper that outlives the connection. Return False if the slots are no longer free."""
    folder = JobFolder(Path(path))
    if not folder.order_file.exists():
        raise InputError(f"it does not see {folder.path.parent}. Put `results_dir` on storage that it shares")
    free = {slot.lock: slot.name for slot in list_slots(kind, limit, wanted) if slot.is_free}
    if (locks := take_locks(free, wanted)) is None:
        return False
    if kind == "gpu":
        visible = ",".join(free[name] for name in locks)
        variables |= {"CUDA_VISIBLE_DEVICES": visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    of_the_host = {name: value for name, value in os.environ.items() if not name.startswith("SSH_")}
    log = folder.keeper_log(index)
    with owned.open_in_place(log) as output:
        keeper = subprocess.Popen(
            [sys.executable, "-EPm", KEEPER, path, str(index), node, _own_address()],
            env=without_own_secrets(of_the_host) | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            # The keeper inherits the locks, and so holds them when this process has ended.
            pass_fds=[lock.fileno() for lock in locks.values()],
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_SECONDS
    while keeper.poll() is None and not folder.member_file(index).exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    if keeper.poll() is not None and not folder.member_file(index).exists():
        raise InputError(f"the job's keeper did not start: {log.read_text(errors='replace')}")
    return True


def alive(paths: list[str]) -> list[str]:
    """Return those of the jobs' folders that have a keeper here."""
    commands = [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]
    return [path for path in paths if any(KEEPER in words and path in words for words in commands)]


if __name__ == "__main__":
    questions: dict[str, Any] = {"slots": list_slots, "start": start, "alive": alive}
    try:
        answer = questions[sys.argv[1]](**json.load(sys.stdin))
    except InputError as error:
        sys.exit(str(error))
    print(f"\n{ANSWER_PREFIX}{json.dumps(answer)}")
