"""The `loss` check: the logged loss is alive, and does not run away."""

import math
import statistics
from itertools import pairwise
from typing import Any

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed, with_remedy
from seatrial.config.checks import LossSettings
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult, Judgement

_LEAST = 3


def check_logged_loss(judgement: Judgement, columns: dict[str, list[Any]]) -> CheckResult:
    """Check the loss of a job of which there are only logs."""
    if judgement.verdict != "PASS":
        return not_measured("The run failed before this could be judged.")
    result = check_loss(judgement, columns, None, LossSettings().rise)
    # Outside a validation, nothing says that the logged value is the one that is trained on.
    if result.cause == "static_loss":
        return noted(result.detail).model_copy(update={"notes": [f"Warning: {result.detail}"]})
    return with_remedy(result)


def check_loss(
    judgement: Judgement, columns: dict[str, list[Any]], rank: Process | None, rise: float
) -> CheckResult:
    losses, grad_norms = (
        [value for value in columns[name] if value is not None] for name in ("loss", "grad_norm")
    )
    if len(losses) < _LEAST:
        return not_measured(
            f"It needs {_LEAST} logged losses, and the run has {len(losses)}. Raise the floor."
        )
    if len(set(losses)) == 1:
        return _static(losses, judgement.loss_resolution or 0, grad_norms, rank)
    quarter = max(len(losses) // 4, 1)
    start, end = statistics.median(losses[: min(quarter, 3)]), statistics.median(losses[-max(quarter, 2) :])
    detail = f"The loss went from {start:.4g} to {end:.4g} over {count(len(losses), 'logged step')}."
    if min(losses) <= 0 or end < rise * start or min(losses[-3:][len(losses) < 5 :]) < 1.5 * start:
        return passed(detail)
    changes = [math.log(later / earlier) for earlier, later in pairwise(losses)]
    trend = statistics.median(changes)
    noise = statistics.median(abs(change - trend) for change in changes)
    # Few steps say little about their own noise.
    if math.log(end / start) < (5 if len(losses) >= 8 else 10) * noise or (
        len(losses) < 5 and end < 100 * start
    ):
        return noted(f"{detail} That is within its own noise.")
    contest = rank and (rank.samples_actions or len(rank.events["stepped"]) > 1)
    if (contest or end < 1) and end < 100 * max(start, 0.01):
        return noted(f"{detail} An adversarial or a policy loss may rise like that.")
    return failed("diverged_loss", f"{detail} Is the rate too high, or the sign of the gradient wrong?")


def _static(
    losses: list[float], resolution: float, grad_norms: list[float], rank: Process | None
) -> CheckResult:
    """`resolution` is the value of the last digit that the log prints."""
    value, true = losses[0], rank.losses if rank else []
    detail = f"The loss is {value:g} at all {count(len(losses), 'logged step')}."
    norms = [norm for each in rank.events["gradients"] for norm in each["norms"]] if rank else grad_norms
    learning = len(set(filter(None, norms))) > 1
    if value == 0:
        hidden = any(abs(each) > 100 * resolution for each in true) and not (rank and rank.samples_actions)
        if (learning and not hidden) or (rank and rank.samples_actions):
            return noted(f"{detail} A policy loss can be zero while its gradient is not.")
        return failed(
            "static_loss", f"{detail} Is it multiplied by 0, masked out, or not the value that is trained on?"
        )
    # What the trainer calls backward on may be scaled.
    change = (max(true) - min(true)) / max(map(abs, true)) * abs(value) if any(true) else None
    coarse = resolution >= 0.005 * abs(value) or (resolution > 0.005 and learning)
    if (learning and change is not None and 0 < change < 4 * resolution) or (
        coarse and not (len(true) > 2 and change == 0)
    ):
        return noted(f"{detail} The log may print too few digits to show a change.")
    return failed(
        "static_loss", f"{detail} Is the model learning, and is this the value that it is trained on?"
    )
