"""The `loss` check: the logged loss changes, and does not run away."""

import math
import statistics
from dataclasses import dataclass, replace
from itertools import pairwise

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.outcomes import RUN_FAILED, as_warning, failed, not_measured, noted, passed
from seatrial.config.checks import LossSettings
from seatrial.diagnosis.attempt import Columns
from seatrial.probe.schema import Gradients, Stepped
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult, Judgement
from seatrial.text import counted

_FEWEST_LOSSES = 3
"""Two values show no trend."""
_SHORT_CURVE = 5
"""Logged losses. With fewer, the first and the last few overlap, and only a runaway fails."""
_STAYS_HIGH = 1.5
"""Times the first loss. A curve that drops under this in its last steps has had a spike, not diverged."""
_RUNAWAY = 100
"""Times the first loss. No kind of healthy loss rises this far."""
_SMALLEST_SCALE = 0.01
"""A policy loss starts near 0, so its rise is measured from at least this value."""
_NOISE_MARGIN = 5
"""A rise counts only if it is this many times the noise between steps."""
_ENOUGH_FOR_NOISE, _NOISE_MARGIN_IF_FEW = 8, 10
"""Fewer logged losses than the first number measure the noise roughly, so the second is the margin."""
_LONGEST_TURN = 12
"""Logged steps. Losses that take turns, as a critic's and a generator's do, come round within so many."""
_SMOOTHER = 3
"""How many times less a loss must change over a whole turn than between steps. Losses that start this many
times apart are different ones."""
_STRAY_SHARE = 0.1
"""Of the losses. Up to this many negative ones, or a single one, do not make the loss a signed quantity."""
_COARSE_PRINTING = 0.005
"""A last printed digit can hide ten steps of learning if it is worth this much, or this share of the loss."""
_HIDDEN_DIGITS = 4
"""In units of the last printed digit, the largest change of the loss that rounding may hide."""
_VISIBLE_DIGITS = 100
"""In the same units, a loss so large that the log cannot have rounded it to 0."""


@dataclass(frozen=True)
class LossFacts:
    losses: list[float]
    rise: float
    """`checks.loss.rise`."""
    resolution: float = 0
    """The value of the last digit that the log prints."""
    gradients_vary: bool = False
    backward_losses: tuple[float, ...] = ()
    """The values on which backward was called. They may be scaled."""
    samples_actions: bool = False
    optimizers: int = 0
    """The number of optimizers that have stepped."""


class LossCheck(Check[LossFacts]):
    name = "loss"

    def gather(self, run: FinishedRun) -> LossFacts:
        rank = next(iter(run.evidence.ranks), None)
        return _facts(run.judged.judgement, run.judged.columns, rank, self.plan.settings.checks.loss.rise)

    def decide(self, facts: LossFacts) -> CheckResult:
        return _decide(facts)


def check_logged_loss(judgement: Judgement, columns: Columns) -> CheckResult:
    """Check the loss of a job of which there are only logs."""
    if judgement.verdict != "PASS":
        return not_measured(RUN_FAILED)
    result = _decide(_facts(judgement, columns, None, LossSettings().rise))
    # Outside a validation, nothing says that the logged value is the one that is trained on.
    return as_warning(result) if result.cause == "static_loss" else result


def _facts(judgement: Judgement, columns: Columns, rank: Process | None, rise: float) -> LossFacts:
    if rank:
        norms = [norm for record in rank.all(Gradients) for norm in record.norms]
    else:
        norms = columns["grad_norm"]
    return LossFacts(
        losses=[loss for loss in columns["loss"] if loss is not None],
        rise=rise,
        resolution=judgement.loss_resolution or 0,
        gradients_vary=len({norm for norm in norms if norm}) > 1,
        backward_losses=tuple(rank.losses) if rank else (),
        samples_actions=bool(rank and rank.samples_actions),
        optimizers=len(rank.all(Stepped)) if rank else 0,
    )


