"""The further starts that a run's checks want in its job, apart from the resume trial.

A new kind is a function in `_KINDS`. The attempt's spec, the job, the stored record and `status` follow from
what it returns, and a check reads the result with `checks.further_starts.recorded_start`.
"""

from collections.abc import Callable

from seatrial.plan.evaluation import evaluation_starts
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.same_batch import same_batch_starts
from seatrial.plan.twins import twin_starts
from seatrial.plan.wanted_start import WantedStart

_KINDS: tuple[Callable[[Plan, Run], list[WantedStart]], ...] = (same_batch_starts, twin_starts)
"""In the order in which they are made. What may take long comes last."""


def wanted_starts(plan: Plan, run: Run) -> list[WantedStart]:
    """The evaluation comes last, since a small job of its own can make up for it."""
    kinds = () if run.only_serves_a_check else _KINDS
    return [start for kind in (*kinds, evaluation_starts) for start in kind(plan, run)]
