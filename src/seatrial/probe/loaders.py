"""Following each DataLoader through its epochs."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any

import torch

_MOST_LOADERS = 16
_RECORDED_EPOCHS = 6
_BATCHES_OF_THE_FIRST_EPOCH = 24
_BATCHES_OF_A_LATER_EPOCH = 2


@dataclass
class LoaderPosition:
    loader: int
    epoch: int
    workers: int
    length: int | None
    batch: int = 0

    @property
    def is_recorded(self) -> bool:
        most = _BATCHES_OF_THE_FIRST_EPOCH if self.epoch == 1 else _BATCHES_OF_A_LATER_EPOCH
        return self.epoch <= _RECORDED_EPOCHS and self.batch < most


def _length(loader: Any) -> int | None:
    """Return the batches in an epoch, or 0 where asking would run a sampler of the trainer's own."""
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return None
    sampler = loader.batch_sampler or loader.sampler
    is_torchs = type(sampler).__module__.startswith("torch.")
    return len(sampler) if is_torchs and hasattr(getattr(sampler, "sampler", sampler), "__len__") else 0


class Loaders:
    """No loader or iterator is kept alive, so that its workers end when they would have."""

    def __init__(self) -> None:
        self._loaders: list[weakref.ref[Any]] = []
        self._epochs: list[int] = []
        self.positions: weakref.WeakKeyDictionary[Any, LoaderPosition] = weakref.WeakKeyDictionary()
        """By iterator."""

    def begin_epoch(self, loader: Any, iterator: Any) -> None:
        known = (number for number, reference in enumerate(self._loaders) if reference() is loader)
        number = next(known, len(self._loaders))
        if number == _MOST_LOADERS:
            return
        if number == len(self._loaders):
            self._loaders.append(weakref.ref(loader))
            self._epochs.append(0)
        self._epochs[number] += 1
        epoch = self._epochs[number]
        length = _length(loader) if epoch == 1 else None
        self.positions[iterator] = LoaderPosition(number, epoch, loader.num_workers, length)
