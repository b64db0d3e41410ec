"""Following each DataLoader through its epochs: its batches, and the indices that its sampler draws.

The hooks are on the iterator that every DataLoader's own derives from, so that they see subclasses such as
torchdata's, loaders that Accelerate or Lightning wraps, and a loader inside another one's dataset.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch.utils.data import dataloader, get_worker_info

from . import samplers, schema, workers, wrapping
from .batches import digest_of, row_count, row_means, sample_digests
from .dataset_state import contents_digest
from .listener import Listener

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker

_MOST_LOADERS = 32
_RECORDED_EPOCHS = 6
_BATCHES_OF_THE_FIRST_EPOCH = 24
_BATCHES_OF_A_LATER_EPOCH = 2
_DESCRIBED_SAMPLES = 128
"""So many first samples of a loader have their fields' means recorded."""
_COUNTED_UPDATES, _COUNTED_PASSES = 64, 8192
_MOST_INDICES_OF_AN_EPOCH = 2048


@dataclass
class _Loader:
    number: int
    source: weakref.ref[Any]
    epochs: int = 0
    most_batches: int = 0
    """Of any one epoch so far."""

    @property
    def was_only_peeked_at(self) -> bool:
        """A trainer may fetch a batch to learn its shapes, and then begin its first real epoch."""
        return self.most_batches <= _BATCHES_OF_A_LATER_EPOCH and self.epochs < _RECORDED_EPOCHS


@dataclass
class _Epoch:
    """One pass of an iterator. It gets its number when it gives a batch."""

    loader: _Loader
    workers: workers.Board | None = None
    number: int = 0
    is_first: bool = False
    length: int | None = None
    batches: int = 0
    indices: int = 0
    ahead: deque[Any] = field(default_factory=deque)
    """What the sampler has drawn for batches that have not come yet."""

    @property
    def records_batch(self) -> bool:
        most = _BATCHES_OF_THE_FIRST_EPOCH if self.is_first else _BATCHES_OF_A_LATER_EPOCH
        return self.number <= _RECORDED_EPOCHS and self.batches < most

    @property
    def records_indices(self) -> bool:
        return self.number <= _RECORDED_EPOCHS and self.indices < _MOST_INDICES_OF_AN_EPOCH


