"""The baseline: each run compared with the same run in an earlier report."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from seatrial.config.outputs import Baseline
from seatrial.errors import InputError
from seatrial.judge.attempt import JudgedAttempt
from seatrial.judge.checks.base import Check
from seatrial.runs.report import Comparison, Report, RunResult
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

_REMEDY = (
    "Find what changed since the baseline's commit. If the change is meant, take a new baseline or widen "
    "its tolerances."
)
# So that a difference of just the tolerance is within it, whatever binary fractions make of it.
_ROUNDING = 1e-9


class AgainstBaseline(Check):
    @cached_property
    def earlier(self) -> Report:
        assert self.plan.settings.baseline
        return load_baseline(self.plan.settings.baseline.path)

    def judge(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> CheckResult | None:
        rule = self.plan.settings.baseline
        if rule is None or judged.judgement.verdict != "PASS":
            return None
        run = RunResult(
            experiment=state.run.experiment,
            floor=state.run.floor,
            verdict="PASS",
            device="GPU" if self.plan.device == "gpu" else "CPU",
            gpu_model=judged.attempt.record().gpu_model,
            step_seconds=judged.judgement.step_seconds,
            **state.run.shape.as_dict(),
        )
        columns = judged.columns
        logged = zip(columns["step"], columns["loss"], strict=True)
        losses = {step: loss for step, loss in logged if loss is not None}
        return compare(self.plan.recipe.name, run, losses, self.earlier, rule)


def load_baseline(path: Path) -> Report:
    remedy = "Set `baseline` to a copy of an earlier run's report.json."
    if not path.is_file():
        raise InputError(
            f"baseline: {path} {'is not a file' if path.exists() else 'does not exist'}. {remedy}"
        )
    try:
        return Report.load(path)
    except RecursionError:
        raise InputError(f"baseline: {path} is nested too deeply to be a report. {remedy}") from None
    except InputError as error:
        raise InputError(f"baseline: {error} {remedy}") from None


def loss_curve(losses: Mapping[int, float]) -> dict[int, float]:
    """Keep the last loss, and the first at or after each step of two significant digits (99, 100, 110).

    Those steps do not depend on a run's length, so that runs of any two lengths share them.
    """
    steps = sorted(losses)
    if not steps:
        return {}
    kept = {steps[bisect_left(steps, mark)] for mark in _marks(steps[-1])} | {steps[-1]}
    return {step: losses[step] for step in sorted(kept)}


def _marks(last: int) -> Iterator[int]:
    step = 0
    while step <= last:
        yield step
        step += 10 ** max(len(str(step)) - 2, 0)


def compare(
    recipe: str, run: RunResult, losses: Mapping[int, float], earlier: Report, rule: Baseline
) -> CheckResult:
    """Compare a run that passed. Beyond a tolerance it gets a note, or fails if the baseline gates."""
    if earlier.recipe != recipe:
        return _not_compared(f"the baseline is of the recipe {earlier.recipe}")
    old = next((old for old in earlier.runs if old.name == run.name), None)
    if old is None:
        return _not_compared("the baseline has no run of this experiment at this shape")
    if reason := _unlike(run, old):
        return _not_compared(reason)
    steps = [step for step in old.loss_curve if step in losses]
    step = max(steps, key=lambda step: (abs(_change(losses[step], old.loss_curve[step])), step), default=None)
    checks = [_loss(step, losses, old, rule.loss_tolerance), _time(run, old, rule.time_tolerance)]
    if all(within is None for within, _ in checks):
        return _not_compared("the two runs share no step with a loss, and no step time")
    beyond = [text for within, text in checks if within is False]
    comparison = Comparison(
        state="beyond" if beyond else "within",
        summary=" ".join(text for _, text in checks),
        step=step,
        loss=None if step is None else losses[step],
        baseline_loss=None if step is None else old.loss_curve[step],
        baseline_step_seconds=old.step_seconds,
    )
    fails = bool(beyond) and rule.gate
    notes = [text for within, text in checks if within is None]
    return CheckResult(
        name="baseline",
        status="fail" if fails else "note" if beyond else "pass",
        detail=" ".join(beyond) or comparison.summary,
        cause="regression",
        remedy=_REMEDY,
        evidence=beyond,
        notes=notes if fails else notes + [f"Warning: {text}" for text in beyond],
        report_fields={"baseline": comparison.model_dump()},
    )


def describe_comparison(runs: list[RunResult], earlier: Report) -> str:
    """Say which report the runs were compared with, and how many of them."""
    count = sum(run.baseline is not None and run.baseline.state != "not_compared" for run in runs)
    source = f"{earlier.recipe} at {earlier.sha_tested}, of {earlier.created_at}"
    if not count:
        return f"Nothing was compared: no run is comparable with one in the baseline: {source}."
    return f"{count} of {len(runs)} runs were compared with the baseline: {source}."


def _not_compared(reason: str) -> CheckResult:
    text = f"Not compared with the baseline: {reason}."
    fields = {"baseline": Comparison(state="not_compared", summary=text).model_dump()}
    return CheckResult(
        name="baseline", status="not_measured", detail=text, notes=[text], report_fields=fields
    )


def _unlike(run: RunResult, old: RunResult) -> str | None:
    if old.verdict != "PASS":
        return f"the baseline's run is {old.verdict}"
    if any(side.device == "GPU" and not side.gpu_model for side in (run, old)):
        return "the GPU model of one of the two runs is unknown"
    for describe in (_hardware, _shape):
        if describe(run) != describe(old):
            return f"the baseline ran on {describe(old)}, and this on {describe(run)}"
    return None


def _hardware(run: RunResult) -> str:
    return "the CPU" if run.device == "CPU" else str(run.gpu_model)


def _shape(run: RunResult) -> str:
    return f"{run.nodes} x {run.gpus_per_node} (FSDP={run.fsdp}, CP={run.cp}, DP={run.dp})"


def _change(new: float, old: float) -> float:
    if old == 0:
        return math.copysign(math.inf, new) if new else 0
    return (new - old) / abs(old)


def _loss(
    step: int | None, losses: Mapping[int, float], old: RunResult, tolerance: float
) -> tuple[bool | None, str]:
    if step is None:
        return None, "The loss was not compared with the baseline's: they share no step."
    change = _change(losses[step], old.loss_curve[step])
    return abs(change) <= tolerance + _ROUNDING, (
        f"The loss at step {step} is {losses[step]:.5g} against the baseline's {old.loss_curve[step]:.5g} "
        f"({change:+.1%}; tolerance {tolerance * 100:g}%)."
    )


def _time(run: RunResult, old: RunResult, tolerance: float) -> tuple[bool | None, str]:
    if not run.step_seconds or not old.step_seconds:
        return None, "The step time was not compared with the baseline's: one of them is unknown."
    change = _change(run.step_seconds, old.step_seconds)
    return change <= tolerance + _ROUNDING, (
        f"A step takes {run.step_seconds:.3g} s against the baseline's {old.step_seconds:.3g} s "
        f"({change:+.1%}; tolerance {tolerance * 100:g}%)."
    )
