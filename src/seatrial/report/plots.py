"""An experiment's plots, as Vega-Lite specifications. They hold no text from a log or a config."""

from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any, NamedTuple

import altair as alt

from seatrial.report.tables import GIB, shape_name
from seatrial.report.traces import Point, Traces
from seatrial.runs.report import RunResult

# Colours that colour-blind readers tell apart, and dashes for print and for curves that coincide.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ([1, 0], [6, 3], [2, 2], [8, 2, 2, 2])
_FEW_POINTS = 12
_WIDE_RANGE = 100
_STYLE = {
    "font": "sans-serif",
    "view": {"stroke": None},
    "axis": {"labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": "normal", "gridColor": "#e8e8e8"},
    "axisY": {"titlePadding": 8},
    "legend": {"orient": "bottom", "columns": 3, "labelFontSize": 11, "symbolSize": 400, "offset": 8},
    "aria": False,
}

Lines = dict[str, list[Point]]


class Plot(NamedTuple):
    caption: str
    spec: dict[str, Any]


def plots_of(runs: list[RunResult], traces: Mapping[str, Traces]) -> list[Plot]:
    """Of one experiment's runs. Each shape keeps its colour from plot to plot."""

    def lines(name: str) -> Lines:
        return {shape_name(run): getattr(traces[run.name], name) for run in runs}

    capacity = max((run.sanity.capacity or 0 for run in runs if run.sanity), default=0) / GIB
    step = {"title": "step", "axis": {"labelExpr": "datum.value % 1 ? '' : format(datum.value, '~s')"}}
    minutes = {"title": "minutes"}
    found = {
        "Loss": _chart(lines("loss"), step, _fitted("loss", lines("loss"), zero=False)),
        "Step time, without the first step": _chart(
            lines("seconds"), step, _fitted("seconds", lines("seconds"), zero=True)
        ),
        "Throughput against linear scaling": _scaling(runs),
        "GPU utilisation": _chart(
            lines("utilisation"), minutes, {"title": "%", "scale": {"domain": [0, 100]}}
        ),
        "Memory of the fullest GPU": _chart(lines("memory"), minutes, {"title": "GiB"}, capacity),
    }
    return [Plot(caption, spec) for caption, spec in found.items() if spec]


def _fitted(title: str, lines: Lines, zero: bool) -> dict[str, Any]:
    """A log scale where one diverging run or one long pause would flatten all the rest."""
    values = [value for points in lines.values() for point in points for value in (point.low, point.high)]
    if values and min(values) > 0 and max(values) > _WIDE_RANGE * min(values):
        return {"title": f"{title} (log scale)", "scale": {"type": "log", "nice": False}}
    return {"title": title, "scale": {"zero": zero}}


def _scaling(runs: list[RunResult]) -> dict[str, Any] | None:
    lines: Lines = {"measured": [], "linear": []}
    for run in runs:
        if run.samples_per_second and run.scaling_efficiency:
            rates = (run.samples_per_second, run.samples_per_second / run.scaling_efficiency)
            for points, rate in zip(lines.values(), rates, strict=True):
                points.append(Point(run.gpus, rate, rate, rate))
    x = {
        "title": "GPUs" if runs[0].device == "GPU" else "CPU ranks",
        "scale": {"type": "log", "base": 2, "nice": False},
        "axis": {"values": [run.gpus for run in runs], "format": "d", "tickCount": len(runs) + 1},
    }
    y = {"title": "samples/s (log scale)", "scale": {"type": "log", "nice": False, "padding": 8}}
    return _chart(lines, x, y, colours=("#000000", "#8a8a8a"))


def _chart(
    lines: Lines,
    x: dict[str, Any],
    y: dict[str, Any],
    capacity: float = 0,
    colours: tuple[str, ...] = _COLOURS,
) -> dict[str, Any] | None:
    rows = [
        {"line": name, "few": len(points) <= _FEW_POINTS, **point._asdict()}
        for name, points in lines.items()
        for point in points
    ]
    if not rows:
        return None

    def by_line(styles: tuple[Any, ...]) -> dict[str, Any]:
        style = dict(zip(lines, islice(cycle(styles), len(lines)), strict=True))
        drawn = [name for name, points in lines.items() if points]
        scale = {"domain": drawn, "range": [style[name] for name in drawn]}
        return {"field": "line", "type": "nominal", "title": None, "scale": scale}

    x = {"field": "x", "type": "quantitative", "scale": {"nice": False, "zero": False}} | x
    x["axis"] = {"tickCount": 5} | x.get("axis", {})
    y = {"field": "y", "type": "quantitative", "axis": {"tickCount": 5, "format": ",.4~g"}} | y
    fill = by_line(colours) | {"legend": None}
    base = alt.Chart(alt.NamedData("rows"))
    layers = [
        base.mark_area(opacity=0.15).encode(x=x, y=y | {"field": "low"}, y2="high", fill=fill),
        base.mark_line(strokeWidth=1.6).encode(
            x=x, y=y, stroke=by_line(colours), strokeDash=by_line(_DASHES)
        ),
        base.transform_filter("datum.few").mark_circle(size=22, opacity=1).encode(x=x, y=y, fill=fill),
    ]
    if capacity:
        top = alt.Chart(alt.InlineData([{"y": capacity}])).encode(y=y)
        layers += [top.mark_rule(), top.mark_text(text=f"capacity {capacity:.1f} GiB", dy=-7)]
    chart = alt.layer(*layers, width=280, height=160).resolve_legend(fill="independent")
    # The rows join afterwards, since Altair would copy and check each one.
    spec: dict[str, Any] = chart.to_dict(validate=False)
    return spec | {"config": _STYLE, "datasets": spec.get("datasets", {}) | {"rows": rows}}