def _decide(facts: LossFacts) -> CheckResult:
    losses = facts.losses
    if len(losses) < _FEWEST_LOSSES:
        return not_measured(
            f"It needs {_FEWEST_LOSSES} logged losses, and the run has {len(losses)}. Raise the floor."
        )
    if len(set(losses)) > 1:
        return _judge_strands(facts)
    detail = f"The loss is {losses[0]:g} at all {counted(len(losses), 'logged step')}."
    return _judge_zero(facts, detail) if losses[0] == 0 else _judge_constant(facts, detail)


def _judge_strands(facts: LossFacts) -> CheckResult:
    """Judge each of several losses that are logged in turns by itself."""
    turn, as_one = _turn_length(facts.losses), _judge_trend(facts)
    # A turn that is not seen twice may be noise, so it serves only to explain a rise.
    if len(facts.losses) < 2 * turn and as_one.status == "pass":
        return as_one
    strands = _strands(facts.losses, turn)
    results = [_judge_trend(replace(facts, losses=strand)) for strand in strands]
    worst = min(results, key=lambda result: ("fail", "note", "pass").index(result.status))
    if len(strands) == 1:
        return worst
    details = [result.detail for result in results] if worst.status == "pass" else [worst.detail]
    detail = " ".join([f"The log takes turns between {len(strands)} losses.", *details])
    return worst.model_copy(update={"detail": detail})


def _change_over(losses: list[float], lag: int) -> float | None:
    """Return the mean change of the logarithm between positive losses that are `lag` steps apart."""
    pairs = (pair for pair in zip(losses, losses[lag:], strict=False) if min(pair) > 0)
    changes = [abs(math.log(later / earlier)) for earlier, later in pairs]
    return statistics.mean(changes) if changes else None


def _turn_length(losses: list[float]) -> int:
    """Return the number of steps after which the same loss is logged again."""
    step = _change_over(losses, 1) or 0
    changes = {lag: _change_over(losses, lag) for lag in range(2, min(_LONGEST_TURN + 1, len(losses)))}
    return next(
        (lag for lag, change in changes.items() if change is not None and change * _SMOOTHER < step), 1
    )


def _strands(losses: list[float], turn: int) -> list[list[float]]:
    """Split the losses by their place in a turn. Places that start at about one level have the same loss."""
    starts = [next((loss for loss in losses[place::turn] if loss > 0), 0) for place in range(turn)]
    kinds = [
        next(other for other in starts if other / _SMOOTHER <= start <= other * _SMOOTHER) for start in starts
    ]
    by_kind: dict[float, list[float]] = {}
    for step, loss in enumerate(losses):
        by_kind.setdefault(kinds[step % turn], []).append(loss)
    return list(by_kind.values())


def _judge_trend(facts: LossFacts) -> CheckResult:
    negatives = sum(loss < 0 for loss in facts.losses)
    signed = negatives > max(1, _STRAY_SHARE * len(facts.losses))
    # A loss of 0, as of a batch that is all padding, says nothing about the trend.
    positive = [loss for loss in facts.losses if loss > 0]
    start, end = _start_and_end(facts.losses if signed or len(positive) < _FEWEST_LOSSES else positive)
    detail = f"The loss went from {start:.4g} to {end:.4g} over {counted(len(facts.losses), 'logged step')}."
    scale = max(map(abs, facts.losses[:_FEWEST_LOSSES])) if signed else start
    # A small loss may have been rounded down at the start, and up at the end.
    rounding = facts.resolution / 2
    if len(positive) < _FEWEST_LOSSES or end <= 0 or end - rounding < facts.rise * (scale + rounding):
        return passed(detail)
    if min(_last_losses(facts.losses if signed else positive)) < _STAYS_HIGH * scale:
        return passed(detail)
    if _is_within_noise(positive, end / (scale or _SMALLEST_SCALE)):
        return noted(f"{detail} That is within its own noise.")
    if facts.optimizers > 1 and _rises_in_one_step(positive, facts.rise):
        return noted(f"{detail} It rose in one step, and {facts.optimizers} optimizers may log in turns.")
    excuse = _why_it_may_rise(facts, signed)
    if excuse and end < _RUNAWAY * max(scale, _SMALLEST_SCALE):
        return noted(f"{detail} {excuse}")
    hint = "Is the learning rate too high, or the sign of the gradient wrong?"
    return failed("diverged_loss", f"{detail} {hint}")


