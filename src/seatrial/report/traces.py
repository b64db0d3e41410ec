"""A run's values thinned to what a plot can show."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from seatrial.report.tables import GIB

POINTS = 120


class Point(NamedTuple):
    """A stretch of a run: its mean, and its extremes so that thinning cannot hide a spike."""

    x: float
    y: float
    low: float
    high: float


class Traces(NamedTuple):
    loss: list[Point]
    seconds: list[Point]
    utilisation: list[Point]
    memory: list[Point]


def traces_of(steps: pd.DataFrame, samples: pd.DataFrame) -> Traces:
    steady = steps.iloc[1:]  # the first step holds compilation
    minutes = (samples["time"] - samples["time"].min()) / 60
    fullest = [Point(x, high, high, high) for x, _, _, high in thinned(minutes, samples["memory"] / GIB)]
    return Traces(
        loss=thinned(steps["step"], steps["loss"]),
        seconds=thinned(steady["step"], steady["seconds"]),
        utilisation=thinned(minutes, samples["utilisation"]),
        memory=fullest,
    )


def thinned(xs: "pd.Series[float]", ys: "pd.Series[float]") -> list[Point]:
    x, y = xs.to_numpy(float), ys.to_numpy(float)
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if not len(x):
        return []
    order = np.argsort(x, kind="stable")
    x, y = x[order], y[order]
    stretch = np.round((x - x[0]) / (x[-1] - x[0] or 1) * (POINTS - 1))
    _, starts, counts = np.unique(stretch, return_index=True, return_counts=True)
    shares = np.repeat(counts, counts)
    columns = [np.add.reduceat(values / shares, starts) for values in (x, y)]
    columns += [np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)]
    return [Point(*row) for row in np.column_stack(columns).tolist()]
