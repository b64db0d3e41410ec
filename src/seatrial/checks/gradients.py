"""The `gradients` check: with the same weights and the same samples, two shapes make the same gradients."""

import math
from dataclasses import dataclass, replace

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.evidence import AttemptEvidence, LostEvidenceError, NoEvidenceError
from seatrial.checks.outcomes import failed, not_measured, noted, passed
from seatrial.checks.same_batch import same_batch_pair
from seatrial.checks.traces.comparison import EXCUSES, Rules, TraceComparison, compare_traces
from seatrial.checks.traces.finding import times
from seatrial.checks.traces.recorded import NoTraceError, has_trace, require_trace
from seatrial.checks.traces.trace import Trace
from seatrial.diagnosis.attempt import step_columns
from seatrial.plan.same_batch import batch_may_differ, gets_same_batch
from seatrial.plan.shapes import Shape
from seatrial.runs.attempt import Attempt
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_NEAR_A_FACTOR = 0.2
"""A ratio within this share of a known mistake's factor points to that mistake."""
_SAME_LOGGED_NORM = 0.1
"""The share by which two shapes' logged gradient norms may differ, in bfloat16 and with few digits."""
_ONE_SHAPE = "It compares two shapes, and `gpus` lists one."
_NEEDS_TWO_SHAPES = "It needs two shapes of this experiment that have trained."
_ASK_FOR_SAME_BATCH = "`checks.gradients.same_batch: true` adds a step on one batch at every shape."
_SAMPLES_MAY_INTERACT = "Samples may interact there, as negatives do, and the shapes group them differently."


@dataclass(frozen=True)
class ShapePair:
    """The first updates of a larger shape beside those of the smallest."""

    larger: Trace
    base: Trace
    shape: Shape
    base_shape: Shape
    comparison: TraceComparison
    logged_factor: float | None = None
    """The larger shape's first gradient norm over the base's, as the trainer has logged them."""
    is_for_base: bool = False
    """Whether the result is the smallest shape's. Only the larger one is blamed for a mismatch."""

    @classmethod
    def of(cls, larger: Trace, base: Trace, shape: Shape, base_shape: Shape, rules: Rules) -> "ShapePair":
        comparison = compare_traces(larger, base, _title(base_shape), rules)
        while comparison.steps > 1 and _ends_in_doubt(comparison):
            comparison = compare_traces(
                larger, base, _title(base_shape), replace(rules, steps=comparison.steps - 1)
            )
        return cls(larger, base, shape, base_shape, comparison)

    @property
    def known_mistakes(self) -> dict[float, str]:
        """Map the factor by which each known mistake would scale the gradient to a hint for the user."""
        larger, base = self.shape, self.base_shape
        passes, base_passes = (max(each.steps[0].passes, 1) for each in (self.larger, self.base))
        summed = "Are they summed over the ranks, not averaged?"
        split = "Is the loss scaled for context parallelism?"
        factors = {
            larger.gpus / base.gpus: summed,
            larger.dp / base.dp: summed,
            base.gpus / larger.gpus: "Are they averaged over the ranks twice, or is the loss a sum?",
            passes / base_passes: "Is the loss divided by the number of accumulated batches?",
            larger.cp / base.cp: split,
            base.cp / larger.cp: split,
        }
        return {factor: question for factor, question in factors.items() if factor != 1}


class GradientsCheck(Check[ShapePair | CheckResult]):
    """Its facts are a result already where there is nothing to compare."""

    name = "gradients"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        plan, own = self.plan, run.state.run
        if len(plan.settings.gpus) == 1:
            return _ONE_SHAPE
        if not gets_same_batch(plan, own) and batch_may_differ(plan, own.experiment, own.shape.gpus):
            return (
                f"The batch changes with the shape, so the two smallest are compared. {_ASK_FOR_SAME_BATCH}"
            )
        return None

    def depends_on(self, run: FinishedRun) -> list[str]:
        return [
            str(min(self.plan.settings.gpus)),
            *(each.attempts[-1].spec.token for each in self._pair(run)),
        ]

    def gather(self, run: FinishedRun) -> ShapePair | CheckResult:
        if not (states := self._pair(run)):
            # NoEvidenceError would keep an earlier failure standing, and the smallest shape is never blamed.
            if run.state.run.shape.gpus == min(self.plan.settings.gpus):
                return not_measured(_NEEDS_TWO_SHAPES)
            raise NoEvidenceError(_NEEDS_TWO_SHAPES)
        base, larger = (_evidence_of(state, run) for state in states)
        try:
            pair = self._compared(base, larger, gets_same_batch(self.plan, states[1].run))
        except NoTraceError:
            if (earlier := _from_before_traces(run, base, larger)) is None:
                raise
            return earlier
        return replace(pair, is_for_base=states[0].run == run.state.run)

    def coverage(self, facts: ShapePair | CheckResult) -> Coverage | None:
        return facts.comparison.coverage if isinstance(facts, ShapePair) else None

    def decide(self, facts: ShapePair | CheckResult) -> CheckResult:
        if isinstance(facts, CheckResult):
            return facts
        if reason := _why_not_comparable(facts):
            result = not_measured(f"Not compared with {_title(facts.base_shape)}. {reason}")
        else:
            result = _judged(facts)
        if not facts.is_for_base:
            return result
        detail = f"This is the reference for {_title(facts.shape)}: {result.detail}"
        return noted(detail) if result.status == "fail" else result.model_copy(update={"detail": detail})

    def _pair(self, run: FinishedRun) -> list[RunState]:
        """Return the smallest shape that has passed its logs and a larger one, if this run is one of them."""
        own = run.state.run
        alike = (each for each in self.planned.values() if each.run.experiment == own.experiment)
        by_gpus = {each.run.shape.gpus: each for each in alike if each.logs_passed}
        if own.shape.gpus not in by_gpus or len(by_gpus) < 2:
            return []
        smallest, second, *_ = sorted(by_gpus)
        return [by_gpus[smallest], by_gpus[max(own.shape.gpus, second)]]

    def _compared(self, base: AttemptEvidence, larger: AttemptEvidence, has_same_batch: bool) -> ShapePair:
        """Compare the runs' own first updates, or their same-batch steps where those say more."""
        shapes = larger.attempt.spec.run.shape, base.attempt.spec.run.shape
        rules = Rules(updates=False, tolerance=self.plan.settings.checks.gradients.tolerance)
        own = ShapePair.of(require_trace(larger), require_trace(base), *shapes, rules)
        found = own.comparison
        if not found.has_scale:
            own = replace(own, logged_factor=_logged_factor(larger.attempt, base.attempt))
        if not has_same_batch or _start_differently(found) or (found.same_samples and not found.excuse):
            return own
        try:
            base_step, larger_step = map(require_trace, same_batch_pair(self.plan, base, larger))
        except NoEvidenceError as error:
            if isinstance(error, LostEvidenceError) or not found.same_samples:
                raise
            return own
        for step, trace in ((larger_step, own.larger), (base_step, own.base)):
            step.steps[0].clipped |= trace.steps[0].clipped  # one step alone may not show it
        return ShapePair.of(larger_step, base_step, *shapes, replace(rules, steps=1, same_samples=True))


