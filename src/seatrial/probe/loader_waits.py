"""Counting how often the main thread is found waiting for a DataLoader, for the sanity gate."""

from __future__ import annotations

import _thread
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from . import background, wrapping
from .imports import after_import

_SAMPLE_SECONDS = 0.25


class _Waits:
    def __init__(self, path: Path, main_thread: int) -> None:
        self._path, self._main_thread = path, main_thread
        self._calls_under_way = self._samples = self._samples_waiting = 0

    def count_calls(self, owner: type, name: str) -> None:
        original = getattr(owner, name)

        def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
            if _thread.get_ident() != self._main_thread:
                return original(*arguments, **keywords)
            self._calls_under_way += 1
            try:
                return original(*arguments, **keywords)
            finally:
                self._calls_under_way -= 1

        wrapping.replace(owner, name, seatrial_hook)

    def sample(self) -> None:
        self._samples += 1
        if self._calls_under_way:
            self._samples_waiting += 1
        # The counts only grow, so each text covers the last.
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT)
        try:
            os.write(file, b"%d %d" % (self._samples, self._samples_waiting))
        finally:
            os.close(file)


def watch(folder: Path) -> None:
    """Keep the counts in `folder`, in a file that is named after the process, once torch is imported."""
    main_thread = _thread.get_ident()

    def begin(torch: ModuleType) -> None:
        waits = _Waits(folder / f"{os.getpid()}.waits", main_thread)
        waits.count_calls(torch.utils.data.DataLoader, "__iter__")
        waits.count_calls(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")
        background.repeat(waits.sample, _SAMPLE_SECONDS)

    after_import("torch", begin)
