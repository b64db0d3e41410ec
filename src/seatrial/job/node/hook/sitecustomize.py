"""Imported by each of the trainer's Python processes, so that a hung one can be asked for its stack.

A signal handler needs no ptrace permission, which most clusters withhold, and works while the GIL is held.
"""

import faulthandler
import importlib.machinery
import importlib.util
import os
import signal
import sys
from contextlib import suppress


def _register(folder: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
    with suppress(OSError, AttributeError):
        faulthandler.register(signal.SIGRTMIN + 7, os.open(f"{folder}/{os.getpid()}", flags))


def _run_the_one_that_this_hides() -> None:
    others = [entry for entry in sys.path if not __file__.startswith(f"{entry}/sitecustomize")]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "SEATRIAL_STACKS" in os.environ:
    _register(os.environ["SEATRIAL_STACKS"])
_run_the_one_that_this_hides()
