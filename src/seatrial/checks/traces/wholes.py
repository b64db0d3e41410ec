"""Fingerprints added up over the ranks, and the distances between them. See `probe/fingerprints.py`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from seatrial.probe.trace_schema import PROJECTIONS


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
