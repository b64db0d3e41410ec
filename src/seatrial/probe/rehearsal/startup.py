"""Starting the faked world in one of the trainer's Python processes."""

from __future__ import annotations

import atexit
import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import wrapping
from ..imports import after_import
from . import launchers, machine, schema
from .ledger import Ledger

_RANK_PROCESS = "SEATRIAL_REHEARSED_PROCESS"
"""The id of the first Python process that was given the rank. Its helpers inherit that."""


def _watch_exit(ledger: Ledger) -> None:
    """Hydra and others print an exception and then exit, so that Python never sees it."""
    leave = sys.exit

    def seatrial_hook(code: Any = None) -> None:
        if code:
            ledger.note_exit(sys._getframe(1))
        leave(code)

    wrapping.replace(sys, "exit", seatrial_hook)


def _fake_torch(ledger: Ledger, torch: ModuleType) -> None:
    try:
        from . import progress, world

        world.install(ledger)
        progress.install(ledger)
        machine.watch_gpus(ledger, torch)
    except Exception as error:  # a real rank would wait for its peers until the time is up
        ledger.joined = True
        ledger.end("stuck", f"torch {torch.__version__} could not be faked: {error!r}")


def start(folder: str) -> None:
    options = schema.Options(**json.loads(Path(folder, schema.OPTIONS_FILE).read_bytes()))
    ledger, process = Ledger(Path(folder), options), str(os.getpid())
    if os.environ.get("RANK") == str(options.rank):
        os.environ.setdefault(_RANK_PROCESS, process)

    def write_account() -> None:
        if ledger.joined or ledger.backwards or os.environ.get(_RANK_PROCESS) == str(os.getpid()):
            ledger.write("exited")

    atexit.register(write_account)
    _watch_exit(ledger)
    machine.watch(ledger)
    after_import("torch.distributed.launcher.api", lambda api: launchers.replace_agent(api, options))
    after_import("torch", lambda torch: _fake_torch(ledger, torch))
