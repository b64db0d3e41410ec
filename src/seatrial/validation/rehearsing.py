"""What the stored rehearsals say of a plan's runs, and which runs are still to be rehearsed."""

from collections.abc import Mapping
from dataclasses import replace

from seatrial.diagnosis.rehearsal.judging import JudgedRehearsal
from seatrial.inputs.inventory import Inputs
from seatrial.plan.rehearsal import rehearsal_job, waits_for_rehearsal, why_not_rehearsed
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.reads_standing import standing
from seatrial.runs.rehearsals import PlannedRehearsal, RankStarts, Rehearsal
from seatrial.runs.state import RunState
from seatrial.text import some


class Rehearsals:
    """`planned` has every planned run by name, as its logs leave it. This only reads."""

    def __init__(self, inputs: Inputs, planned: Mapping[str, RunState]) -> None:
        self._inputs, self._plan, self._planned = inputs, inputs.plan, planned
        self._job = rehearsal_job(inputs.plan)
        stored = attempts_in(run_folder(inputs.results, self._job.name))
        self.attempts = standing(inputs, [each for each in stored if self._of_this_plan(each)]).attempts
        """Those whose job rehearses a run of the plan, with the inputs as they are now."""
        self._found: dict[str, Rehearsal] = {}
        for attempt in self.attempts:
            if attempt.record().outcome and not attempt.retry_file.exists():
                self._read(attempt)

    def _of_this_plan(self, attempt: Attempt) -> list[PlannedRehearsal]:
        identities = {name: state.identity for name, state in self._planned.items()}
        return [each for each in attempt.spec.rehearsals if identities.get(each.run.name) == each.identity]

    def _read(self, attempt: Attempt) -> None:
        for planned in self._of_this_plan(attempt):
            folder, name = planned.folder_in(attempt.folder), planned.run.name
            if record := RankStarts.cached(planned.record_in(attempt.folder)):
                judged = JudgedRehearsal(
                    self._planned[name].run, folder, record.starts, self._plan.recipe.logs
                )
                place = str(folder.relative_to(self._inputs.results))
                self._found[name] = judged.rehearsal.model_copy(update={"folder": place})
            elif was_in_vain(attempt):
                why = attempt.record().stop_detail or "it ended early"
                self._found[name] = Rehearsal(outcome="unknown", detail=f"Its job rehearsed nothing: {why}.")

    def _result_of(self, state: RunState) -> Rehearsal | None:
        """No failure counts for an experiment that has really passed at a shape whose rehearsal fails."""
        found = self._found.get(state.run.name)
        if found is None or found.outcome != "fails":
            return found
        for name, other in self._planned.items():
            is_control = other.logs_passed and other.run.experiment == state.run.experiment
            if is_control and name in self._found and self._found[name].outcome == "fails":
                return found.in_doubt(f"{other.run.title} fails in a rehearsal, and has trained for real")
        return found

    def applied_to(self, state: RunState) -> RunState:
        """Return a run with its rehearsal, and blocked if it is due and would fail."""
        found = self._result_of(state)
        if found and found.outcome == "fails" and self._is_waiting(state):
            return replace(
                state, rehearsal=found, action="blocked", reason=f"its rehearsal fails. {found.detail}"
            )
        return replace(state, rehearsal=found)

    def _is_waiting(self, state: RunState) -> bool:
        return state.action == "train" and waits_for_rehearsal(self._plan, state.run)

    def job(self, planned: list[RunState]) -> RunState | None:
        """Return the state of the job that rehearses, if there has been one or one is due."""
        due = [state.run for state in self._wanted(planned) if state.rehearsal is None]
        state = RunState(
            self._inputs, self._job, "done", "nothing is left to rehearse", attempts=self.attempts
        )
        if self.attempts and self.attempts[-1].record().outcome is None:
            reason = f"attempt {self.attempts[-1].number} is submitted and not yet collected"
            return replace(state, action="wait", reason=reason)
        if due:
            device = "one GPU" if self._plan.device == "gpu" else "the CPU"
            reason = f"{some(run.name for run in due)}, one rank at a time on {device}"
            return replace(state, action="train", reason=reason, rehearses=due)
        return state if self.attempts else None

    def _wanted(self, planned: list[RunState]) -> list[RunState]:
        """The smallest shape is rehearsed too, to show whether the trainer bears a faked world."""
        if self._plan.only_rehearsed:
            return [] if why_not_rehearsed(self._plan) else planned
        waiting = [state for state in planned if self._is_waiting(state)]
        experiments = {state.run.experiment for state in waiting if state.rehearsal is None}
        smallest = [state for state in planned if 1 < state.run.shape.gpus == self._plan.settings.gpus[0]]
        names = {state.run.name for state in waiting}
        names |= {state.run.name for state in smallest if state.run.experiment in experiments}
        return [state for state in planned if state.run.name in names]


def was_in_vain(attempt: Attempt) -> bool:
    """Tell whether a job has had its time and completed no rehearsal. Another would not do better."""
    completed = (planned.record_in(attempt.folder).exists() for planned in attempt.spec.rehearsals)
    return attempt.record().outcome == "trained" and not any(completed)
