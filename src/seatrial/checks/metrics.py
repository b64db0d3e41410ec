"""The `metrics` check: the checkpoint can be evaluated, and every metric appears and is within its bounds."""

from dataclasses import dataclass, field

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.baseline import baseline_plan
from seatrial.checks.evaluation import RunEvaluation, failure_of
from seatrial.checks.evidence import NoEvidenceError
from seatrial.checks.further_starts import RecordedStart
from seatrial.checks.metric_values import Measured, RunMetrics
from seatrial.checks.outcomes import failed, not_applicable, not_measured, passed
from seatrial.checks.repeatability import described
from seatrial.config.metrics import FIGURES, Bounds
from seatrial.diagnosis.attempt import JudgedAttempt, rules_for
from seatrial.diagnosis.table import describe
from seatrial.plan.evaluation import bounds_for, has_evaluation
from seatrial.plan.figures import recipe_figures
from seatrial.plan.matrix import Plan
from seatrial.plan.variations import only
from seatrial.runs.state import RunState
from seatrial.runs.verdict import NOT_EVALUATED, CheckResult

_NEEDED_FOR = {
    "step_seconds": "two timed steps",
    "mfu": "a GPU of a known model, and `flops_per_step` in the recipe or the log",
    "peak_gpu_gb": "a GPU",
}
_NONE_DECLARED = "The recipe has no `metrics` and no `evaluate` for this run, and nothing is under `expect`."


@dataclass(frozen=True)
class MetricsFacts:
    metrics: dict[str, Measured]
    """Those that this run should report."""
    bounds: dict[str, Bounds]
    figures: dict[str, float | None] = field(default_factory=dict)
    """Those that have bounds."""
    evaluation: RecordedStart | None = None
    why_not_evaluated: str = ""
    """Set if an evaluation is wanted and there is none."""
    evaluated_elsewhere: str = ""
    """Set if only another shape is evaluated."""

    @property
    def values(self) -> dict[str, float]:
        known = {name: each.last for name, each in self.metrics.items()} | self.figures
        return {name: value for name, value in known.items() if value is not None}

    @property
    def absent(self) -> dict[str, Measured]:
        return {name: each for name, each in self.metrics.items() if not (each.values or each.flaw)}


class MetricsCheck(Check[MetricsFacts]):
    name = "metrics"
    cached = False  # the values are, and bounds cost nothing to apply

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        plan, experiment = self.plan, run.state.run.experiment
        declared = plan.recipe.metrics_of(experiment) or has_evaluation(plan, experiment)
        return None if declared or bounds_for(plan, run.state.run) else _NONE_DECLARED

    def further_runs(self, state: RunState) -> Plan | None:
        """Ask for the baseline's run, whose checkpoint may lack today's evaluation too."""
        reference = baseline_plan(self.plan) if state.logs_passed and self.plan.recipe.evaluate else None
        return reference and only(reference, state.run)

    def repeats(self, run: FinishedRun) -> list[Plan]:
        trained = [state for state in (run.state, *run.further) if state.logs_passed]
        jobs = [RunEvaluation(state, state.attempts[-1]).later_job for state in trained]
        return [job for job in jobs if job]

    def gather(self, run: FinishedRun) -> MetricsFacts:
        own = RunMetrics(run.state, run.judged)
        metrics, bounds, elsewhere = own.measured, bounds_for(self.plan, run.state.run), ""
        if has_evaluation(self.plan, run.state.run.experiment) and not own.evaluation.wanted:
            smallest = f"{run.state.run.experiment}-{self.plan.settings.gpus[0]}gpu"
            in_training = self._reported_in_training(smallest)
            metrics = {
                name: each for name, each in metrics.items() if each.in_training or name in in_training
            }
            elsewhere = (
                f"The evaluation is made in {smallest}. `evaluate.shapes: all` makes it at each shape."
            )
        return MetricsFacts(
            metrics=metrics,
            bounds=bounds,
            figures={name: _figure(name, run) for name in FIGURES if name in bounds},
            evaluation=own.evaluation.made,
            why_not_evaluated=_why_not_evaluated(own.evaluation, run),
            evaluated_elsewhere=elsewhere,
        )

    def _reported_in_training(self, name: str) -> set[str]:
        """Return the metrics that another run's training has reported, so that this one's must too."""
        state = self.planned.get(name)
        if state is None or not state.logs_passed:
            return set()
        other = RunMetrics(state, JudgedAttempt(state.attempts[-1], rules_for(state.plan, state.run)))
        return {name for name, each in other.measured.items() if each.in_training}

    def decide(self, facts: MetricsFacts) -> CheckResult:
        if facts.evaluation and (failure := _failed_evaluation(facts.evaluation)):
            return failure
        if misses := _misses(facts):
            return failed("metric_missed", " ".join(misses)).model_copy(update={"evidence": misses})
        found = [_within(name, value, facts.bounds.get(name)) for name, value in facts.values.items()]
        if facts.why_not_evaluated:
            return self._not_evaluated(facts)
        gaps = [f"The metric `{name}` never appeared. {each.hint}" for name, each in facts.absent.items()]
        gaps += [
            f"`{name}` was not measured, which takes {_NEEDED_FOR[name]}."
            for name, value in facts.figures.items()
            if value is None
        ]
        if gaps:
            return not_measured(" ".join(gaps + found))
        if facts.evaluation:
            found.append(f"The evaluation of {facts.evaluation.record.checkpoint} ended well.")
        return (
            passed(" ".join(found)) if found else not_applicable(facts.evaluated_elsewhere or _NONE_DECLARED)
        )

    def _not_evaluated(self, facts: MetricsFacts) -> CheckResult:
        """Without the evaluation, a run that has bounds on its metrics has no verdict."""
        detail = f"The evaluation has not been made. {facts.why_not_evaluated}"
        if self.action == "warn" or facts.bounds.keys().isdisjoint(facts.metrics):
            raise NoEvidenceError(detail)
        known = describe(NOT_EVALUATED)
        changes = {"cause": NOT_EVALUATED, "blame": known.blame, "remedy": known.remedy}
        return not_measured(detail).model_copy(update=changes)


