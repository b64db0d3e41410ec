"""For the same-batch step: every rank, at every shape, gets one batch and one random state.

The mean of equal gradients is that gradient, so it no longer depends on how many data-parallel ranks there
are. The first rank of any shape to fetch a batch leaves it in a shared folder, so no rank waits for another.
This changes the training, so only a further start loads it.
"""

from __future__ import annotations

import io
import os
import random
import shutil
import sys
import threading
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import dataloader

from . import schema, signals, wrapping
from .records import Records

_SEED = 1234
_RECORDED_TENSORS = 8


class _DefaultGenerator(TorchFunctionMode):  # type: ignore[misc]
    """Draw from the default generator, where the trainer has seeded one of its own by rank or by sample."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = {name: value for name, value in (keywords or {}).items() if name != "generator"}
        return function(*arguments, **keywords)


def _tensors(batch: Any, field: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each tensor with the name of its field. Lists may have any length, so they add no name."""
    if isinstance(batch, torch.Tensor):
        yield field, batch
    elif isinstance(batch, Mapping):
        for key in batch:
            yield from _tensors(batch[key], f"{field}/{key}")
    elif isinstance(batch, (list, tuple)):
        for item in batch:
            yield from _tensors(item, field)


def _kind_of(batch: Any) -> str:
    """Name a batch by its fields, so that loaders of different things keep a batch each."""
    fields = sorted({f"{field} {tensor.dtype} {tensor.dim()}" for field, tensor in _tensors(batch)})
    return f"{zlib.crc32(repr([type(batch).__name__, fields]).encode()):08x}"


def _first_of_all(own: Any, place: Path) -> bytes:
    """Return the batch that is stored in the folder `place`, after storing `own` there if there is none."""
    if not place.exists():
        draft = place.with_name(f".partial-{os.urandom(6).hex()}")
        draft.mkdir()
        try:
            torch.serialization.save(own, draft / "batch.pt")
            with suppress(OSError):  # another rank was first
                draft.rename(place)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    list(place.parent.iterdir())  # this makes NFS forget that the folder was absent
    return (place / "batch.pt").read_bytes()


def _copy_of(stored: bytes, own: Any) -> Any:
    """Load a batch anew, since the trainer may change it. What was on a GPU goes to that of `own`."""
    gpu = next((tensor.device for _, tensor in _tensors(own) if tensor.is_cuda), None)

    def to_own_device(storage: Any, location: str) -> Any:
        return storage.cuda(gpu) if gpu and location.startswith("cuda") else storage

    # The trainer's own ranks wrote the file.
    return torch.serialization.load(io.BytesIO(stored), to_own_device, weights_only=False)


class _OneBatch:
    def __init__(self, folder: Path, records: Records) -> None:
        self._folder, self._records = folder, records
        self._stored: dict[str, bytes] = {}
        self._mode: _DefaultGenerator | None = None
        self._has_failed = False
        self.given = 0

    def in_place_of(self, own: Any) -> Any:
        if self._has_failed or torch.utils.data.get_worker_info() is not None:
            return own
        self.given += 1
        try:
            batch = self._load(own)
        except Exception as error:
            signals.pass_on(error)
            self._has_failed = True
            self._records.write(schema.SameBatch(problem=repr(error)[:200]))
            return own
        # A thread that fetches ahead would reseed in the middle of a pass.
        if threading.current_thread() is threading.main_thread():
            self._reseed()
        return batch

    def _load(self, own: Any) -> Any:
        kind = _kind_of(own)
        if kind not in self._stored:
            self._stored[kind] = _first_of_all(own, self._folder / kind)
            shapes = [list(tensor.shape) for _, tensor in _tensors(own)][:_RECORDED_TENSORS]
            self._records.write(schema.SameBatch(zlib.crc32(self._stored[kind]), shapes))
        return _copy_of(self._stored[kind], own)

    def _reseed(self) -> None:
        if self._mode is None:
            self._mode = _DefaultGenerator().__enter__()
        torch.manual_seed(_SEED)
        random.seed(_SEED)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(_SEED)


class _OwnIterator:
    """Stands for the iterator of a DataLoader subclass, which may or may not get its batches from torch's."""

    def __init__(self, iterator: Any, batches: _OneBatch, given_before: int) -> None:
        self._iterator, self._batches, self._given_before = iterator, batches, given_before
        self._uses_torchs: bool | None = None

    def __iter__(self) -> _OwnIterator:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._iterator, name)

    def seatrial_hook(self) -> Any:
        batch = next(self._iterator)
        if self._uses_torchs is None:
            self._uses_torchs = self._batches.given > self._given_before
        return batch if self._uses_torchs else self._batches.in_place_of(batch)

    __next__ = seatrial_hook


def _replace_in_torchs_iterators(batches: _OneBatch) -> None:
    fetch = dataloader._BaseDataLoaderIter.__next__

    def seatrial_hook(iterator: Any) -> Any:
        return batches.in_place_of(fetch(iterator))

    wrapping.replace(dataloader._BaseDataLoaderIter, "__next__", seatrial_hook)


def _replace_in_subclass(subclass: type, batches: _OneBatch) -> None:
    iterate = vars(subclass)["__iter__"]

    def seatrial_hook(loader: Any) -> Any:
        given_before = batches.given
        return _OwnIterator(iterate(loader), batches, given_before)

    wrapping.replace(subclass, "__iter__", seatrial_hook)


def give_every_rank_one_batch(folder: str, records: Records) -> None:
    batches, initialise = _OneBatch(Path(folder), records), dataloader.DataLoader.__init__
    handled = {dataloader.DataLoader}

    def seatrial_hook(loader: Any, *arguments: Any, **keywords: Any) -> None:
        iterating = next(kind for kind in type(loader).__mro__ if "__iter__" in vars(kind))
        if iterating not in handled:
            handled.add(iterating)
            _replace_in_subclass(iterating, batches)
        initialise(loader, *arguments, **keywords)

    _replace_in_torchs_iterators(batches)
    wrapping.replace(dataloader.DataLoader, "__init__", seatrial_hook)
