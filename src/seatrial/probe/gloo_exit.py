"""Letting gloo's worker threads come to rest before Python shuts down.

After a collective has returned, its worker still has to release the tensors, for which it needs the GIL. If
Python has begun to shut down by then, the thread is ended inside a destructor, and the process aborts with
"terminate called without an active exception". That is a race inside torch, and no fault of the trainer's.
"""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path

_WORKER = "(pt_gloo_runloop)"
_QUIET_READINGS = 3
_LONGEST_SECONDS = 5


def _a_worker_is_busy() -> bool:
    """Each read gives up the GIL, which wakes a thread that waits for it. An idle one is in state S."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            _, is_worker, rest = (thread / "stat").read_text(errors="replace").partition(_WORKER)
            if is_worker and rest.split()[0] != "S":
                return True
    return False


def let_workers_finish() -> None:
    if "torch.distributed" not in sys.modules:
        return
    deadline, quiet = time.monotonic() + _LONGEST_SECONDS, 0
    with suppress(OSError):
        while quiet < _QUIET_READINGS and time.monotonic() < deadline:
            quiet = 0 if _a_worker_is_busy() else quiet + 1