def _figure(name: str, run: FinishedRun) -> float | None:
    """Return one of FIGURES as the report has it. A log with no times leaves the supervisor's clock."""
    logs, record = run.judged.judgement, run.judged.attempt.record()
    measured = {"step_seconds": logs.step_seconds or record.step_seconds, "sanity": record.sanity}
    measured |= {"flops_per_step": logs.flops_per_step} | recipe_figures(run.state.plan, run.state.run)
    row = described(run.state, verdict=logs.verdict, gpu_model=record.gpu_model, **measured)
    gibibytes = row.peak_memory / 2**30 if row.peak_memory else None
    return {"step_seconds": row.step_seconds, "mfu": row.share_of_peak_flops, "peak_gpu_gb": gibibytes}[name]


def _why_not_evaluated(evaluation: RunEvaluation, run: FinishedRun) -> str:
    if evaluation.made or not evaluation.wanted:
        return ""
    own = f"{run.state.run.name}/{run.judged.attempt.folder.name}"
    if job := next((state for state in run.further if state.run.evaluates == own), None):
        return f"The small job {job.run.name} is to make it: {job.reason.rstrip('.')}."
    return evaluation.why_no_later_job or "No job has made it."


def _failed_evaluation(start: RecordedStart) -> CheckResult | None:
    if (failure := failure_of(start)) is None:
        return None
    why = (
        f" with {failure.cause}: {failure.summary}"
        if failure.verdict == "FAIL"
        else f": {start.record.detail}"
    )
    result = failed(
        "evaluation_failed", f"The evaluation of {start.record.checkpoint} failed{why.rstrip('.')}."
    )
    logs = "/".join(start.attempt.folder.parts[-5:])
    evidence = [result.detail, *(failure.evidence or failure.err_tail[-5:]), f"Its logs are in {logs}."]
    return result.model_copy(update={"evidence": evidence})


def _misses(facts: MetricsFacts) -> list[str]:
    """Return a sentence for each metric that has no usable value, or one beyond its bounds."""
    misses = [f"The metric `{name}` {each.flaw}." for name, each in facts.metrics.items() if each.flaw]
    for name, bounds in facts.bounds.items():
        if (value := facts.values.get(name)) is None:
            if name in facts.absent and not facts.why_not_evaluated:
                misses.append(
                    f"The metric `{name}` is expected and never appeared. {facts.absent[name].hint}"
                )
        elif bounds.min is not None and value < bounds.min:
            misses.append(f"`{name}` is {value:.6g}, and at least {bounds.min:.6g} is expected.")
        elif bounds.max is not None and value > bounds.max:
            misses.append(f"`{name}` is {value:.6g}, and at most {bounds.max:.6g} is expected.")
    return misses


def _within(name: str, value: float, bounds: Bounds | None) -> str:
    limits = {"at least": bounds.min, "at most": bounds.max} if bounds else {}
    expected = " and ".join(f"{words} {limit:.6g}" for words, limit in limits.items() if limit is not None)
    return f"`{name}` is {value:.6g}" + (f" (expected: {expected})." if expected else ".")
