"""The curves that the report plots for each run."""

from typing import NamedTuple

import numpy as np

from seatrial.charts.curve import Curve, binned
from seatrial.report.metrics import Columns, Metrics
from seatrial.report.tables import GIB


class RunCurves(NamedTuple):
    loss: Curve
    seconds: Curve
    utilisation: Curve
    memory: Curve
    metrics: dict[str, Curve]


def plotted_curves(steps: Columns, samples: Columns, metrics: Metrics) -> RunCurves:
    minutes = (samples["time"] - samples["time"].min(initial=np.inf)) / 60
    memory = binned(minutes, samples["memory"] / GIB)
    return RunCurves(
        loss=binned(steps["step"], steps["loss"]),
        seconds=binned(steps["step"][1:], steps["seconds"][1:]),  # the first step includes compilation
        utilisation=binned(minutes, samples["utilisation"]),
        memory=Curve.through(memory.x, memory.high),
        metrics={
            name: binned(np.array(list(values)), np.array(list(values.values())))
            for name, values in metrics.items()
        },
    )
