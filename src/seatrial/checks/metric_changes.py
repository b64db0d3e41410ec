"""How a run's metrics differ from another's. Where the recipe says which is better, only worse counts."""

import math
from itertools import combinations
from typing import NamedTuple

from seatrial.checks.curves import Quantity, Tolerance, change, from_noise
from seatrial.runs.comparison import Difference
from seatrial.runs.report import MetricCurve, RunResult

METRIC = Quantity("metric", "metric", tightest_tolerance=0.001, default_tolerance=0.05)
_ROUNDING = 1e-9
"""So that a difference of exactly the tolerance is within it in floating point."""


class _Pair(NamedTuple):
    step: int
    new: float
    old: float


def metric_tolerance(name: str, new: RunResult, old: RunResult) -> Tolerance:
    """Return the recipe's tolerance, or else one from the metric's noise, or the default."""
    if (given := new.metric_curves[name].tolerance) is not None:
        return Tolerance(given)
    for known in filter(None, (old.repeatability, new.repeatability)):
        if (noise := known.metric_noise.get(name)) is not None:
            return from_noise(METRIC, noise)
    return Tolerance(METRIC.default_tolerance)


def metric_difference(
    name: str, new: RunResult, old: RunResult, tolerance: Tolerance | None = None
) -> Difference | None:
    """Return None if either run lacks the metric, or has none of its values at a comparable step."""
    if name not in new.metric_curves or name not in old.metric_curves:
        return None
    curve, tolerance = new.metric_curves[name], tolerance or metric_tolerance(name, new, old)
    pair = _to_compare(curve, old.metric_curves[name], new.floor if new.floor == old.floor else None)
    if pair is None:
        return None
    moved = change(pair.new, pair.old)
    worse_by = {"higher": -moved, "lower": moved, None: abs(moved)}[curve.better]
    direction = f"{curve.better} is better; " if curve.better else ""
    basis = f", since {tolerance.basis}" if tolerance.basis else ""
    return Difference(
        quantity=name,
        step=pair.step,
        value=pair.new,
        baseline_value=pair.old,
        tolerance=tolerance.share,
        beyond=worse_by > tolerance.share + _ROUNDING,
        text=f"`{name}` at step {pair.step} is {pair.new:.5g} against the baseline's {pair.old:.5g} "
        f"({moved:+.1%}; {direction}tolerance {tolerance.share * 100:.3g}%{basis}).",
    )


def _to_compare(new: MetricCurve, old: MetricCurve, common_floor: int | None) -> _Pair | None:
    """Take the latest step that both runs have, or their last values if they were stopped a little apart."""
    shared = max(new.values.keys() & old.values.keys(), default=None)
    if common_floor is not None and (shared is None or shared < common_floor):
        return _Pair(max(new.values), new.values[max(new.values)], old.values[max(old.values)])
    return None if shared is None else _Pair(shared, new.values[shared], old.values[shared])


def metric_differences(new: RunResult, old: RunResult) -> tuple[list[Difference], list[str]]:
    """Return each metric's difference, and a sentence for each metric that could not be compared."""
    found = {name: metric_difference(name, new, old) for name in new.metric_curves | old.metric_curves}
    gaps = [
        f"`{name}` was not compared with the baseline's: the two runs do not both have it at one step."
        for name, difference in found.items()
        if difference is None
    ]
    return [difference for difference in found.values() if difference], gaps


def metric_noise(trainings: list[dict[str, MetricCurve]], loss_noise: float | None) -> dict[str, float]:
    """Return how far each metric's last value differs between trainings with the same inputs, as a share.

    Where the losses differ, equal values of a coarse metric, such as a success rate, are mere luck.
    """
    noise = {}
    for name in trainings[0]:
        last = [each[name].values[max(each[name].values)] for each in trainings if name in each]
        sizes = [abs(change(later, earlier)) for earlier, later in combinations(last, 2)]
        largest = max(sizes, default=math.inf)
        if math.isfinite(largest) and (largest > 0 or loss_noise == 0):
            noise[name] = largest
    return noise
