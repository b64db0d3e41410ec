"""The checks that a run which did not crash has also trained correctly."""

from seatrial.checks.base import Check
from seatrial.checks.training import Measurements
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.plan.checks import SAME_BATCH, resumes, why_no_resume
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult


class SilentBugs(Check):
    def _shapes(self, experiment: str) -> list[RunState]:
        """Return an experiment's runs that have trained without a fault in their logs, smallest first."""
        states = (state for state in self.known.values() if state.run.experiment == experiment)
        return [state for state in states if state.from_logs and state.from_logs.verdict == "PASS"]

    @property
    def _with_same_batch(self) -> bool:
        rules = self.plan.settings.checks.gradients
        return rules.same_batch and rules.action != "off" and len(self.plan.settings.gpus) > 1

    def runs(self, state: RunState, peers: list[RunState]) -> Plan | None:
        shapes = self._shapes(state.run.experiment)
        if not self._with_same_batch or len(shapes) < 2 or all(each.run != state.run for each in shapes):
            return None
        smallest = _one_step(shapes[0].run)
        # The smallest shape's run leaves the batch for the others.
        attempts = attempts_in(run_folder(self.plan.settings.results_dir, smallest.name))
        done = [
            each
            for each in attempts
            if each.spec.identity == shapes[0].identity and each.record().outcome == "trained"
        ]
        other = shapes[1] if state.run == shapes[0].run else state
        return self.plan.model_copy(update={"runs": [smallest, _one_step(other.run)][: 1 + bool(done)]})

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        if not self._with_same_batch:
            return 0
        results = self.plan.settings.results_dir
        waiting = {state.run.experiment for state in planned if state.pending}
        unstarted = (
            state
            for state in planned
            if not attempts_in(run_folder(results, f"{state.run.name}-{SAME_BATCH}"))
        )
        asked = {run.name for state in planned if (plan := self.runs(state, [])) for run in plan.runs}
        return sum(
            self.plan.most_gpu_hours(state.run)
            for state in unstarted
            if f"{state.run.name}-{SAME_BATCH}" not in asked and (state.run.experiment in waiting or asked)
        )

    def judge(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> list[CheckResult]:
        plan = self.plan
        compared = further if self._with_same_batch else self._shapes(state.run.experiment)
        attempts: list[Attempt] = [each.attempts[-1] for each in compared if each.from_logs]
        training = plan.recipe.training.model_copy(update={"resumes": resumes(plan)})
        return Measurements(
            judged, plan.settings.checks, training, attempts, why_no_resume(plan, state.run)
        ).results()


def _one_step(run: Run) -> Run:
    return run.model_copy(update={"variant": SAME_BATCH, "needs": ()})
