"""A line chart laid out for chart.html.j2, which draws it as SVG.

The page's own style sheet colours it, so it follows the dark scheme, and shows its values on hover with no
script. A plotting library's SVG does neither, and takes far longer to draw.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seatrial.report.axes import Axis
from seatrial.report.metrics import Values
from seatrial.report.traces import Trace

# The plotting area, in units so small that whole numbers place a line smoothly.
WIDTH, HEIGHT = 1080, 600
_STYLES = 7
_FEW_POINTS = 12
_HOVER_STRIPS = 40


class Line(NamedTuple):
    name: str
    style: int
    """The index of the class in report.css that gives the line its colour and dashes."""
    path: str
    band: str
    dots: str


class Strip(NamedTuple):
    """An upright slice of the chart, which shows its values while the pointer is on it."""

    percent: float
    text: str


class Chart(NamedTuple):
    caption: str
    x_title: str
    y_title: str
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    lines: list[Line]
    strips: list[Strip]
    limit: tuple[int, str] | None


def chart(
    caption: str, traces: Mapping[str, Trace], x: Axis, y: Axis, limit: tuple[float, str] | None = None
) -> Chart:
    """Lay out a line for each trace, and a level line at `limit`. An empty trace still uses up a colour."""

    def across(values: Values) -> Values:
        return np.round(x.shares(values) * WIDTH).astype(int)

    def up(values: Values) -> Values:
        return np.round((1 - y.shares(values)) * HEIGHT).astype(int)

    lines = []
    for index, (name, trace) in enumerate(traces.items()):
        if len(trace.x):
            left, mean, low, high = across(trace.x), up(trace.y), up(trace.low), up(trace.high)
            outline = np.concatenate([left, left[::-1]]), np.concatenate([low, high[::-1]])
            band = _path(*outline) if (low != high).any() else ""
            dots = zip(left, mean, strict=True) if len(left) <= _FEW_POINTS else ()
            lines.append(
                Line(name, index % _STYLES, _path(left, mean), band, "".join(f"M{a} {b}h0" for a, b in dots))
            )
    return Chart(
        caption=caption,
        x_title=x.title,
        y_title=y.title,
        x_ticks=list(zip(across(np.array(x.ticks)).tolist(), x.labels(), strict=True)),
        y_ticks=list(zip(up(np.array(y.ticks)).tolist(), y.labels(), strict=True)),
        lines=lines,
        strips=_strips({name: trace for name, trace in traces.items() if len(trace.x)}, x),
        limit=limit and (int(up(np.array([limit[0]]))[0]), limit[1]),
    )


def _path(xs: Values, ys: Values) -> str:
    """Return SVG path data through the points, as offsets, which take half the bytes."""
    offsets = np.diff(np.column_stack([xs, ys]), axis=0, prepend=0).ravel().tolist()
    return "m" + " ".join(map(str, offsets)).replace(" -", "-")


def _strips(traces: Mapping[str, Trace], x: Axis) -> list[Strip]:
    """Return strips that cover the chart, each with the mean and range of each line's points in it."""
    every = np.unique(np.concatenate([trace.x for trace in traces.values()]))
    near = "about " if len(every) > _HOVER_STRIPS else ""
    if near:
        wanted = (np.arange(_HOVER_STRIPS) + 0.5) / _HOVER_STRIPS
        every = every[np.unique(np.searchsorted(x.shares(every), wanted).clip(max=len(every) - 1))]
    places = x.shares(every)
    borders = (places[:-1] + places[1:]) / 2
    texts = [[f"{x.title}: {near}{x.name_of(value)}"] for value in every.tolist()]
    for name, trace in traces.items():
        own = np.searchsorted(borders, x.shares(trace.x))
        strips, starts, counts = np.unique(own, return_index=True, return_counts=True)
        means = np.add.reduceat(trace.y / np.repeat(counts, counts), starts)
        columns = (
            strips,
            means,
            np.minimum.reduceat(trace.low, starts),
            np.maximum.reduceat(trace.high, starts),
        )
        for strip, mean, low, high in zip(*(column.tolist() for column in columns), strict=True):
            texts[strip].append(
                f"{name}: {mean:.4g}" + (f" ({low:.4g} to {high:.4g})" if low != high else "")
            )
    percents = np.diff(np.round(np.concatenate([[0], borders, [1]]) * 100, 2)).round(2).tolist()
    return [Strip(percent, "\n".join(text)) for percent, text in zip(percents, texts, strict=True)]
