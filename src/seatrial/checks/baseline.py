"""The baseline: each run compared with the same run in an earlier report, or at another commit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.outcomes import failed, not_applicable, not_measured, noted, passed
from seatrial.checks.regression import (
    STEP_TIME,
    compare,
    differs_at_all,
    is_golden_of_other_hardware,
    mostly_equal,
    not_compared,
    step_times,
    was_timed_twice,
)
from seatrial.checks.repeatability import comparable
from seatrial.checks.traces.between_runs import TRACE
from seatrial.config.outputs import Baseline
from seatrial.inputs.inventory import Inputs
from seatrial.plan.identity import identity_of
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.variations import REPEAT, at_commit, only
from seatrial.runs.attempt import attempts_in, run_folder
from seatrial.runs.comparison import Comparison
from seatrial.runs.golden import GoldenReport
from seatrial.runs.report import Report, RunResult
from seatrial.runs.report_loading import load_baseline
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

_REMEDY = (
    "Find what changed since the baseline's commit; `seatrial bisect` can. If the change is meant, take a "
    "new baseline, or widen its tolerances and set `gate_traces: false`."
)


def baseline_plan(plan: Plan) -> Plan | None:
    """Return the validation of the baseline's commit, if the baseline is a ref."""
    baseline = plan.settings.baseline
    return at_commit(plan, plan.refs.commit(baseline.ref)) if baseline and baseline.ref else None


@dataclass(frozen=True)
class BaselineFacts:
    comparison: Comparison
    rule: Baseline
    has_counterpart: bool = True
    """False if the baseline has no run of this experiment at this shape."""
    time_confirmed: bool = False
    """Whether the step time is the best of several trainings, with none still to come."""
    unfinished_repeat: RunState | None = None


