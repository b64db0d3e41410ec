"""Which plots an experiment gets, and on which axes."""

from collections.abc import Mapping

import numpy as np

from seatrial.report.axes import linear_axis, log_axis
from seatrial.report.chart import Chart, chart
from seatrial.report.tables import GIB, shape_name
from seatrial.report.traces import Trace, Traces
from seatrial.runs.report import RunResult

_WIDE_RANGE = 100

Lines = Mapping[str, Trace]


def plots_of(runs: list[RunResult], traces: Mapping[str, Traces]) -> list[Chart]:
    """Return the plots of one experiment's runs. Each shape keeps its colour from plot to plot."""

    def lines(name: str) -> Lines:
        return {shape_name(run): getattr(traces[run.name], name) for run in runs}

    capacity = max((run.sanity.capacity or 0 for run in runs if run.sanity), default=0) / GIB
    found = [
        by_step("Loss", "loss", lines("loss")),
        by_step("Step time, without the first step", "seconds", lines("seconds"), from_zero=True),
        _scaling(runs),
        _by_minute("GPU utilisation", "%", lines("utilisation"), 100),
        _by_minute("Memory of the fullest GPU", "GiB", lines("memory"), capacity, marked=bool(capacity)),
    ]
    return [plot for plot in found if plot]


def by_step(caption: str, unit: str, lines: Lines, from_zero: bool = False) -> Chart | None:
    """Plot values against the step, on a log scale where one diverging run would flatten all the rest."""
    if not _any_points(lines):
        return None
    low, high = _range(lines, "low")[0], _range(lines, "high")[1]
    if low > 0 and high > _WIDE_RANGE * low:
        y = log_axis(f"{unit}, log scale", low, high)
    else:
        y = linear_axis(unit, min(low, 0) if from_zero else low, high, rounded=from_zero)
    return chart(caption, lines, linear_axis("step", *_range(lines, "x"), whole=True), y)


def _by_minute(caption: str, unit: str, lines: Lines, top: float, marked: bool = False) -> Chart | None:
    if not _any_points(lines):
        return None
    y = linear_axis(unit, 0, max(top, _range(lines, "high")[1]), rounded=True)
    limit = (top, f"capacity {top:.1f} {unit}") if marked else None
    return chart(caption, lines, linear_axis("minutes", *_range(lines, "x")), y, limit)


def _scaling(runs: list[RunResult]) -> Chart | None:
    rows = [
        (run.gpus, run.samples_per_second, run.samples_per_second / run.scaling_efficiency)
        for run in runs
        if run.samples_per_second and run.scaling_efficiency
    ]
    if not rows:
        return None
    gpus, measured, linear = np.array(rows).T
    lines = {"measured": Trace.through(gpus, measured), "linear": Trace.through(gpus, linear)}
    title = "GPUs" if runs[0].device == "GPU" else "CPU ranks"
    x = log_axis(title, *_range(lines, "x"), ticks=gpus.tolist())
    y = log_axis("samples/s, log scale", *_range(lines, "y"))
    return chart("Throughput against linear scaling", lines, x, y)


def _any_points(lines: Lines) -> bool:
    return any(len(trace.x) for trace in lines.values())


def _range(lines: Lines, column: str) -> tuple[float, float]:
    values = np.concatenate([getattr(trace, column) for trace in lines.values()])
    return float(values.min()), float(values.max())