class Loaders(Listener):
    """No loader or iterator is kept alive, so that its workers end when they would have."""

    name = "loaders"

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._loaders: list[_Loader] = []
        self._epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
        """By iterator."""
        self._drawn: dict[tuple[int, int], list[tuple[int | None, list[int] | None]]] = {}
        """By loader and epoch, the size and the indices of each batch since the last update."""

    @classmethod
    def attach(cls, gate: Gate) -> None:
        _watch_start(gate, "__init__")
        _watch_start(gate, "_reset")
        _watch_indices(gate)
        workers.watch_fetches()

    def on_start(self, iterator: Any, source: Any) -> None:
        """An iterator has been made or reset. One with workers is reset once before its first batch."""
        earlier = self._epochs.pop(iterator, None)
        loader = self._find(source)
        if loader is None or get_worker_info() is not None:
            return
        board = (
            earlier.workers
            if earlier
            else workers.new_board(loader.was_only_peeked_at and source.num_workers > 1)
        )
        self._epochs[iterator] = _Epoch(loader, board)

    def _find(self, source: Any) -> _Loader | None:
        known = next((each for each in self._loaders if each.source() is source), None)
        if known is None and len(self._loaders) < _MOST_LOADERS:
            known = _Loader(len(self._loaders), weakref.ref(source))
            self._loaders.append(known)
        return known

    def on_index(self, iterator: Any, index: Any) -> None:
        epoch = self._epochs.get(iterator)
        # An iterable dataset's workers are asked for more batches than they give.
        if epoch and iterator._dataset_kind == dataloader._DatasetKind.Map:
            epoch.ahead.append(index)

    def on_batch(self, iterator: Any, batch: Any) -> None:
        epoch = self._epochs.get(iterator)
        if epoch is None:
            return
        index = epoch.ahead.popleft() if epoch.ahead else None
        # What is loaded before there is an optimizer, as for a dataset's statistics, is no epoch.
        if not (self.tracker.model.optimizers or self.tracker.backwards):
            return
        if not epoch.number:
            self._begin(epoch, iterator)
        is_counted = self.tracker.updates < _COUNTED_UPDATES and self.tracker.backwards < _COUNTED_PASSES
        indices = samplers.as_indices(index) if is_counted and epoch.records_indices else None
        if epoch.records_batch:
            self._write_batch(epoch, iterator, batch, indices)
        if is_counted:
            size = _samples_in(batch, index, iterator)
            self._drawn.setdefault((epoch.loader.number, epoch.number), []).append((size, indices))
        if epoch.workers and (shared := epoch.workers.shared_generators()) is not None:
            self.tracker.records.write(schema.WorkerGenerators(epoch.loader.number, shared))
            epoch.workers = None
        epoch.batches += 1
        epoch.loader.most_batches = max(epoch.loader.most_batches, epoch.batches)
        epoch.indices += len(indices or ())

    def _begin(self, epoch: _Epoch, iterator: Any) -> None:
        epoch.is_first = epoch.loader.was_only_peeked_at
        epoch.loader.epochs += 1
        epoch.number = epoch.loader.epochs
        if not epoch.is_first or iterator._dataset_kind != dataloader._DatasetKind.Map:
            return
        epoch.length = samplers.length(iterator._index_sampler)
        if size := samplers.dataset_size(iterator._dataset):
            contents = contents_digest(iterator._dataset, size)
            replacement = samplers.replacement(iterator._index_sampler)
            self.tracker.records.write(
                schema.IndexedDataset(epoch.loader.number, size, contents, replacement)
            )

    def _write_batch(self, epoch: _Epoch, iterator: Any, batch: Any, indices: list[int] | None) -> None:
        if not (samples := sample_digests(batch)):
            return
        is_described = indices and epoch.is_first and epoch.indices < _DESCRIBED_SAMPLES
        record = schema.Batch(
            digest=digest_of(samples),
            size=len(samples),
            backwards=self.tracker.backwards,
            loader=epoch.loader.number,
            epoch=epoch.number,
            position=epoch.batches,
            workers=iterator._num_workers,
            length=epoch.length,
            means=row_means(batch, len(indices or ()), _DESCRIBED_SAMPLES) if is_described else None,
        )
        self.tracker.records.write(record)

    def before_update(self, update: int) -> None:
        drawn, self._drawn = self._drawn, {}
        for (loader, epoch), batches in drawn.items():
            sizes = [size for size, _ in batches if size is not None]
            record = schema.Draws(
                loader=loader,
                epoch=epoch,
                updates=update - 1,
                samples=sum(sizes) if len(sizes) == len(batches) else None,
                indices=[indices for _, indices in batches if indices],
            )
            self.tracker.records.write(record)


def _samples_in(batch: Any, index: Any, iterator: Any) -> int | None:
    """Ask the sampler first, since collating may pack several samples into one row."""
    # A thread that reads ahead gets batches at its own pace.
    if threading.current_thread() is not threading.main_thread():
        return None
    if isinstance(index, list):
        return len(index)
    return getattr(iterator._index_sampler, "batch_size", None) or row_count(batch)


def _watch_start(gate: Gate, method: str) -> None:
    original = getattr(dataloader._BaseDataLoaderIter, method)

    def seatrial_hook(iterator: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        original(iterator, loader, *arguments, **keywords)
        gate.tell_listener(Loaders, Loaders.on_start, iterator, loader)

    wrapping.replace(dataloader._BaseDataLoaderIter, method, seatrial_hook)


def _watch_indices(gate: Gate) -> None:
    original = dataloader._BaseDataLoaderIter._next_index

    def seatrial_hook(iterator: Any) -> Any:
        index = original(iterator)
        gate.tell_listener(Loaders, Loaders.on_index, iterator, index)
        return index

    wrapping.replace(dataloader._BaseDataLoaderIter, "_next_index", seatrial_hook)
