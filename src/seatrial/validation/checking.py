"""Applying the checks to a plan's finished runs, and collecting the further runs that they ask for."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from seatrial.checks.base import Check
from seatrial.checks.baseline import AgainstBaseline
from seatrial.checks.canary import Canary
from seatrial.checks.silent_bugs import SilentBugs
from seatrial.diagnosis.attempt import JudgedAttempt, store_checks
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, run_folder
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult


class Checking:
    """The checks of one look at the results. Only `store` writes.

    `unchecked` has every planned run by name, as its logs leave it. `state_of` gives that for any other run.
    """

    def __init__(
        self, plan: Plan, unchecked: Mapping[str, RunState], state_of: Callable[[Inputs, Run], RunState]
    ) -> None:
        self._unchecked, self._state_of = unchecked, state_of
        self._checks: list[Check] = [check(plan) for check in (SilentBugs, AgainstBaseline, Canary)]
        for check in self._checks:
            check.known = unchecked
        self._further: dict[Path, RunState] = {}
        self._results: dict[Attempt, list[CheckResult]] = {}

    def checked(self, state: RunState, judged: JudgedAttempt) -> RunState:
        """Return a finished run with the results of its checks. `judged` is its latest attempt."""
        results = [check.judge(state, judged, self._needed(check, state, judged)) for check in self._checks]
        checks = [
            each for found in results if found for each in (found if isinstance(found, list) else [found])
        ]
        self._results[judged.attempt] = checks
        return replace(state, checks=checks, reason=judged.judgement.after(checks).summary)

    @property
    def further(self) -> list[RunState]:
        """The runs that the checks have asked for so far."""
        return list(self._further.values())

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        """Return the most that the runs may cost which the checks could yet ask for."""
        return sum(check.most_gpu_hours(planned) for check in self._checks)

    def store(self) -> None:
        """Keep what the checks have found beside each attempt."""
        for attempt, checks in self._results.items():
            store_checks(attempt, checks)

    def _needed(self, check: Check, state: RunState, judged: JudgedAttempt) -> list[RunState]:
        peers = [each for each in self._unchecked.values() if each.run.shape.gpus == state.run.shape.gpus]
        further = self._asked(check.runs(state, peers))
        return further + [
            each for plan in check.repeats(state, judged, further) for each in self._asked(plan)
        ]

    def _asked(self, plan: Plan | None) -> list[RunState]:
        if plan is None:
            return []
        inputs, folders = Inputs(plan), [run_folder(plan.settings.results_dir, run.name) for run in plan.runs]
        for folder, run in zip(folders, plan.runs, strict=True):
            if folder not in self._further:
                self._further[folder] = self._state_of(inputs, run)
        return [self._further[folder] for folder in folders]
