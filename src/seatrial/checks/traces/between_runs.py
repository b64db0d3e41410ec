"""Where one run parts from another of the same experiment, as their rows of a report show it."""

from functools import lru_cache

from seatrial.checks.traces.comparison import EXCUSES, Rules, TraceComparison, compare_traces
from seatrial.checks.traces.trace import unpacked
from seatrial.runs.comparison import Comparison, Difference
from seatrial.runs.divergence import Divergence
from seatrial.runs.report import RunResult

TRACE = "trace"
BASELINE = "the baseline"


@lru_cache(maxsize=64)
def compare_packed(new: str | None, old: str | None, against: str) -> TraceComparison | None:
    """Return None unless both have a trace. Between releases, a change of precision is a difference."""
    if (ours := unpacked(new)) and (theirs := unpacked(old)):
        return compare_traces(ours, theirs, against, Rules(same_precision=True))
    return None


def compare_runs(new: RunResult, old: RunResult, against: str = BASELINE) -> TraceComparison:
    """Leave out a divergence that comes no earlier than where one of the two parts from its own repeat."""
    found = compare_packed(new.trace, old.trace, against)
    if found is None:
        gap = f"Only curves were compared, since {against} has no trace of its first updates."
        return TraceComparison(gaps=[gap] if new.trace and old.probed_tensors else [])
    if found.excused and found.excuse:
        return TraceComparison(gaps=[f"{found.excused.sentence} {EXCUSES[found.excuse]}"])
    for side in (new, old):
        noise = side.repeatability and side.repeatability.divergence
        if found.divergence and noise and noise.moment <= found.divergence.moment:
            gap = f"The traces say nothing, since the trainer parts from its own repeat at {noise.detail}"
            return TraceComparison(gaps=[gap])
    return found


def as_difference(divergence: Divergence) -> Difference:
    return Difference(
        quantity=TRACE,
        step=divergence.step,
        value=1,
        baseline_value=0,
        tolerance=0,
        beyond=True,
        text=divergence.sentence,
    )


def with_traces(curves: Comparison, new: RunResult, old: RunResult) -> Comparison:
    """Add the comparison of the traces to that of the curves. A divergence comes first."""
    found = compare_runs(new, old)
    first = [as_difference(found.divergence)] if found.divergence else []
    changes = {
        "state": "beyond" if first else curves.state,
        "summary": " ".join([*(each.text for each in first), curves.summary, *found.gaps]),
        "differences": first + curves.differences,
        "gaps": curves.gaps + found.gaps,
    }
    return curves.model_copy(update=changes)
