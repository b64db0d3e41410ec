"""What this node's ranks tell through the hook that they imported at start-up."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from seatrial.runs.telemetry import LoaderWait, Stack

_ANSWER_SECONDS = 1.5


def loader_waits(folder: Path) -> list[LoaderWait]:
    waits = []
    for path in folder.glob("*.waits"):
        with suppress(OSError, ValueError, TypeError):
            waits.append(LoaderWait(round(time.time(), 2), path.stem, *map(int, path.read_text().split())))
    return waits


def _hooked(folder: Path) -> list[psutil.Process]:
    """Return the processes that hold their file in the folder open, oldest first.

    Any other has no handler, and the signal would end it. In a container, they need not be our descendants.
    """
    found = []
    for path in (path for path in folder.iterdir() if path.name.isdecimal()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(int(path.name))
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            if any(link.exists() and link.samefile(path) for link in links):
                found.append((process.create_time(), process.pid, process))
    return [process for _, _, process in sorted(found)]


def capture(folder: Path, node: str, task: int) -> list[Stack]:
    """Return each rank's stack. Where no process has a rank, as under Ray, each has the task's number."""
    ranks: dict[int, list[psutil.Process]] = {}
    for process in _hooked(folder):
        with suppress(psutil.Error, ValueError):
            ranks.setdefault(int(process.environ().get("RANK", -1)), []).append(process)
    # A rank's own children, such as compile workers, come after it.
    chosen = [(rank, found[0]) for rank, found in ranks.items() if rank >= 0]
    chosen = chosen or [(task, process) for process in ranks.get(-1, [])]
    for _, process in chosen:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGRTMIN + 7)
    time.sleep(_ANSWER_SECONDS)
    return [Stack(rank, node, (folder / str(p.pid)).read_text(errors="replace")) for rank, p in chosen]
