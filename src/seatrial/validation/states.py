"""The state and verdict of every run of a plan, told from the results alone. Every command asks here."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from seatrial.checks.metric_values import RunMetrics
from seatrial.diagnosis.attempt import JudgedAttempt, rules_for
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.identity import Identity, identity_of
from seatrial.plan.matrix import Run
from seatrial.runs.attempt import Attempt, all_attempts, attempts_in, run_folder
from seatrial.runs.reads_standing import standing
from seatrial.runs.spec import Manifests
from seatrial.runs.state import RunState
from seatrial.runs.verdict import Judgement
from seatrial.validation import ladder, retries
from seatrial.validation.checking import Checking
from seatrial.validation.rehearsing import Rehearsals


class Validation:
    """A snapshot of every run's state. Making one writes nothing; make a new one to see later changes.

    `withheld` says, by run name, why the command did not train a run that was due.
    """

    def __init__(self, inputs: Inputs, *, withheld: Mapping[str, str] = MappingProxyType({})) -> None:
        self.inputs, self.plan = inputs, inputs.plan
        self._withheld = withheld
        self._judged: dict[Attempt, JudgedAttempt] = {}
        unchecked = {run.name: self._state_by_logs(inputs, run) for run in self.plan.runs}
        self.checking = Checking(self.plan, unchecked, self._state_by_logs)
        self.rehearsals = Rehearsals(inputs, unchecked)
        self.by_name: dict[str, RunState] = {}
        # The plan lists smaller shapes first, so a run's needs have their verdicts when its turn comes.
        for state in map(self.rehearsals.applied_to, unchecked.values()):
            name = state.run.name
            if state.from_logs:
                self.by_name[name] = self.checking.checked(state, self._judged[state.attempts[-1]])
            else:
                self.by_name[name] = self._on_the_ladder(state)
        self.planned = list(self.by_name.values())
        job = self.rehearsals.job(self.planned)
        self.rehearsal_job = job and self._with_withheld_reason(job)
        self.further = self.checking.further + ([self.rehearsal_job] if self.rehearsal_job else [])
        """The runs that the checks ask for, such as the baseline's, and the job that rehearses."""

    @property
    def all_runs(self) -> list[RunState]:
        return self.planned + self.further

    @property
    def pending(self) -> list[RunState]:
        pending = [state for state in self.all_runs if state.pending]
        return [state for state in pending if state is self.rehearsal_job or not self.plan.only_rehearsed]

    @property
    def to_train(self) -> list[Run]:
        """The planned runs that need a new attempt, and so need the plan's inputs staged."""
        return [state.run for state in self.planned if state.action == "train"]

    def is_planned(self, state: RunState) -> bool:
        """Tell a run of the plan itself from one that a check asks for, which may have the same name."""
        return state is self.by_name.get(state.run.name)

    def left_behind(self) -> list[Attempt]:
        """Return the submitted attempts of earlier plans, which this one does not wait for."""
        if self.inputs.digests is None:
            return []
        ours = {attempt for state in self.all_runs for attempt in state.attempts}
        others = (attempt for attempt in all_attempts(self.inputs.results) if attempt not in ours)
        return [attempt for attempt in others if not is_settled(attempt)]

    def store(self) -> None:
        """Save the judgements and the checks' results beside their attempts. Hold the results lock."""
        for judged in self._judged.values():
            judged.store()
        for state in self.planned + self.checking.further:
            if state.from_logs and not state.run.evaluates:
                RunMetrics(state, self._judged[state.attempts[-1]]).store()
        self.checking.store()
        self.inputs.store()

    def _state_by_logs(self, inputs: Inputs, run: Run) -> RunState:
        """Return a run's state before the checks and the ladder."""
        return self._with_withheld_reason(self._from_attempts(inputs, run))

    def _with_withheld_reason(self, state: RunState) -> RunState:
        reason = self._withheld.get(state.run.name, state.reason)
        return replace(state, reason=reason) if state.pending else state

    def _from_attempts(self, inputs: Inputs, run: Run) -> RunState:
        every = attempts_in(run_folder(inputs.results, run.name))
        identity = identity_of(inputs.plan, run, inputs.digests) if inputs.digests else None
        due = RunState(inputs, run, "train", "it has never run", identity)
        if not every:
            return due
        if identity is None:
            return replace(due, reason=f"unless staging finds the same {', '.join(inputs.unknown)} as before")
        found = standing(inputs, [attempt for attempt in every if attempt.spec.identity == identity])
        if found.attempts:
            return retries.after_latest_attempt(replace(due, attempts=found.attempts), self._judge)
        return replace(due, reason=f"changed: {found.difference or _changes(inputs, identity, every[-1])}")

    def _judge(self, state: RunState) -> Judgement:
        """Judge a run's latest attempt by its logs."""
        latest = state.attempts[-1]
        if latest not in self._judged:
            self._judged[latest] = JudgedAttempt(latest, rules_for(state.plan, state.run))
        return self._judged[latest].judgement

    def _on_the_ladder(self, state: RunState) -> RunState:
        placed = ladder.after_smaller_shapes(state, self.by_name)
        # The command's own reason for leaving a run untrained says more than that it waits.
        return state if placed.pending and state.run.name in self._withheld else placed


def _changes(inputs: Inputs, identity: Identity, attempt: Attempt) -> str:
    """Name the parts of a run's identity that differ from an attempt's, and a release's changed files."""
    parts = identity.changes_from(attempt.spec.identity)
    given = Manifests.cached(attempt.manifests_file) if "release" in parts else None
    if given and given.release.commit == inputs.release.commit:
        parts[parts.index("release")] = f"release ({inputs.release.changes_from(given.release)})"
    return ", ".join(parts)


def is_settled(attempt: Attempt) -> bool:
    """Tell whether an attempt's job has been collected. If its record is damaged, its stored ending tells."""
    try:
        return attempt.record().outcome is not None
    except InputError:
        return attempt.ending_file.exists() or attempt.sacct.exists()
