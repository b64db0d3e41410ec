"""Adding the ranks' fingerprints up. It needs numpy, so it is imported only where records are read."""

import base64
import json
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from seatrial.checks.traces.wholes import Whole
from seatrial.probe.trace_schema import PROJECTIONS, Fingerprints

_SAME_COPY = 0.01
"""Pieces at one position that are within this share of each other are copies, apart from rounding."""


def numbers_in(record: Fingerprints) -> NDArray[np.float32]:
    """Return a row for each name: the projections, and then the norm."""
    packed = np.frombuffer(base64.b64decode(record.numbers), "<f4")
    return packed.reshape(len(record.names), PROJECTIONS + 1)


def short(values: Iterable[float]) -> tuple[float, ...]:
    """Keep the digits that float32 holds."""
    return tuple(float(f"{value:.8g}") for value in values)


class Adder:
    """Takes the ranks' records one at a time, and keeps only their numbers."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}
        """By name and shape."""
        self._labels: list[NDArray[np.int64]] = []
        self._rows: list[NDArray[np.float32]] = []
        self._seen: set[int] = set()

    def add(self, record: Fingerprints) -> None:
        key = hash((record.numbers, *record.names, *record.positions))
        if record.names and key not in self._seen:
            self._seen.add(key)
            known = self._numbers
            tensors = [
                known.setdefault(each, len(known)) for each in zip(record.names, record.shapes, strict=True)
            ]
            self._labels.append(np.array([tensors, record.positions, record.sizes], np.int64).T)
            self._rows.append(numbers_in(record))

    def wholes(self) -> dict[str, Whole]:
        """Return the tensors in the order of their first records, without those that lack a piece."""
        if not self._rows:
            return {}
        labels, rows = np.concatenate(self._labels), np.concatenate(self._rows)
        order = np.lexsort((labels[:, 1], labels[:, 0]))
        groups = np.split(order, np.flatnonzero(np.diff(labels[order, 0])) + 1)
        found = {}
        for (name, shape), group in zip(self._numbers, groups, strict=True):
            with np.errstate(invalid="ignore", over="ignore"):
                if whole := _whole(shape, labels[group, 1], labels[group, 2], rows[group].astype(float)):
                    found[name] = whole
        return found


def _whole(
    shape: str, positions: NDArray[np.int64], sizes: NDArray[np.int64], rows: NDArray[np.float64]
) -> Whole | None:
    """Add up the different pieces of one tensor, which are sorted by position."""
    _, kept, place = np.unique(positions, return_index=True, return_inverse=True)
    projections, variants = rows[:, :-1], 1
    apart = np.linalg.norm(projections - projections[kept[place]], axis=1)
    if (apart > _SAME_COPY * np.linalg.norm(projections, axis=1)).any():
        _, kept = np.unique(np.column_stack([positions, projections]), axis=0, return_index=True)
        variants = int(np.bincount(place[kept]).max())
    size, norm = int(sizes[kept].sum()), float(np.linalg.norm(rows[kept, -1]))
    if shape and variants == 1:
        if size < (whole_size := math.prod(json.loads(shape))):
            return None
        size = whole_size  # the terms of a partial sum each have the whole size
    exact_norm = None if math.isnan(norm) else short([norm])[0]
    return Whole(short(projections[kept].sum(axis=0)), exact_norm, size, shape, variants)


def add_up(records: Iterable[Fingerprints]) -> dict[str, Whole]:
    """Put the logical tensors together from one record of each rank. Copies are counted once."""
    adder = Adder()
    for record in records:
        adder.add(record)
    return adder.wholes()
