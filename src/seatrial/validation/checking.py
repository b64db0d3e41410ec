"""Applying the checks to a plan's finished runs, and collecting the further runs that they ask for."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seatrial.checks.applying import apply, shared_key
from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.evidence import AttemptEvidence
from seatrial.checks.registry import CHECKS
from seatrial.checks.stored import Findings
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, run_folder
from seatrial.runs.state import RunState


class Checking:
    """The checks of one snapshot of the results. Only `store` writes.

    `unchecked` has every planned run by name, as its logs leave it. `state_of` gives that for any other run.
    """

    def __init__(
        self, plan: Plan, unchecked: Mapping[str, RunState], state_of: Callable[[Inputs, Run], RunState]
    ) -> None:
        self._plan, self._state_of = plan, state_of
        self._checks = [check(plan, unchecked) for check in CHECKS]
        self._further: dict[Path, RunState] = {}
        self._findings: dict[Attempt, Findings] = {}

    def checked(self, state: RunState, judged: JudgedAttempt) -> RunState:
        """Return a finished run with the results of its checks. `judged` is its latest attempt."""
        run = FinishedRun(state, judged, AttemptEvidence(judged.attempt, self._plan.settings.checkpoint_dir))
        findings = run.evidence.findings
        shown, measurements = [], dict(findings.measurements)
        for check in self._checks:
            if check.is_listed(state):
                applied = apply(check, self._with_further_runs(check, run), self._shared_key)
                shown.append(applied.shown)
                if applied.measurement:
                    measurements[check.name] = applied.measurement
        changes = {"measurements": measurements, "shown": shown}
        self._findings[judged.attempt] = findings.model_copy(update=changes)
        return replace(state, checks=shown, reason=judged.judgement.after(shown).summary)

    @property
    def further(self) -> list[RunState]:
        """The runs that the checks have asked for so far."""
        return list(self._further.values())

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        """Return the most GPU-hours of the further runs that the checks may still ask for."""
        return sum(check.most_gpu_hours(planned) for check in self._checks)

    def store(self) -> None:
        """Keep what the checks have found beside each attempt, with the fingerprints of its evidence."""
        further = [state.attempts[-1] for state in self.further if state.from_logs]
        unchecked = {attempt: Findings.of(attempt) for attempt in further}
        for attempt, findings in (unchecked | self._findings).items():
            findings.store(attempt)

    @cached_property
    def _shared_key(self) -> str:
        return shared_key(self._plan)

    def _with_further_runs(self, check: Check[Any], run: FinishedRun) -> FinishedRun:
        if plan := check.further_runs(run.state):
            run = replace(run, further=self._states(plan))
        repeats = [state for plan in check.repeats(run) for state in self._states(plan)]
        return replace(run, further=run.further + repeats)

    def _states(self, plan: Plan) -> list[RunState]:
        inputs, states = Inputs(plan), []
        for run in plan.runs:
            folder = run_folder(plan.settings.results_dir, run.name)
            if folder not in self._further:
                self._further[folder] = self._state_of(inputs, run)
            states.append(self._further[folder])
        return states
