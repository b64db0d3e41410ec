"""Asking this node's ranks for their Python stacks, through the hook that they imported at start-up."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from seatrial.job.processes import descendants
from seatrial.runs.telemetry import Stack

HOOK = Path(__file__).with_name("hook")


def capture(folder: Path, node: str, task: int) -> list[Stack]:
    """One for each rank. Where no process has a rank, as under Ray, each stands under the task's number."""
    # The signal would end a process that has no handler, so only those that registered one get it.
    hooked = [process for process in descendants() if (folder / str(process.pid)).exists()]
    ranks: dict[int, list[psutil.Process]] = {}
    for process in hooked:
        with suppress(psutil.Error, KeyError, ValueError):
            if str(folder / str(process.pid)) in (file.path for file in process.open_files()):
                ranks.setdefault(int(process.environ().get("RANK", -1)), []).append(process)
    # A rank's own children, such as compile workers, come after it.
    chosen = [(rank, found[0]) for rank, found in ranks.items() if rank >= 0]
    chosen = chosen or [(task, process) for process in ranks.get(-1, [])]
    for _, process in chosen:
        with suppress(psutil.Error):
            process.send_signal(signal.SIGRTMIN + 7)
    time.sleep(1.5)
    return [Stack(rank, node, (folder / str(p.pid)).read_text(errors="replace")) for rank, p in chosen]
