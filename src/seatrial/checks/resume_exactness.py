"""Whether a resumed trainer makes the same next steps as the unbroken run."""

import math
from typing import NamedTuple

from seatrial.checks.resume_trial import UNBROKEN, ResumeTrial
from seatrial.checks.traces.finding import Finding
from seatrial.checks.trainer_states import first_state, states_after
from seatrial.probe.schema import Backward
from seatrial.runs.divergence import Divergence, Stage
from seatrial.runs.probe import Process

_SAME_LOSS = 1e-4
"""A share of a loss, which allows for sums in another order."""


class Inexact(NamedTuple):
    reason: str
    """It follows "Not an exact resume:"."""
    divergence: Divergence


def why_inexact(resumed: ResumeTrial) -> Inexact | None:
    """The traces tell where the two part. Only some saves are followed by one, and all by their losses."""
    compared, at = resumed.comparison, resumed.saved_after
    by_loss = _why_next_loss_differs(resumed)
    if compared and (found := compared.divergence or compared.excused):
        text = found.detail.partition(": ")[2].rstrip(".")
        divergence = Finding(found.stage, found.where, text).at(at + found.step, UNBROKEN)
        if by_loss and by_loss[0] != "loss":
            return Inexact(by_loss[1], divergence)
        return Inexact(f"it parts from {UNBROKEN} at {divergence.detail.rstrip('.')}", divergence)
    if by_loss and not (compared and compared.steps):
        return Inexact(by_loss[1], Finding(by_loss[0], None, by_loss[1]).at(at + 1, UNBROKEN))
    return None


def _passes(rank: Process, *updates: int) -> list[Backward]:
    return [record for record in rank.all(Backward) if record.updates in updates]


def _why_next_loss_differs(resumed: ResumeTrial) -> tuple[Stage, str] | None:
    """Say why the first loss after the resume is not the unbroken run's, if it is not."""
    first, unbroken, at = resumed.ranks[0], resumed.unbroken[0], resumed.saved_after
    pairs = [(a.loss, b.loss) for a, b in zip(_passes(first, 0), _passes(unbroken, at), strict=False)]
    unlike = [
        (a, b)
        for a, b in pairs
        if a is not None and b is not None and not math.isclose(a, b, rel_tol=_SAME_LOSS)
    ]
    if not unlike:
        return None
    # A trainer may fetch its batch a step early or late.
    mine = {digest for record in _passes(first, 0, 1) for digest in record.batches}
    theirs = {digest for record in _passes(unbroken, at - 1, at, at + 1) for digest in record.batches}
    if mine and theirs and mine.isdisjoint(theirs):
        return "data", "it reads other batches next"
    restored, saves = first_state(first), states_after(unbroken, at)
    if restored and saves and saves[-1].record.random != restored.record.random:
        return "forward", "its random state differs"
    return "loss", f"its next loss is {unlike[0][0]:.5g}, not {unlike[0][1]:.5g}"
