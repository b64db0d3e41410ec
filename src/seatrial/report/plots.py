"""Which plots an experiment, a comparison and a trend get, and on which axes."""

from collections.abc import Mapping

import numpy as np

from seatrial.report.axes import linear_axis, log_axis, named_axis
from seatrial.report.chart import Chart, chart
from seatrial.report.history import Trend
from seatrial.report.tables import GIB, shape_name
from seatrial.report.traces import Trace, Traces
from seatrial.runs.comparison import RunSide, SideBySide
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


def comparison_plots(both: SideBySide) -> dict[str, Chart | None]:
    """Return a plot of the two loss curves of each run, by the run's name."""

    def losses(side: RunSide | None) -> Trace:
        points = sorted(side.loss_curve.items()) if side else []
        return Trace.through(*np.array(points, dtype=float).reshape(-1, 2).T)

    a, b = both.a.name, both.b.name + " again" * (both.a.name == both.b.name)
    return {pair.run: by_step("Loss", "loss", {a: losses(pair.a), b: losses(pair.b)}) for pair in both.runs}


def trend_plots(trend: Trend) -> dict[str, Chart]:
    """Return a plot of each figure that several validations have measured, by its caption."""
    plots = {}
    for caption, series in trend.series.items():
        if len(series) > 1:
            values = np.array([value for _, value in series])
            x = named_axis("commit", [f"{(point.sha or '-')[:7]} ({point.date[:10]})" for point, _ in series])
            line = Trace.through(np.arange(len(values), dtype=float), values)
            y = linear_axis("", values.min(), values.max(), rounded=True)
            plots[caption] = chart(caption, {trend.run: line}, x, y)
    return plots


def by_step(caption: str, unit: str, lines: Lines, from_zero: bool = False) -> Chart | None:
    """Plot values against the step. A wide range gets a log scale, so that a diverging run hides no other."""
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
