"""The curves by which two runs are compared: loss, gradient norm and learning rate."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from statistics import median_high
from typing import NamedTuple

from seatrial.checks.probed_curves import probed_curves
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.runs.report import RunResult

Curve = Mapping[int, float]
_MARGIN_TO_WIDEN, _MARGIN_TO_TIGHTEN = 4, 10
"""Times the noise. Two trainings measure it roughly, so tightening a tolerance takes the larger margin."""


class Quantity(NamedTuple):
    """A value that a training has at each step. Tolerances are shares of the baseline's value."""

    column: str
    title: str
    tightest_tolerance: float
    """The tolerance for a trainer that repeats exactly, which leaves room for arithmetic in another order."""
    default_tolerance: float
    """The tolerance while the trainer's noise is unknown."""
    has_spikes: bool = False
    """Whether single steps say so little that the median difference counts, and not the largest."""
    is_probed: bool = False
    """Whether the probe measures it. The others are read from the log, with only their printed digits."""

    def of(self, run: RunResult) -> Curve:
        curve: Curve = getattr(run, f"{self.column}_curve")
        return curve

    def applies(self, new: RunResult, old: RunResult) -> bool:
        """Tell whether to compare two runs by this curve, where both the log and the probe give its value.

        The probe's learning rate has all its digits. Its gradient norm covers only rank 0's tensors.
        """
        if self.column == "lr":
            return not (new.probed_lr_curve and old.probed_lr_curve)
        if self.column == "probed_grad_norm":
            both_log_it = new.grad_norm_curve and old.grad_norm_curve
            return not both_log_it and new.probed_tensors == old.probed_tensors
        return True

    def changes(self, new: Curve, old: Curve) -> dict[int, float]:
        """Return the change at each step that both have, as a share of the old value."""
        return {step: change(new[step], old[step]) for step in old if step in new}

    def deciding_step(self, sizes: Mapping[int, float]) -> int:
        """Return the step whose difference counts."""
        pairs = [(size, step) for step, size in sizes.items()]
        _, step = median_high(pairs) if self.has_spikes else max(pairs)
        return step

    def distance(self, new: Curve, old: Curve) -> float | None:
        """Return the size of the change at the deciding step, or None if the curves share no step."""
        sizes = {step: abs(size) for step, size in self.changes(new, old).items() if math.isfinite(size)}
        return sizes[self.deciding_step(sizes)] if sizes else None


LOSS = Quantity("loss", "loss", tightest_tolerance=0.001, default_tolerance=0.05)
_GRAD_NORM = Quantity(
    "grad_norm", "gradient norm", tightest_tolerance=0.01, default_tolerance=0.25, has_spikes=True
)
_LEARNING_RATE = Quantity("lr", "learning rate", tightest_tolerance=0.001, default_tolerance=0.05)
QUANTITIES = (
    LOSS,
    _GRAD_NORM,
    _LEARNING_RATE,
    _GRAD_NORM._replace(column="probed_grad_norm", title="gradient norm on rank 0", is_probed=True),
    _LEARNING_RATE._replace(column="probed_lr", title="optimizer's learning rate", is_probed=True),
)


class Tolerance(NamedTuple):
    share: float
    basis: str = ""
    """Where it comes from, if it was measured."""


def from_noise(quantity: Quantity, noise: float) -> Tolerance:
    """Return the tolerance for a trainer whose repeats differ by the share `noise`."""
    tightened = min(_MARGIN_TO_TIGHTEN * noise, quantity.default_tolerance)
    basis = f"repeats differ by {noise * 100:.2g}%" if noise else "the trainer repeats exactly"
    return Tolerance(max(_MARGIN_TO_WIDEN * noise, tightened, quantity.tightest_tolerance), basis)


def change(new: float, old: float) -> float:
    """Return the difference as a share of the old value."""
    if old == 0:
        return math.copysign(math.inf, new) if new else 0
    return (new - old) / abs(old)


def thinned(curve: Curve) -> dict[int, float]:
    """Keep the last value, and the first at or after each step of two significant digits (99, 100, 110).

    Those steps do not depend on a run's length, so that runs of any two lengths share them.
    """
    steps = sorted(curve)
    if not steps:
        return {}
    kept = {steps[bisect_left(steps, mark)] for mark in _two_digit_steps(steps[-1])} | {steps[-1]}
    return {step: curve[step] for step in sorted(kept)}


def _two_digit_steps(last: int) -> Iterator[int]:
    step = 0
    while step <= last:
        yield step
        step += 10 ** max(len(str(step)) - 2, 0)


def curves_of(judged: JudgedAttempt) -> dict[str, Curve]:
    """Return each quantity's curve, by its column. One that was neither logged nor probed is empty."""
    columns, probed = judged.columns, probed_curves(judged.attempt)
    curves: dict[str, Curve] = {"probed_grad_norm": probed.grad_norm, "probed_lr": probed.lr}
    for name in (quantity.column for quantity in QUANTITIES if not quantity.is_probed):
        logged = zip(columns["step"], columns.get(name, []), strict=False)
        curves[name] = {step: value for step, value in logged if value is not None}
    return curves
