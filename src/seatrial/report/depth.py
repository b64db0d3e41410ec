"""The plots of how far two trainings differ along the model's depth."""

from dataclasses import replace

import numpy as np

from seatrial.charts.axes import linear_axis, log_axis
from seatrial.charts.curve import Curve
from seatrial.charts.layout import Chart, chart_on_axes
from seatrial.runs.divergence import DepthProfile

_LEAST_PERCENT = 1e-6
"""Equal values are drawn here, below all that rounding to float32 does."""


def depth_plots(profile: DepthProfile | None) -> list[Chart]:
    """Return a plot for the modules' outputs and one for the tensors. Pointing at a place gives its name."""
    if profile is None:
        return []
    tensors = {"gradient": profile.gradients, "update": profile.updates}
    found = [
        _plot(
            f"Difference in each module's output at step {profile.step}",
            "module",
            {"output": profile.outputs},
        ),
        _plot(f"Difference for each tensor at step {profile.step}", "tensor", tensors),
    ]
    return [plot for plot in found if plot]


def _plot(caption: str, noun: str, series: dict[str, dict[str, float]]) -> Chart | None:
    names = list(dict.fromkeys(name for shares in series.values() for name in shares))
    if len(names) < 2:
        return None
    places, lines = {name: place for place, name in enumerate(names)}, {}
    for title, shares in series.items():
        points = sorted((places[name], max(100 * share, _LEAST_PERCENT)) for name, share in shares.items())
        lines[title] = Curve.through(*np.array(points, dtype=float).reshape(-1, 2).T)
    x = linear_axis(f"{noun}s, from input to output", 0, len(names) - 1, whole=True)
    x = replace(x, hover_names=tuple(name or "the model" for name in names))
    return chart_on_axes(caption, lines, x, log_axis("% of the norm, log scale", _LEAST_PERCENT, 200))