def _start_and_end(losses: list[float]) -> tuple[float, float]:
    """Return the median of the first few losses, and that of the last quarter."""
    quarter = max(len(losses) // 4, 1)
    first, last = losses[: min(quarter, _FEWEST_LOSSES)], losses[-max(quarter, 2) :]
    return statistics.median(first), statistics.median(last)


def _last_losses(losses: list[float]) -> list[float]:
    """Return the last three losses, or the last two of a short curve."""
    return losses[-2:] if len(losses) < _SHORT_CURVE else losses[-3:]


def _is_within_noise(losses: list[float], factor: float) -> bool:
    """Tell whether positive losses scatter so much from step to step that they may rise by `factor`."""
    if len(losses) < _SHORT_CURVE and factor < _RUNAWAY:
        return True
    changes = [math.log(later) - math.log(earlier) for earlier, later in pairwise(losses)]
    trend = statistics.median(changes)
    noise = statistics.median(abs(change - trend) for change in changes)
    margin = _NOISE_MARGIN if len(losses) >= _ENOUGH_FOR_NOISE else _NOISE_MARGIN_IF_FEW
    return math.log(factor) < margin * noise


def _rises_in_one_step(losses: list[float], rise: float) -> bool:
    """Tell whether a run too short to show a whole turn has two levels, and stays on each."""
    jump = max(range(1, len(losses)), key=lambda step: losses[step] / losses[step - 1])
    levels = (losses[:jump], losses[jump:])
    return len(losses) <= _LONGEST_TURN and all(max(level) < rise * min(level) for level in levels)


def _why_it_may_rise(facts: LossFacts, signed: bool) -> str | None:
    if facts.samples_actions:
        return "The trainer samples its own actions, and a policy loss may rise like that."
    if facts.optimizers > 1:
        return f"{facts.optimizers} optimizers step, and an adversarial loss may rise like that."
    if signed:
        return "It takes both signs, so its ratio to the first value proves nothing."
    return None


def _judge_zero(facts: LossFacts, detail: str) -> CheckResult:
    trains_on_more = any(abs(loss) > _VISIBLE_DIGITS * facts.resolution for loss in facts.backward_losses)
    if facts.gradients_vary and not (trains_on_more or facts.samples_actions) and any(facts.backward_losses):
        return noted(f"{detail} The log prints too few digits for a loss of {facts.backward_losses[0]:.3g}.")
    if facts.samples_actions or (facts.gradients_vary and not trains_on_more):
        return noted(f"{detail} A policy loss can be zero while its gradient is not.")
    hint = "Is it multiplied by 0, masked out, or not the value that is trained on?"
    return failed("static_loss", f"{detail} {hint}")


def _judge_constant(facts: LossFacts, detail: str) -> CheckResult:
    if _rounding_may_hide_a_change(facts):
        return noted(f"{detail} The log may print too few digits to show a change.")
    hint = "Is the model learning, and is this the value that it is trained on?"
    return failed("static_loss", f"{detail} {hint}")


def _rounding_may_hide_a_change(facts: LossFacts) -> bool:
    logged, unrounded = abs(facts.losses[0]), facts.backward_losses
    if any(unrounded):
        # These may be scaled, so their relative change is applied to the logged value.
        change = (max(unrounded) - min(unrounded)) / max(map(abs, unrounded)) * logged
        if facts.gradients_vary and 0 < change < _HIDDEN_DIGITS * facts.resolution:
            return True
        if change == 0 and len(unrounded) >= _FEWEST_LOSSES:
            return False
    if facts.gradients_vary and facts.resolution > _COARSE_PRINTING:
        return True
    return facts.resolution >= _COARSE_PRINTING * logged
