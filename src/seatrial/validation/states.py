"""The state and verdict of every run of a plan, told from the results alone. Every command asks here."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from types import MappingProxyType

from seatrial.checks.base import Check
from seatrial.checks.baseline import AgainstBaseline
from seatrial.checks.canary import Canary
from seatrial.checks.silent_bugs import SilentBugs
from seatrial.diagnosis.attempt import JudgedAttempt, rules_for, store_checks
from seatrial.inputs.inventory import Inputs
from seatrial.plan.identity import identity_of
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, RetryRequest, all_attempts, attempts_in, run_folder
from seatrial.runs.state import RunState

CHECKS: tuple[type[Check], ...] = (SilentBugs, AgainstBaseline, Canary)
"""Of those that fail a run, the first gives the cause."""
RETRIED_CAUSES = ("node_failure", "preempted")


class Validation:
    """One look at the results folder. Make a new one to see later changes.

    With `store`, judgements are kept beside the attempts. `withheld` says, by run name, why a run that is
    due was not trained.
    """

    def __init__(
        self, inputs: Inputs, *, store: bool = True, withheld: Mapping[str, str] = MappingProxyType({})
    ) -> None:
        self.inputs, self.plan = inputs, inputs.plan
        self._store, self._withheld = store, withheld
        self.checks = [check(self.plan) for check in CHECKS]
        self._judged: dict[Attempt, JudgedAttempt] = {}
        self._further: dict[Path, RunState] = {}
        self.by_name: dict[str, RunState] = {}
        unchecked = {run.name: self._state(inputs, run) for run in self.plan.runs}
        for check in self.checks:
            check.known = unchecked
        # A run needs only smaller shapes, so theirs are checked by the time that it is looked at.
        for _, runs in groupby(self.plan.runs, key=lambda run: run.shape.gpus):
            peers = [self._after_needs(unchecked[run.name]) for run in runs]
            self.by_name |= {state.run.name: self._checked(state, peers) for state in peers}
        self.planned = list(self.by_name.values())
        self.further = list(self._further.values())
        """The runs that the checks ask for."""

    @property
    def pending(self) -> list[RunState]:
        return [state for state in self.planned + self.further if state.pending]

    @property
    def to_train(self) -> list[Run]:
        """The planned runs that need a new attempt, and so need the plan's inputs staged."""
        return [state.run for state in self.planned if state.action == "train"]

    def left_behind(self) -> list[Attempt]:
        """Return the submitted attempts of earlier plans, which this one does not wait for."""
        if self.inputs.digests is None:
            return []
        ours = {attempt for state in self.planned + self.further for attempt in state.attempts}
        every = all_attempts(self.inputs.results)
        return [attempt for attempt in every if attempt not in ours and attempt.record().outcome is None]

    def _state(self, inputs: Inputs, run: Run) -> RunState:
        state = self._from_attempts(inputs, run)
        return replace(state, reason=self._withheld.get(run.name, state.reason)) if state.pending else state

    def _from_attempts(self, inputs: Inputs, run: Run) -> RunState:
        every = attempts_in(run_folder(inputs.results, run.name))
        if inputs.digests is None:
            changed = f"unless staging finds the same {', '.join(inputs.unknown)} as before"
            return RunState(inputs, run, "train", changed if every else "it has never run")
        identity = identity_of(inputs.plan, run, inputs.digests)
        if attempts := [attempt for attempt in every if attempt.spec.identity == identity]:
            return self._after_latest(RunState(inputs, run, "train", "", identity, attempts))
        changes = ", ".join(identity.changes_from(every[-1].spec.identity)) if every else ""
        return RunState(
            inputs, run, "train", f"changed: {changes}" if every else "it has never run", identity
        )

    def _after_latest(self, state: RunState) -> RunState:
        latest = state.attempts[-1]
        record, name = latest.record(), f"attempt {latest.number}"
        if record.outcome is None:
            return replace(state, action="wait", reason=f"{name} is submitted and not yet collected")
        if record.outcome != "trained":
            continues = latest.chain()[-2] if latest.spec.resume else None
            reason = f"{name} did not train to a verdict: {record.reason}"
            return replace(state, reason=reason, continues=continues, automatic=latest.spec.automatic)
        if request := RetryRequest.find(latest.retry_file):
            continues = latest if request.extend else None
            return replace(state, reason="`seatrial retry` asked for it", continues=continues)
        self._judged[latest] = JudgedAttempt(latest, rules_for(state.plan, state.run), self._store)
        judgement = self._judged[latest].judgement
        if judgement.cause in RETRIED_CAUSES and state.retries_left():
            reason = f"{name} ended with {judgement.cause}, and `retries` allows another"
            return replace(state, reason=reason, continues=latest, automatic=True)
        return replace(state, action="done", reason=judgement.summary, from_logs=judgement)

    def _after_needs(self, state: RunState) -> RunState:
        if state.action != "train":
            return state
        for needed in (self.by_name[name] for name in state.run.needs):
            if not (needed.passed or needed.pending):
                reason = f"held back by the ladder: {needed.run.title} failed"
                return replace(state, action="blocked", reason=reason)
            if needed.pending and state.run.name not in self._withheld:
                state = replace(state, reason=f"{state.reason}; it waits until {needed.run.title} has passed")
        return state

    def _checked(self, state: RunState, peers: list[RunState]) -> RunState:
        if state.from_logs is None:
            return state
        judged = self._judged[state.attempts[-1]]
        results = [check.judge(state, judged, self._needed(check, state, peers)) for check in self.checks]
        checks = [
            each for found in results if found for each in (found if isinstance(found, list) else [found])
        ]
        if self._store:
            store_checks(judged.attempt, checks)
        return replace(state, checks=checks, reason=state.from_logs.after(checks).summary)

    def _needed(self, check: Check, state: RunState, peers: list[RunState]) -> list[RunState]:
        further = self._asked(check.runs(state, peers))
        plans = check.repeats(state, self._judged[state.attempts[-1]], further)
        return further + [each for plan in plans for each in self._asked(plan)]

    def _asked(self, plan: Plan | None) -> list[RunState]:
        """Return the states of the further runs that a check asks for."""
        if plan is None:
            return []
        inputs, folders = Inputs(plan), [run_folder(plan.settings.results_dir, run.name) for run in plan.runs]
        for folder, run in zip(folders, plan.runs, strict=True):
            if folder not in self._further:
                self._further[folder] = self._state(inputs, run)
        return [self._further[folder] for folder in folders]
