"""Fingerprints added up over the ranks, and the distances between them. See `probe/fingerprints.py`."""

import base64
import json
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seatrial.probe.trace_schema import PROJECTIONS, Fingerprints

_SAME_COPY = 0.01
"""Pieces at one position that are within this share of each other are copies, apart from rounding."""


class Whole(NamedTuple):
    """The fingerprint of a logical tensor."""

    projections: tuple[float, ...]
    exact_norm: float | None
    """Unknown for a sum of partial values, and for an update."""
    size: int
    shape: str
    """Empty if it is not known where the ranks' pieces lie in the whole."""
    variants: int = 1
    """The most different pieces at one position: more than 1 if split by hand, or if copies disagree."""

    @property
    def norm(self) -> float:
        return root_mean_square(self.projections) if self.exact_norm is None else self.exact_norm

    @property
    def is_finite(self) -> bool:
        return math.isfinite(sum(self.projections))

    @property
    def is_vector(self) -> bool:
        return "," not in self.shape

    def lies_like(self, other: "Whole") -> bool:
        """Tell whether the projections can be compared. If not, only the norms can."""
        return (self.shape, self.size, self.variants) == (other.shape, other.size, other.variants)

    def as_zero(self) -> "Whole":
        return self._replace(projections=(0,) * PROJECTIONS, exact_norm=0)

    def times(self, factor: float) -> "Whole":
        return self._replace(
            projections=tuple(each * factor for each in self.projections),
            exact_norm=self.exact_norm and self.exact_norm * abs(factor),
        )


def are_comparable(a: Whole, b: Whole) -> bool:
    return a.lies_like(b) or None not in (a.exact_norm, b.exact_norm)


def root_mean_square(values: Sequence[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values))


def norms(a: Whole, b: Whole) -> tuple[float, float]:
    """Return both norms, measured alike: an estimate is only accurate beside another of the same kind."""
    if a.lies_like(b) and None in (a.exact_norm, b.exact_norm):
        return root_mean_square(a.projections), root_mean_square(b.projections)
    return a.norm, b.norm


def separation(a: Whole, b: Whole) -> float:
    """Estimate the norm of the difference. It is infinite if only one of the two is finite."""
    if not (a.is_finite and b.is_finite):
        return 0 if a.is_finite == b.is_finite else math.inf
    ours, theirs = norms(a, b)
    if not a.lies_like(b):
        return abs(ours - theirs)
    return max(math.dist(a.projections, b.projections) / math.sqrt(len(a.projections)), abs(ours - theirs))


def distance(a: Whole, b: Whole) -> float:
    """Return the separation as a share of the larger norm. It is exactly 0 for equal values, split alike."""
    apart = separation(a, b)
    return apart / max(norms(a, b)) if 0 < apart < math.inf else apart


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
