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
from seatrial.runs.attempt import Attempt, all_attempts, attempts_in, run_folder
from seatrial.runs.state import RunState
from seatrial.runs.verdict import Judgement
from seatrial.validation import ladder, retries

CHECKS: tuple[type[Check], ...] = (SilentBugs, AgainstBaseline, Canary)
"""Of those that fail a run, the first gives the cause."""


class Validation:
    """A snapshot of every run's state. Making one writes nothing; make a new one to see later changes.

    `withheld` says, by run name, why the command did not train a run that was due.
    """

    def __init__(
        self, inputs: Inputs, *, store: bool = False, withheld: Mapping[str, str] = MappingProxyType({})
    ) -> None:
        self.inputs, self.plan = inputs, inputs.plan
        self._withheld = withheld
        self.checks = [check(self.plan) for check in CHECKS]
        self._judged: dict[Attempt, JudgedAttempt] = {}
        self._further: dict[Path, RunState] = {}
        self.by_name: dict[str, RunState] = {}
        unchecked = {run.name: self._state(inputs, run) for run in self.plan.runs}
        for check in self.checks:
            check.known = unchecked
        # A run needs only smaller shapes, so theirs are checked by the time that it is looked at.
        for _, runs in groupby(self.plan.runs, key=lambda run: run.shape.gpus):
            peers = [self._on_the_ladder(unchecked[run.name]) for run in runs]
            self.by_name |= {state.run.name: self._checked(state, peers) for state in peers}
        self.planned = list(self.by_name.values())
        self.further = list(self._further.values())
        """The runs that the checks ask for."""

    @property
    def all_runs(self) -> list[RunState]:
        return self.planned + self.further

    @property
    def pending(self) -> list[RunState]:
        return [state for state in self.all_runs if state.pending]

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
        every = all_attempts(self.inputs.results)
        return [attempt for attempt in every if attempt not in ours and attempt.record().outcome is None]

    def store(self) -> None:
        """Save the judgements and the checks' results beside their attempts. Hold the results lock."""
        for judged in self._judged.values():
            assert JudgedAttempt(judged.attempt, judged.rules, True).judgement
        for state in self.planned:
            if state.from_logs:
                store_checks(state.attempts[-1], state.checks)

    def _on_the_ladder(self, state: RunState) -> RunState:
        placed = ladder.after_smaller_shapes(state, self.by_name)
        # The command's own reason for leaving a run untrained says more than that it waits.
        return state if placed.pending and state.run.name in self._withheld else placed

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
            return retries.after_latest_attempt(
                RunState(inputs, run, "train", "", identity, attempts), self._judge
            )
        changes = ", ".join(identity.changes_from(every[-1].spec.identity)) if every else ""
        return RunState(
            inputs, run, "train", f"changed: {changes}" if every else "it has never run", identity
        )

    def _judge(self, state: RunState) -> Judgement:
        """Judge a run's latest attempt by its logs."""
        latest = state.attempts[-1]
        if latest not in self._judged:
            self._judged[latest] = JudgedAttempt(latest, rules_for(state.plan, state.run), False)
        return self._judged[latest].judgement

    def _checked(self, state: RunState, peers: list[RunState]) -> RunState:
        if state.from_logs is None:
            return state
        judged = self._judged[state.attempts[-1]]
        results = [check.judge(state, judged, self._needed(check, state, peers)) for check in self.checks]
        checks = [
            each for found in results if found for each in (found if isinstance(found, list) else [found])
        ]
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
