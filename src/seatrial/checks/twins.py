"""The `twins` check: overrides that must not change the training do not, and those that must, do.

A twin is compared with the run's own first updates. Where the two differ, the job makes the run's first
steps again without dropout. That shows whether the trainer repeats at all, and if the twin drew other random
numbers, it is what the twin is compared with once its own dropout is off too.
"""

from dataclasses import dataclass
from typing import NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.evidence import AttemptEvidence, LostEvidenceError, NoEvidenceError
from seatrial.checks.further_starts import RecordedStart, judge_start, recorded_start
from seatrial.checks.outcomes import failed, not_applicable, not_measured, noted, passed
from seatrial.checks.traces.batches import Batches
from seatrial.checks.traces.comparison import EXCUSES, TraceComparison, compare_traces
from seatrial.checks.traces.reading import read_trace
from seatrial.checks.traces.recorded import require_trace
from seatrial.checks.traces.trace import Trace
from seatrial.files import value_digest
from seatrial.plan.twins import RUN_WITHOUT_DROPOUT, TWIN_UPDATES, PlannedTwin, named_twins, twins_of
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs.attempt import Attempt
from seatrial.runs.divergence import Divergence
from seatrial.runs.verdict import CheckResult, Judgement

_CAUSE = "twin_mismatch"
_RUN = "the run"
_WORST_FIRST = ("fail", "not_measured", "note", "pass")
_NO_FAULT_OF_THE_CODE = ("cuda_oom", "import_error")
"""A twin may well need more memory than the run, or a package that the environment lacks."""


@dataclass(frozen=True)
class TwinFacts:
    """One twin. If it has no `comparison`, one of the other fields says why."""

    twin: PlannedTwin
    comparison: TraceComparison | None = None
    without_dropout: bool = False
    """Whether the comparison is of two starts that had their dropout turned off."""
    has_an_effect: bool = False
    """Whether its overrides are seen to change how it computes, whatever the result."""
    same_samples: bool = False
    """Whether its first update is shown to have the run's samples."""
    failure: Judgement | None = None
    missing: str = ""


class _TwinFailedError(Exception):
    def __init__(self, judgement: Judgement) -> None:
        super().__init__(judgement.summary)
        self.judgement = judgement


class _Reference(NamedTuple):
    evidence: AttemptEvidence
    trace: Trace


class TwinsCheck(Check[list[TwinFacts]]):
    name = "twins"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        planned = run.state.run
        if twins_of(self.plan, planned):
            return None
        if named_twins(self.plan, planned.experiment):
            return "No twin is asked for at this shape."
        return "Neither the recipe nor the config names a twin for this experiment."

    def depends_on(self, run: FinishedRun) -> list[str]:
        return [value_digest(vars(twin)) for twin in twins_of(self.plan, run.state.run)]

    def gather(self, run: FinishedRun) -> list[TwinFacts]:
        twins = twins_of(self.plan, run.state.run)
        if not twins:
            return []
        first = run.judged.attempt.chain()[0]
        own = require_trace(run.evidence if first == run.judged.attempt else AttemptEvidence(first))
        reference = _Reference(run.evidence, own)
        facts = [_gather(twin, reference) for twin in twins]
        # As an error, this leaves an earlier failure standing.
        if not any(each.comparison or each.failure for each in facts) and any(each.missing for each in facts):
            raise NoEvidenceError(" ".join(each.missing for each in facts if each.missing))
        return facts

    def coverage(self, facts: list[TwinFacts]) -> Coverage | None:
        compared = [each.comparison for each in facts if each.comparison and not each.twin.must_differ]
        found = [comparison.coverage for comparison in compared if comparison.coverage]
        return min(found, key=lambda coverage: coverage.share, default=None)

    def decide(self, facts: list[TwinFacts]) -> CheckResult:
        if not facts:
            return not_applicable("It has no twin.")
        results = sorted(map(_judge, facts), key=lambda result: _WORST_FIRST.index(result.status))
        if results[0].status == "fail":
            results = [result for result in results if result.status == "fail"]
        return results[0].model_copy(update={"detail": " ".join(result.detail for result in results)})


def is_called_for(wanted: WantedStart, attempt: Attempt) -> bool:
    """Tell the job whether to make a start that is only of use where a twin differs from the run."""
    own = read_trace(attempt.chain()[0].probe)
    twins = [read_trace(Attempt(attempt.folder / name).probe) for name in wanted.if_one_differs]
    comparisons = [compare_traces(twin, own, _RUN) for twin in twins if twin and own]
    drew_otherwise = any(each.excuse == "random" for each in comparisons)
    if wanted.name == RUN_WITHOUT_DROPOUT.name:
        return drew_otherwise or any(each.divergence for each in comparisons)
    return drew_otherwise


def _trace_of_twin(start: RecordedStart, reference: _Reference) -> Trace:
    """What happens after the compared updates does not count: it races with our own stop."""
    if start.record.ending in ("crashed", "hung"):
        trace = read_trace(start.attempt.probe)
        if trace is None or len(trace.steps) < min(TWIN_UPDATES, len(reference.trace.steps)):
            failure = judge_start(start.attempt)
            if failure.cause in (None, "no_evidence"):
                raise LostEvidenceError(f"The logs in {start.attempt.folder} no longer show how it failed.")
            raise _TwinFailedError(failure)
    return require_trace(start.evidence)


