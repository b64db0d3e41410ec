"""A series of values, binned to what a chart can show."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
import numpy.typing as npt

Values = npt.NDArray[np.float64]

DEFAULT_POINTS = 120


class Curve(NamedTuple):
    """Points in order of x. Each has the mean and the range of the values it covers, so a spike shows."""

    x: Values
    y: Values
    low: Values
    high: Values

    @classmethod
    def through(cls, x: Values, y: Values) -> Self:
        """Return a curve of exactly these points."""
        return cls(x, y, y, y)


def binned(x: Values, y: Values, points: int = DEFAULT_POINTS) -> Curve:
    """Return a curve of at most `points` points, without the values that are not finite."""
    finite = np.isfinite(y)
    x, y = x[finite].astype(float), y[finite].astype(float)
    if not len(x):
        return Curve.through(x, y)
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    bins = np.round((x - x[0]) / (x[-1] - x[0] or 1) * (points - 1))
    _, starts, counts = np.unique(bins, return_index=True, return_counts=True)
    bin_sizes = np.repeat(counts, counts)
    # Dividing before adding keeps a sum of huge values from overflowing.
    mean_x, mean_y = (np.add.reduceat(values / bin_sizes, starts) for values in (x, y))
    return Curve(mean_x, mean_y, np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts))


def any_points(curves: Mapping[str, Curve]) -> bool:
    return any(len(curve.x) for curve in curves.values())


def extent(curves: Mapping[str, Curve], column: Literal["x", "y", "low", "high"]) -> tuple[float, float]:
    """Return the smallest and the largest value in one column of the curves."""
    values = np.concatenate([getattr(curve, column) for curve in curves.values()])
    return float(values.min()), float(values.max())
