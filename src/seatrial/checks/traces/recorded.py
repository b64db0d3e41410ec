"""The traces of stored attempts, as checks and reports ask for them."""

from functools import lru_cache

from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.traces.reading import read_trace
from seatrial.checks.traces.trace import Trace
from seatrial.runs.attempt import Attempt


class NoTraceError(NoEvidenceError):
    """The probe followed the training, and left no trace of it."""


def require_trace(evidence: AttemptEvidence) -> Trace:
    """Return the trace of the first updates of a run or a further start, or raise NoEvidenceError."""
    name, ranks = evidence.attempt.spec.run.name, evidence.require_ranks()
    if trace := _first_updates(evidence.attempt):
        return trace
    evidence.require_listener("trace")
    if not any(rank.updates for rank in ranks):
        raise NoEvidenceError(f"No optimizer step of torch's was seen in {name}.")
    raise NoTraceError(f"{name} was trained before Seatrial recorded traces. {evidence.how_to_measure}")


def has_trace(evidence: AttemptEvidence) -> bool:
    return _first_updates(evidence.attempt) is not None


@lru_cache(maxsize=8)
def _first_updates(attempt: Attempt) -> Trace | None:
    return read_trace(attempt.probe)


@lru_cache(maxsize=256)
def packed_trace(attempt: Attempt) -> str | None:
    """Return, for the report, the trace of the first updates of a training that has ended."""
    # A resumed or restarted trainer's updates are counted from its new start.
    first = attempt.chain()[0]
    trace = None if first.record().restarts else _first_updates(first)
    return trace.packed() if trace else None