def _gather(twin: PlannedTwin, reference: _Reference) -> TwinFacts:
    if not twin.changes_a_setting:
        return TwinFacts(twin)
    try:
        return _compare(twin, reference)
    except _TwinFailedError as error:
        return TwinFacts(twin, failure=error.judgement)
    except LostEvidenceError:
        raise
    except NoEvidenceError as error:
        return TwinFacts(twin, missing=str(error))


def _compare(twin: PlannedTwin, reference: _Reference) -> TwinFacts:
    start = recorded_start(reference.evidence, twin.start)
    trace, own = _trace_of_twin(start, reference), reference.trace
    comparison = compare_traces(trace, own, _RUN)
    has_other_shape = start.attempt.spec.run.shape != reference.evidence.attempt.spec.run.shape
    has_an_effect = has_other_shape or _way_of_computing(trace) != _way_of_computing(own)
    difference = comparison.divergence or (comparison.excused if comparison.excuse == "random" else None)
    if twin.must_differ:
        return TwinFacts(twin, comparison, same_samples=Batches(trace.steps[0], own.steps[0]).are_same)
    if difference is None:
        return TwinFacts(twin, comparison, has_an_effect=has_an_effect)
    repeated = require_trace(recorded_start(reference.evidence, RUN_WITHOUT_DROPOUT).evidence)
    _require_repeatable(own, repeated, difference, twin)
    if comparison.divergence:
        return TwinFacts(twin, comparison)
    trace = require_trace(recorded_start(reference.evidence, twin.start_without_dropout).evidence)
    return TwinFacts(twin, compare_traces(trace, repeated, _RUN), without_dropout=True, has_an_effect=True)


def _way_of_computing(trace: Trace) -> tuple[object, ...]:
    first = trace.steps[0]
    return first.passes, first.precision, first.compiled, set(first.calls)


def _require_repeatable(own: Trace, repeated: Trace, difference: Divergence, twin: PlannedTwin) -> None:
    """Raise NoEvidenceError if the run parts as early from itself, when it is started again."""
    by_itself = compare_traces(repeated, own, _RUN).divergence
    if by_itself is None or by_itself.moment > difference.moment:
        return
    may_have_dropout = any(
        step.draws_before or step.draws_after or any(call.draws for call in step.calls.values())
        for step in own.steps
    )
    if by_itself.stage in ("weights", "data") or not may_have_dropout:
        raise NoEvidenceError(
            f"`{twin.name}` cannot be compared, since the trainer does not repeat. Started again as it was, "
            f"it parts from the run at {by_itself.detail} Fix its seeds."
        )


def _judge(facts: TwinFacts) -> CheckResult:
    twin, comparison = facts.twin, facts.comparison
    title = f"`{twin.name}` ({' '.join(twin.overrides)})"
    if facts.failure:
        return _judge_failure(title, twin, facts.failure)
    if facts.missing:
        return not_measured(facts.missing)
    if comparison is None:
        return noted(f"{title} was not started, since the run has these very settings.")
    if not comparison.steps:
        return not_measured(" ".join([f"{title} could not be compared.", *comparison.gaps]))
    judge = _judge_different if twin.must_differ else _judge_same
    return judge(title, comparison, facts)


def _judge_failure(title: str, twin: PlannedTwin, failure: Judgement) -> CheckResult:
    detail = f"{title} did not train, as {twin.start.name}/job.err shows. {failure.summary}"
    if failure.blame in (None, "release") and failure.cause not in _NO_FAULT_OF_THE_CODE:
        return failed(_CAUSE, detail)
    return not_measured(f"{detail} `twins: {{{twin.name}: off}}` in the config drops a recipe's twin.")


def _judge_different(title: str, comparison: TraceComparison, facts: TwinFacts) -> CheckResult:
    if difference := comparison.difference:
        detail = f"{title} differs as it must, from the {difference.stage} of step {difference.step} on."
        is_other_seed = difference.stage == "weights" or comparison.excuse == "random"
        if is_other_seed and facts.same_samples:
            return noted(f"{detail} But it reads the same first samples. Should the seed reach the data too?")
        return passed(detail)
    if not comparison.identical and not comparison.largest:
        return passed(f"{title} differs as it must, if only slightly, in its updates.")
    how = "to the bit" if comparison.identical else "up to rounding"
    return failed(_CAUSE, f"{title} must change the training, but {_steps(comparison)} the run's, {how}.")


def _judge_same(title: str, comparison: TraceComparison, facts: TwinFacts) -> CheckResult:
    if facts.without_dropout:
        title += ", with dropout off in both,"
    if comparison.excused and comparison.excuse:
        return noted(
            f"{title} parts from the run at {comparison.excused.detail} {EXCUSES[comparison.excuse]}"
        )
    if divergence := comparison.divergence:
        detail = f"{title} parts from the run at {divergence.detail}"
        if comparison.split_may_explain:
            return noted(f"{detail} Samples that act on each other are grouped otherwise, which can do that.")
        return failed(_CAUSE, detail).model_copy(update={"report_fields": comparison.report_fields()})
    if comparison.identical and not facts.has_an_effect:
        return noted(
            f"{title} changes nothing that can be seen: {_steps(comparison)} the run's, to the bit. "
            "That is right for recomputation. Otherwise, see whether the trainer uses the setting."
        )
    agrees = (
        f"{title} agrees: {_steps(comparison)} the run's, with gradients within {comparison.largest:.2%}."
    )
    return passed(" ".join([agrees, *comparison.gaps]))


def _steps(comparison: TraceComparison) -> str:
    return "its first step is" if comparison.steps == 1 else f"its first {comparison.steps} steps are"