class BaselineCheck(Check[BaselineFacts]):
    name = "baseline"
    cached = False

    def __init__(self, plan: Plan, planned: Mapping[str, RunState]) -> None:
        super().__init__(plan, planned)
        self._undecided: set[str] = set()
        """The names of the finished runs that may yet ask for a repeat."""

    @property
    def action(self) -> str:
        return "fail" if self._rule.gate else "warn"

    def is_listed(self, state: RunState) -> bool:
        return self.plan.settings.baseline is not None and state.logs_passed

    def gather(self, run: FinishedRun) -> BaselineFacts:
        new, old = comparable(run.state, run.judged), self._counterpart(run)
        repeats = run.further[1:] if self._reference else run.further
        return BaselineFacts(
            comparison=self._compare(new, old),
            rule=self._rule,
            has_counterpart=old is not None or self._is_of_another_recipe,
            time_confirmed=len(step_times(new)) > 1 and not any(each.pending for each in repeats),
            unfinished_repeat=next((each for each in repeats if not each.passed), None),
        )

    def decide(self, facts: BaselineFacts) -> CheckResult:
        """Beyond a tolerance a run gets a note, or fails if the baseline gates. A slowdown needs a repeat."""
        comparison, gates = facts.comparison, facts.rule.gate
        beyond = [each for each in comparison.differences if each.beyond]
        failing = [each for each in beyond if gates and (facts.time_confirmed or each.quantity != STEP_TIME)]
        failing = [each for each in failing if facts.rule.gate_traces or each.quantity != TRACE]
        warnings = [f"Warning: {each.text}" for each in beyond if each not in failing]
        if gates and any(each.quantity == STEP_TIME and each not in failing for each in beyond):
            warnings[-1] += " No repeat has confirmed that, so it fails nothing; `seatrial retry` makes one."
        if repeat := facts.unfinished_repeat:
            warnings.append(f"The repeat {repeat.run.name} has not passed: {repeat.reason.rstrip('.')}.")
        if failing:
            texts = [each.text for each in failing]
            result = failed("regression", " ".join(texts))
            result = result.model_copy(update={"evidence": texts, "remedy": _REMEDY})
        elif beyond:
            result = noted(" ".join(each.text for each in beyond))
        elif comparison.state != "not_compared":
            result = passed(comparison.summary)
        elif facts.has_counterpart:
            result = not_measured(comparison.summary)
        else:
            result = not_applicable(comparison.summary)
        fields = {"baseline": comparison.model_dump(mode="json")}
        return result.model_copy(update={"notes": comparison.gaps + warnings, "report_fields": fields})

    def further_runs(self, state: RunState) -> Plan | None:
        return only(self._reference.plan, state.run) if self._reference else None

    def repeats(self, run: FinishedRun) -> list[Plan]:
        """Ask for a second training, of the run or of the baseline's, where it could change the verdict."""
        state, spec = run.state, run.judged.attempt.spec
        if not (self._rule.gate and spec.may_be_repeated):
            return []
        if any(each.pending for each in run.further):
            self._undecided.add(state.run.name)
        new, old = comparable(state, run.judged), self._counterpart(run)
        comparison = self._compare(new, old)
        if old is None or comparison.state == "not_compared" or is_golden_of_other_hardware(new, old):
            return []
        slow = any(each.beyond and each.quantity == STEP_TIME for each in comparison.differences)
        needs_timing = slow and not was_timed_twice(new)
        wanted = needs_timing or (not slow and self._noise_matters(state, new, old, comparison))
        again, plans = only(self.plan, state.run, variant=REPEAT), []
        if wanted or _was_trained(state.inputs, again.runs[0]):
            plans.append(again)
        if run.further and (earlier := run.further[0]).attempts[-1].spec.created_at < spec.created_at:
            # The machine may have become slower since the baseline was timed.
            timing = only(earlier.plan, state.run, variant=f"{REPEAT}-{spec.token}")
            if (slow and was_timed_twice(new)) or _was_trained(earlier.inputs, timing.runs[0]):
                plans.append(timing)
            elif wanted:
                self._undecided.add(state.run.name)
        return plans

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        if self.plan.settings.baseline is None:
            return 0
        hours = sum(self._most_trainings(state) * self.plan.most_gpu_hours(state.run) for state in planned)
        return hours * (1 + self.plan.settings.retries)

    def _most_trainings(self, state: RunState) -> int:
        """Count the baseline's own run, a repeat, and a new timing of a baseline that was trained before."""
        stored = self._reference is not None and _was_trained(self._reference, state.run)
        trainings = 0
        if state.pending and self._reference and not stored:
            trainings += 1
        if self._rule.gate and (state.pending or state.run.name in self._undecided):
            trainings += 2 if stored else 1
        return trainings

    @property
    def _rule(self) -> Baseline:
        assert self.plan.settings.baseline
        return self.plan.settings.baseline

    @cached_property
    def _report(self) -> Report | None:
        """The baseline, if it is an earlier report or a golden file."""
        return load_baseline(path) if (path := self.plan.baseline_file) else None

    @cached_property
    def _reference(self) -> Inputs | None:
        """The baseline's inputs, if it is a ref."""
        return Inputs(plan) if (plan := baseline_plan(self.plan)) else None

    @property
    def _is_of_another_recipe(self) -> bool:
        return self._report is not None and self._report.recipe != self.plan.recipe.name

    def _counterpart(self, run: FinishedRun) -> RunResult | None:
        """Return the baseline's run of the same experiment and shape."""
        if self._report:
            return next((each for each in self._report.runs if each.name == run.state.run.name), None)
        return comparable(run.further[0])

    def _compare(self, new: RunResult, old: RunResult | None) -> Comparison:
        if self._report and self._is_of_another_recipe:
            return not_compared(f"the baseline is of the recipe {self._report.recipe}")
        return compare(new, old, self._rule)

    def _noise_matters(self, state: RunState, new: RunResult, old: RunResult, comparison: Comparison) -> bool:
        """Tell whether to measure the noise: for a large difference, and at the cheapest shape for any."""
        if old.repeatability or new.repeatability:
            return False
        if self._rule.gate_traces and any(each.quantity == TRACE for each in comparison.differences):
            return not mostly_equal(new, old)
        if self._rule.loss_tolerance is not None:
            return False
        if any(each.beyond and each.quantity != STEP_TIME for each in comparison.differences):
            return not mostly_equal(new, old)
        return state.run.shape.gpus == self.plan.runs[0].shape.gpus and differs_at_all(new, old)


def _was_trained(inputs: Inputs, run: Run) -> bool:
    identity = inputs.digests and identity_of(inputs.plan, run, inputs.digests)
    attempts = attempts_in(run_folder(inputs.results, run.name))
    return any(each.spec.identity == identity and each.record().outcome == "trained" for each in attempts)


def describe_comparison(runs: list[RunResult], earlier: Report, ref: str | None = None) -> str:
    """Say which report the runs were compared with, and how many of them."""
    count = sum(run.baseline is not None and run.baseline.state != "not_compared" for run in runs)
    made = "a golden file" if isinstance(earlier, GoldenReport) else f"of {earlier.created_at}"
    source = f"{earlier.recipe} at {earlier.sha_tested}, {ref or made}"
    if not count:
        return f"Nothing was compared: no run is comparable with one in the baseline: {source}."
    return f"{count} of {len(runs)} runs were compared with the baseline: {source}."
