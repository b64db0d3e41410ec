"""Finding the random generators from which two workers of a DataLoader draw the same numbers.

A worker that is forked from a rank reads the states of generators on the CPU around its first two batches,
and leaves the result in memory that it shares with the rank. It opens no file and touches nothing of CUDA's.
"""

from __future__ import annotations

import json
import mmap
import random
import sys
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch

from . import signals, wrapping
from .dataset_state import held

_WATCHED_WORKERS = 2
_WATCHED_BATCHES = 2
"""A dataset that sets one seed for every sample changes its generator in the first batch only."""
_SLOT_BYTES = 4096
_MOST_GENERATORS = 16


class _State(NamedTuple):
    whole: int
    stream: int
    """A digest of the part that seeding sets, and that a few draws do not change."""


def _digest(value: Any) -> int:
    return zlib.crc32(repr(value).encode())


def _state_of(generator: Any) -> _State | None:
    kind = type(generator)
    if kind is random.Random:
        words = generator.getstate()[1]
        return _State(_digest(words), _digest(words[:-1]))
    if kind is torch.Generator and generator.device.type == "cpu":
        return _State(zlib.crc32(bytes(generator.get_state().tolist())), generator.initial_seed())
    if not kind.__module__.startswith("numpy.random") or kind.__name__ not in ("RandomState", "Generator"):
        return None
    state = (
        generator.get_state(legacy=False) if kind.__name__ == "RandomState" else generator.bit_generator.state
    )
    inner = state["state"]
    stream = inner["key"] if "pos" in inner else inner.get("inc", inner)
    return _State(_digest(state), _digest(stream))


def _generators(fetcher: Any) -> Iterator[tuple[str, Any]]:
    yield "Python's random", random._inst
    yield "torch's default generator", torch.default_generator
    if "numpy.random" in sys.modules:
        yield "NumPy's global generator", sys.modules["numpy.random"].mtrand._rand
    yield from chain(held(fetcher.dataset, "dataset"), held(fetcher.collate_fn, "collate_fn"))


def _states(fetcher: Any) -> dict[str, _State]:
    found = ((name, _state_of(generator)) for name, generator in _generators(fetcher))
    return {name: state for name, state in found if state}


class Board:
    """A slot for each watched worker of one iterator."""

    latest: Board | None = None
    """That of the iterator that is about to fork its workers. In a worker, its own until it has written."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _WATCHED_WORKERS * _SLOT_BYTES)
        self._readings: list[dict[str, _State]] = []

    def read_states(self, worker: int, fetcher: Any, has_fetched: bool) -> None:
        """In a worker: note the states before its first batch, and after each watched one."""
        if has_fetched or not self._readings:
            self._readings.append(_states(fetcher))
        if len(self._readings) <= _WATCHED_BATCHES:
            return
        Board.latest = None
        start, first, second = self._readings
        drawn = [name for name in start if len({each.get(name) for each in (start, first, second)}) == 3]
        marks = {name[-100:]: [start[name].whole, first[name].stream] for name in drawn[:_MOST_GENERATORS]}
        line = json.dumps(marks).encode()[: _SLOT_BYTES - 1]
        at = worker * _SLOT_BYTES
        # The first byte says that the rest is there.
        self._memory[at + 1 : at + 1 + len(line)] = line
        self._memory[at] = 1

    def shared_generators(self) -> list[str] | None:
        """In the rank: name those that the workers drew the same numbers from, once both have said."""
        slots = range(0, len(self._memory), _SLOT_BYTES)
        if not all(self._memory[at] for at in slots):
            return None
        one, other = (json.loads(self._memory[at + 1 : at + _SLOT_BYTES].rstrip(b"\0")) for at in slots)
        return [name for name, mark in one.items() if other.get(name) == mark]


def new_board(is_wanted: bool) -> Board | None:
    """Call this before an iterator forks its workers."""
    Board.latest = Board() if is_wanted else None
    return Board.latest


def _read_in_worker(fetcher: Any, has_fetched: bool) -> None:
    worker = get_worker_info() if Board.latest else None
    if Board.latest and worker and worker.id < _WATCHED_WORKERS and fetcher.dataset is worker.dataset:
        try:
            Board.latest.read_states(worker.id, fetcher, has_fetched)
        except Exception as error:
            signals.pass_on(error)
            Board.latest = None


def _watch(kind: type[Any]) -> None:
    original = kind.fetch

    def seatrial_hook(fetcher: Any, *arguments: Any, **keywords: Any) -> Any:
        _read_in_worker(fetcher, has_fetched=False)
        batch = original(fetcher, *arguments, **keywords)
        _read_in_worker(fetcher, has_fetched=True)
        return batch

    wrapping.replace(kind, "fetch", seatrial_hook)


def watch_fetches() -> None:
    _watch(fetch._MapDatasetFetcher)
    _watch(fetch._IterableDatasetFetcher)
