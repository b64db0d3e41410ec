"""Whether a run that is due may start now, later, or not in this command."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from seatrial.backends.base import Backend
from seatrial.plan.matrix import REHEARSAL, Run
from seatrial.plan.rehearsal import waits_for_rehearsal
from seatrial.plan.variations import CANARY
from seatrial.runs.attempt import Attempt
from seatrial.runs.state import RunState
from seatrial.validation import ladder, retries
from seatrial.validation.states import Validation

RunKey = tuple[Path, str | None]


class When(Enum):
    """When a due run may start."""

    NOW = "now"
    LATER = "later"


StartDecision = When | str
"""When a run may start, or the reason why this command will not start it."""


def key_of(state: RunState) -> RunKey:
    """Return what identifies a run within one command: its folder, which commits share, and its ref."""
    return state.folder, state.plan.settings.release_ref


def gpu_hours_by_attempt(validations: list[Validation]) -> dict[Attempt, float]:
    """Return what each attempt has cost, with each CPU rank counted as a GPU."""
    return {
        attempt: state.plan.gpus_held(state.run) * attempt.record().elapsed_seconds / 3600
        for validation in validations
        for state in validation.all_runs
        for attempt in state.attempts
    }


def awaited_by(state: RunState, validation: Validation) -> list[RunState]:
    """Return the further runs that may yet change a planned run's verdict. A canary only adds a note."""
    return [
        other
        for other in validation.further
        if other.pending and other.run.variant not in (CANARY, REHEARSAL) and _serves(other.run, state.run)
    ]


def _serves(further: Run, planned: Run) -> bool:
    if further.evaluates:
        return further.evaluates.startswith(f"{planned.name}/")
    return (further.experiment, further.shape.gpus) == (planned.experiment, planned.shape.gpus)


@dataclass
class Admission:
    """Decides for the due runs of one snapshot. The watcher updates the mappings as it submits."""

    validation: Validation
    backend: Backend
    cores: int
    under_way: dict[RunKey, RunState]
    withheld: dict[RunKey, str]
    """Why this command will not start a run."""
    watched: dict[RunKey, list[Attempt]]
    """The attempts whose jobs this command has seen alive."""
    spent_gpu_hours: float

    def decide(self, state: RunState) -> StartDecision:
        return (
            retries.why_not_resubmitted(state, self.watched.get(key_of(state), []))
            or self._after_smaller_shapes(state)
            or self._after_rehearsal(state)
            or self._after_planned_runs(state)
            or self._refusal(state)
            or self._within_budget(state)
            or self._within_capacity(state)
        )

    def _may_yet_finish(self, state: RunState) -> bool:
        return state.pending and key_of(state) not in self.withheld

    def _after_smaller_shapes(self, state: RunState) -> StartDecision | None:
        planned = self.validation.by_name
        awaited = [other for name in state.run.needs for other in awaited_by(planned[name], self.validation)]
        if any(map(self._may_yet_finish, awaited)):
            return When.LATER
        unmet = ladder.unmet_needs(state, planned)
        if not unmet:
            return None
        return When.LATER if self._may_yet_finish(unmet[0]) else ladder.held_back(unmet[0])

    def _after_rehearsal(self, state: RunState) -> When | None:
        """A rehearsal that cannot be made holds no run back."""
        job = self.validation.rehearsal_job
        if state.rehearsal or not (job and self.validation.is_planned(state)):
            return None
        return (
            When.LATER if waits_for_rehearsal(state.plan, state.run) and self._may_yet_finish(job) else None
        )

    def _after_planned_runs(self, state: RunState) -> StartDecision | None:
        """Make a further run wait for the planned runs at its shape, whose results decide if it is needed."""
        if self.validation.is_planned(state) or state is self.validation.rehearsal_job:
            return None
        peers = [other for other in self.validation.planned if other.run.shape.gpus == state.run.shape.gpus]
        return When.LATER if any(map(self._may_yet_finish, peers)) else None

    def _refusal(self, state: RunState) -> str | None:
        return next(iter(self.backend.refusals(state.plan, [state.run])), None)

    def _within_budget(self, state: RunState) -> StartDecision | None:
        budget, spent = self.validation.plan.settings.max_gpu_hours, self.spent_gpu_hours
        if budget is None:
            return None
        most = state.plan.most_gpu_hours(state.run)
        if spent + most > budget:
            return (
                f"it may cost {most:.3g} GPU-hours, and {spent:.3g} of `max_gpu_hours` ({budget:g}) are spent"
            )
        committed = sum(other.plan.most_gpu_hours(other.run) for other in self.under_way.values())
        return When.LATER if spent + committed + most > budget else None

    def _within_capacity(self, state: RunState) -> When:
        # A run that is larger than the machine starts alone, and its node check says what is wrong.
        if not self.under_way:
            return When.NOW
        gpus = sum(each.plan.gpus_held(each.run) for each in (state, *self.under_way.values()))
        limits = (
            self.validation.plan.settings.max_gpus_at_once,
            self.backend.capacity(state.plan, self.cores),
        )
        return When.LATER if any(limit is not None and gpus > limit for limit in limits) else When.NOW
