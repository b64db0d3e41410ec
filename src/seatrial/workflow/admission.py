"""Whether a run that is due may start now, later, or not in this command."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from seatrial.backends.base import Backend
from seatrial.runs.attempt import Attempt
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation

RunKey = tuple[Path, str | None]


def key_of(state: RunState) -> RunKey:
    """Return what tells a run from the others of one command. Those of two commits share a folder."""
    return state.folder, state.plan.settings.release_ref


def gpu_hours_by_attempt(validations: list[Validation]) -> dict[Attempt, float]:
    """Return what each attempt has cost, with each CPU rank counted as a GPU."""
    return {
        attempt: state.plan.gpus_held(state.run) * attempt.record().elapsed_seconds / 3600
        for validation in validations
        for state in validation.planned + validation.further
        for attempt in state.attempts
    }


def awaited_by(state: RunState, validation: Validation) -> list[RunState]:
    """Return the further runs that may yet change a planned run's verdict."""
    like = (state.run.experiment, state.run.shape.gpus)
    return [
        other
        for other in validation.further
        if other.pending
        and (other.run.experiment, other.run.shape.gpus) == like
        and other.run.variant != "canary"
    ]


class Start(Enum):
    NOW = "now"
    LATER = "later"


@dataclass
class Admission:
    """The decisions for one look at the results."""

    validation: Validation
    backend: Backend
    cores: int
    under_way: dict[RunKey, RunState]
    withheld: dict[RunKey, str]
    spent: float
    """GPU-hours."""

    def decide(self, state: RunState) -> Start | str:
        """Return when the run may start, or the reason why this command will not start it."""
        return self._after_others(state) or self._refusal(state) or self._within_limits(state)

    def _may_yet_finish(self, state: RunState) -> bool:
        return state.pending and key_of(state) not in self.withheld

    def _after_others(self, state: RunState) -> Start | str | None:
        for needed in (self.validation.by_name[name] for name in state.run.needs):
            if any(map(self._may_yet_finish, awaited_by(needed, self.validation))):
                return Start.LATER
            if not needed.passed:
                reason = f"held back by the ladder: {needed.run.title} has not passed"
                return Start.LATER if self._may_yet_finish(needed) else reason
        if state is self.validation.by_name.get(state.run.name):
            return None
        # What a check asks for depends on all the results at its shape.
        peers = [other for other in self.validation.planned if other.run.shape.gpus == state.run.shape.gpus]
        return Start.LATER if any(map(self._may_yet_finish, peers)) else None

    def _refusal(self, state: RunState) -> str | None:
        return next(iter(self.backend.refusals(state.plan, [state.run])), None)

    def _within_limits(self, state: RunState) -> Start | str:
        settings, others = self.validation.plan.settings, self.under_way.values()
        cap, most = settings.max_gpu_hours, state.plan.most_gpu_hours(state.run)
        if cap and (spent := self.spent) + most > cap:
            return f"it may cost {most:.3g} GPU-hours, and {spent:.3g} of `max_gpu_hours` ({cap:g}) are spent"
        if cap and self.spent + most + sum(other.plan.most_gpu_hours(other.run) for other in others) > cap:
            return Start.LATER
        ranks = sum(each.plan.gpus_held(each.run) for each in (state, *others))
        limits = (settings.max_gpus_at_once, self.backend.capacity(state.plan, self.cores))
        # A run that is larger than the machine starts alone, and its node check says what is wrong.
        return (
            Start.LATER
            if others and any(limit is not None and ranks > limit for limit in limits)
            else Start.NOW
        )
