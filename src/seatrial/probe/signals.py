"""Leaving the trainer's signal handlers to work as they would without the probe."""

from __future__ import annotations

import signal
from pathlib import Path


def pass_on(error: Exception) -> None:
    """Raise a caught error again if it is from a signal handler, which runs in the code it interrupts."""
    entry = error.__traceback__
    if entry is None or entry.tb_next is None:  # no Python function was called
        return
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    functions = [getattr(handler, "func", handler) for handler in handlers]  # of a functools.partial
    functions += [type(function).__call__ for function in functions]
    codes = {getattr(function, "__code__", None) for function in functions}
    while entry := entry.tb_next:
        if entry.tb_frame.f_code in codes:
            raise error


def is_handled(number: int) -> bool:
    """Tell whether a signal has a handler. Unlike `signal.getsignal`, this sees those of compiled code."""
    mask = Path("/proc/self/status").read_text().partition("SigCgt:")[2].split()
    return bool(mask) and bool(int(mask[0], 16) >> (number - 1) & 1)
