"""Laying out a line chart: where its lines, ticks and hover strips go. figure.py draws the result."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seatrial.charts.axes import Axis, linear_axis, log_axis
from seatrial.charts.curve import Curve, Values, any_points, extent

# The plotting area, in units so small that whole numbers place a line smoothly.
WIDTH, HEIGHT = 1080, 600
_MOST_POINTS_WITH_DOTS = 12
_HOVER_STRIPS = 40
_LOG_SCALE_RATIO = 100
"""Positive values that span more than this factor get a logarithmic axis."""


class ChartLine(NamedTuple):
    name: str
    style: int
    """The line's number, from which figure.css gives it a colour and dashes."""
    path: str
    band: str
    dots: str


class Strip(NamedTuple):
    """A vertical slice of the chart, which shows its values while the pointer is on it."""

    percent: float
    text: str


class Chart(NamedTuple):
    caption: str
    x_title: str
    y_title: str
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    lines: list[ChartLine]
    strips: list[Strip]
    limit: tuple[int, str] | None


def line_chart(
    caption: str, curves: Mapping[str, Curve], *, x_title: str, y_title: str, from_zero: bool = False
) -> Chart | None:
    """Lay out curves over whole numbers, such as steps or frames. Return None if they have no points.

    A wide range gets a log scale, so that a diverging curve hides no other.
    """
    if not any_points(curves):
        return None
    low, high = extent(curves, "low")[0], extent(curves, "high")[1]
    if low > 0 and high > _LOG_SCALE_RATIO * low:
        y = log_axis(f"{y_title}, log scale", low, high)
    else:
        y = linear_axis(y_title, min(low, 0) if from_zero else low, high, rounded=from_zero)
    return chart_on_axes(caption, curves, linear_axis(x_title, *extent(curves, "x"), whole=True), y)


def chart_on_axes(
    caption: str, curves: Mapping[str, Curve], x: Axis, y: Axis, limit: tuple[float, str] | None = None
) -> Chart:
    """Lay out a line for each curve, and a horizontal one at `limit`. An empty curve still uses a colour."""
    return Chart(
        caption=caption,
        x_title=x.title,
        y_title=y.title,
        x_ticks=list(zip(_across(x, np.array(x.ticks)).tolist(), x.labels(), strict=True)),
        y_ticks=list(zip(_down(y, np.array(y.ticks)).tolist(), y.labels(), strict=True)),
        lines=[
            _line(name, style, curve, x, y)
            for style, (name, curve) in enumerate(curves.items())
            if len(curve.x)
        ],
        strips=_strips({name: curve for name, curve in curves.items() if len(curve.x)}, x),
        limit=limit and (int(_down(y, np.array([limit[0]]))[0]), limit[1]),
    )


def _across(x: Axis, values: Values) -> Values:
    return np.round(x.shares(values) * WIDTH).astype(int)


def _down(y: Axis, values: Values) -> Values:
    return np.round((1 - y.shares(values)) * HEIGHT).astype(int)


def _line(name: str, style: int, curve: Curve, x: Axis, y: Axis) -> ChartLine:
    left, mean, low, high = _across(x, curve.x), _down(y, curve.y), _down(y, curve.low), _down(y, curve.high)
    band = dots = ""
    if (low != high).any():
        band = _path(np.concatenate([left, left[::-1]]), np.concatenate([low, high[::-1]]))
    if len(left) <= _MOST_POINTS_WITH_DOTS:
        dots = "".join(f"M{across} {down}h0" for across, down in zip(left, mean, strict=True))
    return ChartLine(name, style, _path(left, mean), band, dots)


def _path(xs: Values, ys: Values) -> str:
    """Return SVG path data through the points, as offsets, which take half the bytes."""
    offsets = np.diff(np.column_stack([xs, ys]), axis=0, prepend=0).ravel().tolist()
    return "m" + " ".join(map(str, offsets)).replace(" -", "-")


def _strips(curves: Mapping[str, Curve], x: Axis) -> list[Strip]:
    """Return strips that cover the chart, each with the mean and range of each curve's points in it."""
    centres = np.unique(np.concatenate([curve.x for curve in curves.values()]))
    about = ""
    if len(centres) > _HOVER_STRIPS:
        about = "about "
        wanted = (np.arange(_HOVER_STRIPS) + 0.5) / _HOVER_STRIPS
        centres = centres[np.unique(np.searchsorted(x.shares(centres), wanted).clip(max=len(centres) - 1))]
    places = x.shares(centres)
    borders = (places[:-1] + places[1:]) / 2
    texts = [[f"{x.title}: {about}{x.name_of(value)}"] for value in centres.tolist()]
    for name, curve in curves.items():
        strip_of_point = np.searchsorted(borders, x.shares(curve.x))
        strips, starts, counts = np.unique(strip_of_point, return_index=True, return_counts=True)
        means = np.add.reduceat(curve.y / np.repeat(counts, counts), starts).tolist()
        lows = np.minimum.reduceat(curve.low, starts).tolist()
        highs = np.maximum.reduceat(curve.high, starts).tolist()
        for strip, mean, low, high in zip(strips.tolist(), means, lows, highs, strict=True):
            spread = f" ({low:.4g} to {high:.4g})" if low != high else ""
            texts[strip].append(f"{name}: {mean:.4g}{spread}")
    percents = np.diff(np.round(np.concatenate([[0], borders, [1]]) * 100, 2)).round(2).tolist()
    return [Strip(percent, "\n".join(text)) for percent, text in zip(percents, texts, strict=True)]