def _title(shape: Shape) -> str:
    return counted(shape.gpus, "rank")


def _evidence_of(state: RunState, run: FinishedRun) -> AttemptEvidence:
    """A run that was resumed made its first updates in an earlier attempt."""
    first = state.attempts[-1].chain()[0]
    return run.evidence if first == run.judged.attempt else AttemptEvidence(first)


def _from_before_traces(run: FinishedRun, *pair: AttemptEvidence) -> CheckResult | None:
    """Return what an earlier Seatrial found by the gradients' norms, unless a run has been trained since."""
    earlier = run.evidence.findings.measurements.get(GradientsCheck.name)
    if earlier is None or earlier.result.status not in ("pass", "note"):
        return None
    return None if any(map(has_trace, pair)) else earlier.result


def _logged_factor(larger: Attempt, base: Attempt) -> float | None:
    columns = [step_columns(each) for each in (larger, base)]
    firsts = [(each["step"][0], each["grad_norm"][0]) for each in columns if each["grad_norm"]]
    if len(firsts) < 2:
        return None
    (step, norm), (base_step, base_norm) = firsts
    return norm / base_norm if norm and base_norm and step == base_step and (step or 0) <= 1 else None


def _ends_in_doubt(found: TraceComparison) -> bool:
    return bool(found.excuse or found.split_may_explain or not found.same_samples)


def _start_differently(found: TraceComparison) -> bool:
    return found.divergence is not None and found.divergence.stage == "weights"


def _were_seen_unreduced(trace: Trace) -> bool:
    """Tell whether whole copies of a tensor still had gradients of their own. Shards may start alike too."""
    return all(each.variants == 1 for each in trace.weights.values()) and any(
        each.variants > 1 and each.shape for each in trace.steps[0].gradients.values()
    )


def _why_not_comparable(pair: ShapePair) -> str | None:
    found = pair.comparison
    if not found.steps:
        return " ".join(found.gaps)
    if found.divergence and _start_differently(found):
        return f"They start from different weights, at {found.divergence.detail} Give both the same."
    if _were_seen_unreduced(pair.larger) or _were_seen_unreduced(pair.base):
        return "The gradients had not been reduced across ranks when they were seen."
    if not any(each.norm for each in pair.base.steps[found.steps - 1].gradients.values()):
        return "The first gradients are zero."
    if not found.same_samples:
        return f"Their first updates have other samples. {_ASK_FOR_SAME_BATCH}"
    if not (found.has_scale or found.divergence or pair.logged_factor):
        return "The trainer clips the gradients by code of its own before they can be seen, and logs no norm."
    return None


def _judged(pair: ShapePair) -> CheckResult:
    found, factor = pair.comparison, pair.logged_factor
    if found.excused and found.excuse:
        return noted(f"{found.excused.sentence} {EXCUSES[found.excuse]}")
    if found.divergence and found.split_may_explain:
        return noted(f"{found.divergence.sentence} {_SAMPLES_MAY_INTERACT}")
    if found.divergence:
        result = _mismatch(pair, found.divergence.sentence, found.factor)
        return result.model_copy(update={"report_fields": found.report_fields()})
    if factor and not math.isclose(factor, 1, rel_tol=_SAME_LOGGED_NORM):
        text = f"The first gradient norm that it logs is {times(factor)} that at {_title(pair.base_shape)}."
        return _mismatch(pair, text, factor)
    return passed(
        f"The gradients of {counted(found.steps, 'step')} agree with those at {_title(pair.base_shape)}, "
        f"within {found.largest:.2%}, which rounding can explain."
    )


def _mismatch(pair: ShapePair, text: str, factor: float | None) -> CheckResult:
    for known, question in pair.known_mistakes.items():
        if factor and math.isclose(factor, known, rel_tol=_NEAR_A_FACTOR):
            return failed("gradient_mismatch", f"{text} {question}")
    return failed("gradient_mismatch", text)
