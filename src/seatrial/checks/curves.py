"""What a run is compared by: its curves, its step time, and how well both repeat."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import combinations
from statistics import median_high
from typing import Any, NamedTuple

from seatrial.checks.probed_curves import probed_curves
from seatrial.diagnosis.attempt import JudgedAttempt, rules_for, step_columns
from seatrial.errors import InputError
from seatrial.plan.variations import REPEAT
from seatrial.runs.attempt import Attempt, attempts_in
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import RunResult
from seatrial.runs.state import RunState

Curve = Mapping[int, float]

_DISTINCT_LOSSES = 3
"""Two trainings that agree in fewer different values may do so by chance."""
_NEAREST_ATTEMPTS = 12
"""How many attempts before and after a run's own are searched for the same losses. Each costs a file read."""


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
        """Tell whether to compare two runs by this, of a value that both the log and the probe may give.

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
        return (median_high(pairs) if self.has_spikes else max(pairs))[1]

    def distance(self, new: Curve, old: Curve) -> float | None:
        """Return the size of the change at the deciding step, or None if the curves share no step."""
        sizes = {step: abs(size) for step, size in self.changes(new, old).items() if math.isfinite(size)}
        return sizes[self.deciding_step(sizes)] if sizes else None


LOSS = Quantity("loss", "loss", tightest_tolerance=0.001, default_tolerance=0.05)
_NORM = Quantity(
    "grad_norm", "gradient norm", tightest_tolerance=0.01, default_tolerance=0.25, has_spikes=True
)
_RATE = Quantity("lr", "learning rate", tightest_tolerance=0.001, default_tolerance=0.05)
QUANTITIES = (
    LOSS,
    _NORM,
    _RATE,
    _NORM._replace(column="probed_grad_norm", title="gradient norm on rank 0", is_probed=True),
    _RATE._replace(column="probed_lr", title="optimizer's learning rate", is_probed=True),
)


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
    kept = {steps[bisect_left(steps, mark)] for mark in _marks(steps[-1])} | {steps[-1]}
    return {step: curve[step] for step in sorted(kept)}


def _marks(last: int) -> Iterator[int]:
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


def _noise_between_repeats(state: RunState) -> Repeatability | None:
    """Measure the noise between the run's trainings, retries and repeats alike, if two of them passed."""
    latest = state.attempts[-1]
    repeats = [
        each
        for folder in state.folder.parent.glob(f"{state.run.name}-{REPEAT}*")
        for each in attempts_in(folder)
    ]
    alike = [each for each in state.attempts + repeats if _trained_alike(each, latest)]
    if len(alike) < 2:
        return None
    rules = rules_for(state.plan, state.run)
    alike.sort(key=lambda attempt: attempt.spec_file.stat().st_mtime_ns)
    judged = [JudgedAttempt(attempt, rules) for attempt in alike]
    passed = [each for each in judged if each.judgement.verdict == "PASS"]
    if len(passed) < 2:
        return None
    pairs, noise = list(combinations(map(curves_of, passed), 2)), {}
    for quantity in QUANTITIES:
        distances = [quantity.distance(b[quantity.column], thinned(a[quantity.column])) for a, b in pairs]
        if known := [distance for distance in distances if distance is not None]:
            noise[quantity.column] = max(known)
    times = [seconds for each in passed if (seconds := each.judgement.step_seconds)]
    return Repeatability(trainings=len(passed), noise=noise, step_seconds=times)


def _exactness_shown_by_equal_losses(state: RunState, judged: JudgedAttempt) -> Repeatability | None:
    """Look for a training of other inputs with the very same losses, which noise would not allow.

    A commit that changes only comments gives one, and so measures the noise at no cost.
    """
    own, losses = judged.attempt, judged.columns["loss"]
    if len(set(losses)) < _DISTINCT_LOSSES or own.spec.resume:
        return None
    for other in attempts_in(state.folder):
        if not 0 < abs(other.number - own.number) <= _NEAREST_ATTEMPTS:
            continue
        with suppress(InputError):  # a damaged record of another attempt is not this run's concern
            if (
                other.record().outcome != "trained"
                or step_columns(other)["loss"] != losses
                or other.spec.resume
            ):
                continue
            ours, theirs = curves_of(judged), curves_of(JudgedAttempt(other, judged.rules))
            exact = [name for name, curve in ours.items() if curve and curve == theirs[name]]
            return Repeatability(trainings=2, noise=dict.fromkeys(exact, 0))
    return None


def _trained_alike(attempt: Attempt, latest: Attempt) -> bool:
    """Tell whether two attempts differ by noise alone. A resumed one may have lost its place in the data."""
    if attempt.spec.identity != latest.spec.identity or attempt.spec.resume:
        return False
    record = attempt.record()
    same_gpus = record.gpu_model == latest.record().gpu_model
    return record.outcome == "trained" and not record.restarts and same_gpus


def measurements(state: RunState, judged: JudgedAttempt | None = None) -> dict[str, Any]:
    """Return the fields of a finished run's row in the report by which another run is compared with it."""
    judged = judged or JudgedAttempt(state.attempts[-1], rules_for(state.plan, state.run))
    curves = {f"{name}_curve": thinned(curve) for name, curve in curves_of(judged).items()}
    return curves | {
        "probed_tensors": probed_curves(judged.attempt).tensors,
        "repeatability": _noise_between_repeats(state) or _exactness_shown_by_equal_losses(state, judged),
    }


def comparable(state: RunState, judged: JudgedAttempt | None = None) -> RunResult:
    """Return as much of a run's row in the report as a comparison needs, with the verdict of its logs."""
    facts: dict[str, Any] = {"verdict": "NOT_RUN", "summary": state.reason}
    if logs := state.from_logs:
        facts = logs.model_dump(include={"verdict", "summary", "step_seconds"}) | measurements(state, judged)
        facts["gpu_model"] = state.attempts[-1].record().gpu_model
    return RunResult(
        experiment=state.run.experiment,
        floor=state.run.floor,
        device="GPU" if state.plan.device == "gpu" else "CPU",
        **state.run.shape.as_dict(),
        **facts,
    )
