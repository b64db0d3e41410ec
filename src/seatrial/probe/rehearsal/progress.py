"""Counting a rehearsed rank's batches and updates, and ending it once it has shown enough."""

from __future__ import annotations

import threading
import time
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import dataloader

from .. import wrapping
from .ledger import Ledger

_MOST_EMPTY_EPOCHS = 20
"""A trainer that finds no batch so many times in a row will never find one."""
_MOST_PASSES_IN_AN_UPDATE = 1024
"""Beyond this, the trainer updates its weights in a way that the probe does not see."""
_LONGEST_POLLING_SECONDS = 30


class _Progress:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.has_optimizer = ledger, False
        self._passes_since_update = self._empty_epochs = 0
        self._slept = 0.0

    def after_backward(self) -> None:
        self.ledger.backwards += 1
        self._passes_since_update += 1
        self._empty_epochs, self._slept = 0, 0.0
        if not self.has_optimizer or self._passes_since_update > _MOST_PASSES_IN_AN_UPDATE:
            self.after_step()

    def after_step(self, *_: Any) -> None:
        if torch.compiler.is_compiling() or not self._passes_since_update:
            return
        self._passes_since_update = 0
        self.ledger.updates += 1
        if self.ledger.updates >= self.ledger.options.updates:
            self.ledger.end("trained")

    def after_batch(self) -> None:
        self.ledger.batches += 1
        self.ledger.data_ended, self._empty_epochs = None, 0

    def after_epoch(self) -> None:
        self.ledger.note_end_of_data()
        self._empty_epochs += 1
        if self._empty_epochs >= _MOST_EMPTY_EPOCHS and not self.ledger.backwards:
            self.ledger.end("no_data")

    def after_sleep(self, seconds: float) -> None:
        self._slept += seconds
        if self._slept > _LONGEST_POLLING_SECONDS and self.ledger.joined:
            self.ledger.end("stuck", "it kept waiting, perhaps for something that another rank does")


def _watch_backward(progress: _Progress) -> None:
    backward, prepare, depth = torch.autograd.backward, torch.optim.Optimizer.__init__, [0]

    def seatrial_hook(*arguments: Any, **keywords: Any) -> None:
        depth[0] += 1  # activation checkpointing makes passes inside a pass
        try:
            backward(*arguments, **keywords)
        finally:
            depth[0] -= 1
        if not depth[0]:
            progress.after_backward()

    wrapping.replace(torch.autograd, "backward", seatrial_hook)

    def seatrial_hook(*arguments: Any, **keywords: Any) -> None:  # type: ignore[no-redef]
        progress.has_optimizer = True
        prepare(*arguments, **keywords)

    wrapping.replace(torch.optim.Optimizer, "__init__", seatrial_hook)


def _watch_loaders(progress: _Progress) -> None:
    fetch = dataloader._BaseDataLoaderIter.__next__

    def seatrial_hook(iterator: Any) -> Any:
        try:
            batch = fetch(iterator)
        except StopIteration:
            progress.after_epoch()
            raise
        progress.after_batch()
        return batch

    wrapping.replace(dataloader._BaseDataLoaderIter, "__next__", seatrial_hook)


def _watch_sleep(progress: _Progress) -> None:
    sleep = time.sleep

    def seatrial_hook(seconds: float) -> None:
        sleep(seconds)
        if threading.current_thread() is threading.main_thread():
            progress.after_sleep(seconds)

    wrapping.replace(time, "sleep", seatrial_hook)


def _watch_memory(ledger: Ledger, name: str) -> None:
    """Many trainers reset the allocator's peak after each step."""
    reset = getattr(torch._C, name)

    def seatrial_hook(*arguments: Any) -> None:
        ledger.note_memory()
        reset(*arguments)

    setattr(torch._C, name, seatrial_hook)


def install(ledger: Ledger) -> None:
    progress = _Progress(ledger)
    wrapping.keep_uncompiled(_Progress.after_step)
    register_optimizer_step_post_hook(progress.after_step)
    _watch_backward(progress)
    _watch_loaders(progress)
    _watch_sleep(progress)
    for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
        if hasattr(torch._C, name):
            _watch_memory(ledger, name)
