"""A run's values thinned to what a plot can show."""

from typing import NamedTuple, Self

import numpy as np

from seatrial.report.metrics import Columns, Values
from seatrial.report.tables import GIB

POINTS = 120


class Trace(NamedTuple):
    """A thinned curve. Each point has the mean and the range of the values it covers, so a spike shows."""

    x: Values
    y: Values
    low: Values
    high: Values

    @classmethod
    def through(cls, x: Values, y: Values) -> Self:
        """Return a trace of exactly these points."""
        return cls(x, y, y, y)


class Traces(NamedTuple):
    loss: Trace
    seconds: Trace
    utilisation: Trace
    memory: Trace


def traces_of(steps: Columns, samples: Columns) -> Traces:
    minutes = (samples["time"] - samples["time"].min(initial=np.inf)) / 60
    memory = thinned(minutes, samples["memory"] / GIB)
    return Traces(
        loss=thinned(steps["step"], steps["loss"]),
        seconds=thinned(steps["step"][1:], steps["seconds"][1:]),  # the first step holds compilation
        utilisation=thinned(minutes, samples["utilisation"]),
        memory=Trace.through(memory.x, memory.high),
    )


def thinned(x: Values, y: Values) -> Trace:
    """Return at most `POINTS` points, without the values that are not finite."""
    x, y = x[np.isfinite(y)].astype(float), y[np.isfinite(y)]
    if not len(x):
        return Trace.through(x, y)
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    stretch = np.round((x - x[0]) / (x[-1] - x[0] or 1) * (POINTS - 1))
    _, starts, counts = np.unique(stretch, return_index=True, return_counts=True)
    shares = np.repeat(counts, counts)
    mean_x, mean_y = (np.add.reduceat(values / shares, starts) for values in (x, y))
    return Trace(mean_x, mean_y, np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts))
