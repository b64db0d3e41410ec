"""The probe's threads, and keeping them idle at the moments when a thread can harm a process.

At a fork, a lock that a thread holds stays locked in the child. During the capture of a CUDA graph, a CUDA
call in any thread spoils the capture. At exit, a thread that is inside torch aborts the process.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

_PAUSE_SECONDS = 5
"""How long the trainer waits for an action to end. One that takes longer is stuck, as on a broken GPU."""

_acting = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]


def repeat(action: Callable[[], None], seconds: float) -> None:
    """Call `action` every so many seconds, in a thread that a forked child does not inherit."""

    def loop() -> None:
        # Signals are for the trainer's threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            time.sleep(seconds)
            with _acting, suppress(Exception):
                action()

    with suppress(RuntimeError):  # the limit on threads is reached
        _thread.start_new_thread(loop, ())


def pause() -> None:
    """Wait for an action that is under way, and let none begin until this thread calls `resume`."""
    _acting.acquire(timeout=_PAUSE_SECONDS)


def resume() -> None:
    with suppress(RuntimeError):  # `pause` gave up waiting
        _acting.release()


def _renew_lock() -> None:
    global _acting
    _acting = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]


os.register_at_fork(before=pause, after_in_parent=resume, after_in_child=_renew_lock)
atexit.register(pause)
