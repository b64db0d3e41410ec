"""Ending a process's own descendants, and no others, and waiting for processes to end."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 5


def adopt_orphans() -> None:
    """Launchers detach their ranks. This keeps those our descendants if the launcher dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    alive = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def terminate(leaders: list[subprocess.Popen[bytes]], grace: float) -> None:
    """Send SIGTERM to the groups that we started, and wait up to `grace` seconds for their leaders."""
    for leader in leaders:
        if leader.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(leader.pid, signal.SIGTERM)
    wait_for(leaders, grace)


def wait_for(children: list[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(max(0, deadline - time.monotonic()))


def wait_for_writers(folder: Path, seconds: float) -> None:
    """Wait until no process on this machine has its standard error in a job.err under `folder`."""
    deadline, real = time.monotonic() + seconds, folder.resolve()
    while time.monotonic() < deadline and any(_logs_to(pid, real) for pid in psutil.pids()):
        time.sleep(0.1)


def _logs_to(pid: int, folder: Path) -> bool:
    try:
        log = Path(f"/proc/{pid}/fd/2").readlink()
    except OSError:
        return False
    return log.name == "job.err" and log.is_relative_to(folder)


def kill_descendants() -> None:
    deadline = time.monotonic() + _KILL_SECONDS
    while (left := descendants()) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=0.2)
