"""The baseline: each run compared with the same run in an earlier report, or at another commit."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from seatrial.checks.base import Check
from seatrial.checks.curves import comparable, thinned
from seatrial.checks.regression import (
    STEP_TIME,
    compare,
    differs_at_all,
    mostly_equal,
    not_compared,
    step_times,
    was_timed_twice,
)
from seatrial.config.outputs import Baseline
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.identity import identity_of
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.variations import REPEAT, at_commit, only
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.comparison import Comparison
from seatrial.runs.report import Report, RunResult
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

_REMEDY = (
    "Find what changed since the baseline's commit; `seatrial bisect` can. If the change is meant, take a "
    "new baseline or widen its tolerances."
)


def baseline_plan(plan: Plan) -> Plan | None:
    """Return the validation of the baseline's commit, if the baseline is a ref."""
    baseline = plan.settings.baseline
    return at_commit(plan, plan.refs.commit(baseline.ref)) if baseline and baseline.ref else None


class AgainstBaseline(Check):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.rule = plan.settings.baseline
        self._undecided: set[str] = set()
        """The names of the finished runs that may yet ask for a repeat."""

    @cached_property
    def earlier(self) -> Report | None:
        return load_baseline(self.rule.path) if self.rule and self.rule.path else None

    @cached_property
    def reference(self) -> Inputs | None:
        return Inputs(plan) if (plan := baseline_plan(self.plan)) else None

    def runs(self, state: RunState, peers: list[RunState]) -> Plan | None:
        return only(self.reference.plan, state.run) if _passed(state) and self.reference else None

    def repeats(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> list[Plan]:
        """Ask for a second training only where it could change the verdict."""
        # What an earlier Seatrial trained has no ending.json, and starts no job unasked.
        if not (self.rule and self.rule.gate and _passed(state) and judged.attempt.ending_file.exists()):
            return []
        if any(each.pending for each in further):
            self._undecided.add(state.run.name)
        new, old = comparable(state, judged), self._old(state, further)
        comparison = self._compare(new, old)
        if old is None or comparison.state == "not_compared":
            return []
        slow = any(each.beyond and each.quantity == STEP_TIME for each in comparison.differences)
        again, plans = only(self.plan, state.run, variant=REPEAT), []
        wanted = not was_timed_twice(new) if slow else self._noise_matters(state, new, old, comparison)
        if wanted or _was_trained(state.inputs, again.runs[0]):
            plans.append(again)
        if further and further[0].attempts[-1].spec.created_at < judged.attempt.spec.created_at:
            # The machine may have become slower since the baseline was timed.
            timing = only(further[0].plan, state.run, variant=f"{REPEAT}-{judged.attempt.spec.token}")
            if (slow and was_timed_twice(new)) or _was_trained(further[0].inputs, timing.runs[0]):
                plans.append(timing)
            elif wanted:
                self._undecided.add(state.run.name)
        return plans

    def _noise_matters(self, state: RunState, new: RunResult, old: RunResult, comparison: Comparison) -> bool:
        """Tell whether to measure the noise: for a large difference, and at the cheapest shape for any."""
        assert self.rule
        if self.rule.loss_tolerance is not None or old.repeatability or new.repeatability:
            return False
        if any(each.beyond and each.quantity != STEP_TIME for each in comparison.differences):
            return not mostly_equal(new, old)
        return state.run.shape.gpus == self.plan.runs[0].shape.gpus and differs_at_all(new, old)

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        hours = 0.0
        for state in planned if self.rule else []:
            trainings = 0
            if state.pending and self.reference and not _was_trained(self.reference, state.run):
                trainings += 1
            if self.rule and self.rule.gate and (state.pending or state.run.name in self._undecided):
                trainings += 1 + bool(self.reference and _was_trained(self.reference, state.run))
            hours += trainings * (1 + self.plan.settings.retries) * self.plan.most_gpu_hours(state.run)
        return hours

    def judge(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> CheckResult | None:
        if self.rule is None or not _passed(state):
            return None
        new = comparable(state, judged)
        repeats = further[bool(self.reference) :]
        unfinished = next((each for each in repeats if not each.passed), None)
        confirmed = len(step_times(new)) > 1 and not any(each.pending for each in repeats)
        result = check_result(self._compare(new, self._old(state, further)), self.rule, confirmed)
        if unfinished:
            note = f"The repeat {unfinished.run.name} has not passed: {unfinished.reason.rstrip('.')}."
            return result.model_copy(update={"notes": [*result.notes, note]})
        return result

    def _old(self, state: RunState, further: list[RunState]) -> RunResult | None:
        if self.earlier:
            return next((run for run in self.earlier.runs if run.name == state.run.name), None)
        return comparable(further[0])

    def _compare(self, new: RunResult, old: RunResult | None) -> Comparison:
        assert self.rule
        if self.earlier and self.earlier.recipe != self.plan.recipe.name:
            return not_compared(f"the baseline is of the recipe {self.earlier.recipe}")
        return compare(new, old, self.rule)


def _passed(state: RunState) -> bool:
    return state.from_logs is not None and state.from_logs.verdict == "PASS"


def _was_trained(inputs: Inputs, run: Run) -> bool:
    identity = inputs.digests and identity_of(inputs.plan, run, inputs.digests)
    attempts: list[Attempt] = attempts_in(run_folder(inputs.results, run.name))
    return any(each.spec.identity == identity and each.record().outcome == "trained" for each in attempts)


def check_result(comparison: Comparison, rule: Baseline, time_confirmed: bool) -> CheckResult:
    """Beyond a tolerance a run gets a note, or fails if the baseline gates. Step time must be confirmed."""
    beyond = [each for each in comparison.differences if each.beyond]
    failing = [each for each in beyond if rule.gate and (time_confirmed or each.quantity != STEP_TIME)]
    warnings = [f"Warning: {each.text}" for each in beyond if each not in failing]
    if rule.gate and warnings:
        warnings[-1] += " No repeat has confirmed that, so it fails nothing; `seatrial retry` makes one."
    compared = comparison.state != "not_compared"
    return CheckResult(
        name="baseline",
        status="fail" if failing else "note" if beyond else "pass" if compared else "not_measured",
        detail=" ".join(each.text for each in failing or beyond) or comparison.summary,
        cause="regression",
        remedy=_REMEDY,
        evidence=[each.text for each in failing],
        notes=comparison.gaps + warnings,
        report_fields={"baseline": comparison.model_dump()},
    )


def load_baseline(path: Path) -> Report:
    try:
        return load_report(path, "Set `baseline` to a copy of an earlier run's report.json.")
    except InputError as error:
        raise InputError(f"baseline: {error}") from None


def load_report(path: Path, remedy: str) -> Report:
    """Read a report that the user has named."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {remedy}")
    try:
        return Report.load(path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a report. {remedy}") from None
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None


def loss_curve(losses: Mapping[int, float]) -> dict[int, float]:
    """Return the losses that a report keeps, for a later one to compare with."""
    return thinned(losses)


def describe_comparison(runs: list[RunResult], earlier: Report, ref: str | None = None) -> str:
    """Say which report the runs were compared with, and how many of them."""
    count = sum(run.baseline is not None and run.baseline.state != "not_compared" for run in runs)
    source = f"{earlier.recipe} at {earlier.sha_tested}, " + (ref or f"of {earlier.created_at}")
    if not count:
        return f"Nothing was compared: no run is comparable with one in the baseline: {source}."
    return f"{count} of {len(runs)} runs were compared with the baseline: {source}."
