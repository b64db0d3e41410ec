"""Noting where the trainer asks about its machine, and gets another answer than a real rank would."""

from __future__ import annotations

import os
import platform
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import wrapping
from .ledger import Ledger
from .stacks import is_trainers

_LISTINGS = ("os.listdir", "os.scandir")
_LOCAL_RANK = ("LOCAL_RANK", "SLURM_LOCALID")


def _watch_function(module: Any, name: str, note: Callable[[], None]) -> None:
    ask = getattr(module, name)

    def seatrial_hook(*arguments: Any) -> Any:
        if is_trainers(sys._getframe(1).f_code.co_filename):
            note()
        return ask(*arguments)

    wrapping.replace(module, name, seatrial_hook)


def _watch_variables(ledger: Ledger) -> None:
    look_up, options = type(os.environ).__getitem__, ledger.options
    has_its_local_rank = options.local_rank == options.rank % options.ranks_per_node

    def seatrial_hook(variables: Any, name: Any) -> Any:
        if name in _LOCAL_RANK and not has_its_local_rank:
            ledger.note_machine("the local rank, which is 0 on one GPU")
        elif name == "CUDA_VISIBLE_DEVICES":
            ledger.note_machine("the list of GPUs, which has one here")
        return look_up(variables, name)

    wrapping.replace(type(os.environ), "__getitem__", seatrial_hook)


def _watch_output_folder(ledger: Ledger) -> None:
    """It lacks the files of the ranks that are not rehearsed."""

    def note(path: Any) -> None:
        if (
            ledger.joined
            and isinstance(path, (str, Path))
            and str(path).startswith(ledger.options.output_dir)
        ):
            ledger.note_machine("a look into the output folder, where other ranks' files are missing")

    def watch_function(owner: Any, name: str) -> None:
        look = getattr(owner, name)

        def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
            note(arguments[0] if arguments else None)
            return look(*arguments, **keywords)

        wrapping.replace(owner, name, seatrial_hook)

    for name in ("exists", "isfile", "isdir"):
        watch_function(os.path, name)
    for name in ("exists", "is_file", "is_dir"):
        watch_function(Path, name)
    # Generators list folders too, so only an audit hook sees the frame that takes the names.
    sys.addaudithook(lambda event, details: note(details[0]) if event in _LISTINGS else None)


def watch(ledger: Ledger) -> None:
    options = ledger.options
    _watch_output_folder(ledger)
    if options.world > options.ranks_per_node:
        for module, name in ((socket, "gethostname"), (socket, "getfqdn"), (platform, "node"), (os, "uname")):
            _watch_function(module, name, lambda: ledger.note_machine("the host's name"))
    if options.ranks_per_node > 1:
        _watch_function(os, "sched_getaffinity", lambda: ledger.note("the cores, which are one rank's", []))
        if options.on_gpu:
            _watch_variables(ledger)


def watch_gpus(ledger: Ledger, torch: Any) -> None:
    if ledger.options.on_gpu and ledger.options.ranks_per_node > 1:
        for module in filter(None, (torch.cuda, getattr(torch, "accelerator", None))):
            _watch_function(module, "device_count", lambda: ledger.note("the number of GPUs, which is 1", []))
