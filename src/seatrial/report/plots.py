"""Which plots an experiment, a comparison and a trend get, and on which axes."""

from collections.abc import Mapping

import numpy as np

from seatrial.charts.axes import linear_axis, log_axis, named_axis
from seatrial.charts.curve import Curve, any_points, extent
from seatrial.charts.layout import Chart, chart_on_axes, line_chart
from seatrial.report.curves import RunCurves
from seatrial.report.history import Trend
from seatrial.report.tables import GIB, shape_name
from seatrial.runs.comparison import RunSide, SideBySide
from seatrial.runs.report import RunResult

Lines = Mapping[str, Curve]
_NO_POINTS = Curve.through(np.array([]), np.array([]))


def plots_of(runs: list[RunResult], curves: Mapping[str, RunCurves]) -> list[Chart]:
    """Return the plots of one experiment's runs. Each shape keeps its colour from plot to plot."""

    def lines(name: str) -> Lines:
        return {shape_name(run): getattr(curves[run.name], name) for run in runs}

    def metric(name: str) -> Lines:
        return {shape_name(run): curves[run.name].metrics.get(name, _NO_POINTS) for run in runs}

    metrics = dict.fromkeys(name for run in runs for name in curves[run.name].metrics)
    capacity = max((run.sanity.capacity or 0 for run in runs if run.sanity), default=0) / GIB
    found = [
        by_step("Loss", "loss", lines("loss")),
        *(by_step(name, name, metric(name)) for name in metrics),
        by_step("Step time, without the first step", "seconds", lines("seconds"), from_zero=True),
        _scaling(runs),
        _by_minute("GPU utilisation", "%", lines("utilisation"), 100),
        _by_minute("Memory of the fullest GPU", "GiB", lines("memory"), capacity, marked=bool(capacity)),
    ]
    return [plot for plot in found if plot]


def comparison_plots(both: SideBySide) -> dict[str, Chart | None]:
    """Return a plot of the two loss curves of each run, by the run's name."""

    def losses(side: RunSide | None) -> Curve:
        points = sorted(side.loss_curve.items()) if side else []
        return Curve.through(*np.array(points, dtype=float).reshape(-1, 2).T)

    a, b = both.a.name, both.b.name
    if a == b:
        b += " again"
    return {pair.run: by_step("Loss", "loss", {a: losses(pair.a), b: losses(pair.b)}) for pair in both.runs}


def trend_plots(trend: Trend) -> dict[str, Chart]:
    """Return a plot of each figure that several validations have measured, by its caption."""
    plots = {}
    for caption, series in trend.series.items():
        if len(series) > 1:
            values = np.array([value for _, value in series])
            x = named_axis("commit", [f"{(point.sha or '-')[:7]} ({point.date[:10]})" for point, _ in series])
            line = Curve.through(np.arange(len(values), dtype=float), values)
            y = linear_axis("", values.min(), values.max(), rounded=True)
            plots[caption] = chart_on_axes(caption, {trend.run: line}, x, y)
    return plots


def by_step(caption: str, unit: str, lines: Lines, from_zero: bool = False) -> Chart | None:
    return line_chart(caption, lines, x_title="step", y_title=unit, from_zero=from_zero)


def _by_minute(caption: str, unit: str, lines: Lines, top: float, marked: bool = False) -> Chart | None:
    if not any_points(lines):
        return None
    y = linear_axis(unit, 0, max(top, extent(lines, "high")[1]), rounded=True)
    limit = (top, f"capacity {top:.1f} {unit}") if marked else None
    return chart_on_axes(caption, lines, linear_axis("minutes", *extent(lines, "x")), y, limit)


def _scaling(runs: list[RunResult]) -> Chart | None:
    rows = [
        (run.gpus, run.samples_per_second, run.samples_per_second / run.scaling_efficiency)
        for run in runs
        if run.samples_per_second and run.scaling_efficiency
    ]
    if not rows:
        return None
    gpus, measured, linear = np.array(rows).T
    lines = {"measured": Curve.through(gpus, measured), "linear": Curve.through(gpus, linear)}
    title = "GPUs" if runs[0].device == "GPU" else "CPU ranks"
    x = log_axis(title, *extent(lines, "x"), ticks=gpus.tolist())
    y = log_axis("samples/s, log scale", *extent(lines, "y"))
    return chart_on_axes("Throughput against linear scaling", lines, x, y)
