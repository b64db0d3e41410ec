"""Tells the first failure of a job from what it set off, and names its cause."""

from collections.abc import Sequence
from itertools import groupby

from seatrial.diagnosis.culprit import failed_alone, with_absent_rank
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import PROBE_CRASH, Failure
from seatrial.diagnosis.finder import Clue
from seatrial.diagnosis.launchers import named_rank
from seatrial.diagnosis.position import NEARBY
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.table import has_trait
from seatrial.logs.crash import exit_report

_ABORTS_AT_ONCE = 16 * NEARBY
"""In bytes. All loader workers can abort together, each printing a native stack before its Python one."""
_ONE_LINE = 160
"""In bytes."""


def first_failure(failures: Sequence[Failure], found: Evidence) -> Failure | None:
    """Return the failure that set off the others. They are given in the order of their positions."""
    by_log = groupby(failures, key=lambda failure: failure.position.log)
    firsts = [_first_in_order(list(group), found) for _, group in by_log]
    # Lines in different logs have no order, so the failure that says most goes first.
    return _first_in_order(sorted(firsts, key=_vagueness), found) if firsts else None


def _vagueness(failure: Failure) -> tuple[bool, ...]:
    signature = failure.signature
    return (
        signature.cause == "cancelled",
        signature.role == "exit",
        failure.is_symptom and signature.role not in ("kill", "unusual_exit"),
        signature.role != "cause",
    )


def _first_in_order(failures: Sequence[Failure], found: Evidence) -> Failure:
    failures = [each for each in failures if each.signature.role != "teardown"] or failures
    first = failures[0]
    if not first.signature.gives_reason:
        # The reason may reach the log a moment after the word that a process has gone.
        return _failure_with_reason(failures) or _telling_exit(failures, found)
    if not first.died:
        return _uncaught_instead_of(first, failures)
    return _probe_crash_behind(first, failures) or first


def _failure_with_reason(failures: Sequence[Failure]) -> Failure | None:
    for failure in failures:
        if failure.signature.gives_reason and not has_trait(failure.signature.cause, "waits_for_peer"):
            return _probe_crash_behind(failure, failures) or failure
    return None


def _probe_crash_behind(abort: Failure, failures: Sequence[Failure]) -> Failure | None:
    """Return a crash of the probe of which `abort` is the beginning. C++ speaks before Python's dump."""
    if abort.form != "abort" or abort.is_symptom:
        return None
    for later in failures:
        is_its_dump = later.form == "abort" and abort.position.precedes(later.position)
        if later.signature is PROBE_CRASH and is_its_dump:
            if later.position.offset - abort.position.offset > _ABORTS_AT_ONCE:
                return None
            return later._replace(headline=abort.headline, evidence=[*abort.evidence, *later.evidence])
    return None


def _uncaught_instead_of(caught: Failure, failures: Sequence[Failure]) -> Failure:
    """An exception that may have been caught yields to one that was not, unless only it has a known cause."""
    cause = caught.signature.cause
    says_little = cause == "exception" or has_trait(cause, "at_start_up")
    for failure in failures:
        uncaught = failure.died and failure.is_traceback and not failure.is_symptom
        if uncaught and (says_little or failure.signature.cause != "exception"):
            return failure
    return caught


def _telling_exit(failures: Sequence[Failure], found: Evidence) -> Failure:
    """Among failures of which none gives a reason, return the one that best shows which process died."""
    first = failures[0]
    if first.signature.role == "lost_peer" and first.line.rank is not None:
        # The peer that the others lost is the rank that left without a word.
        for failure in failures:
            rank = found.launchers.rank_of(failure.line, found.on_one_node)
            if failure.signature.is_exit and rank is not None and rank not in found.reporters:
                return failure
    if first.signature.role == "exit" and exit_report(first.headline) is None:
        # A launcher's own traceback says less than its line with the exit code.
        for failure in failures:
            if not failure.is_traceback and (
                failure.signature.is_exit or failure.signature.role == "terminated"
            ):
                return failure
    return first


def last_error(found: Evidence, unexplained: bool) -> Failure | None:
    """Return the logged error that best says why the job failed, among those near the end of each log.

    If nothing else accounts for the job's end (`unexplained`), even a doubtful error is taken.
    """
    hints = [hint for hint in found.hints if _may_be_cause(hint, found, unexplained)]
    last_offsets = {hint.position.log: hint.position.offset for hint in hints}
    return min(
        (
            each
            for each in hints
            if each.died or last_offsets[each.position.log] - each.position.offset <= NEARBY
        ),
        key=lambda hint: (
            not hint.signature.gives_reason,
            hint.is_symptom and not hint.is_traceback,
            not hint.died,
            not hint.is_traceback,
            hint.signature.cause == "exception",
        ),
        default=None,
    )


def _may_be_cause(hint: Failure, found: Evidence, unexplained: bool) -> bool:
    if hint.died:
        return True
    may_be_old = found.steps_are_elsewhere(hint.position)
    if has_trait(hint.signature.cause, "at_start_up"):
        return unexplained and not may_be_old
    return unexplained or not (may_be_old or hint.routine or hint.signature.cause == "exception")


def reason_for(failure: Failure, found: Evidence) -> Reason:
    """Name a failure's cause, taking it from other lines if they say more than its own words."""
    rank = _rank_of(failure, found)
    if hint := _error_behind(failure, found):
        hinted_rank = named_rank(hint.line)
        if hinted_rank is not None or not failure.signature.is_exit:
            rank = hinted_rank
        failure = hint._replace(evidence=[*hint.evidence, *failure.evidence])
    named = _with_clue(failure, found)
    signature = named.signature
    reason = Reason(
        signature.cause,
        named.headline,
        named.evidence,
        rank,
        found.launchers.node_of(failure.line, rank),
        signature.blame,
        signature.remedy,
        waiver=signature.id if signature.harmless else None,
    )
    if signature.role == "lost_peer" or signature.cause == "nccl_timeout":
        return with_absent_rank(reason, failure, found)
    return reason._replace(culprit=failed_alone(reason, failure, found), place=failure.place)


def _rank_of(failure: Failure, found: Evidence) -> int | None:
    # The rank that a launcher saw die says nothing about a failure that ended no rank.
    ended_a_rank = (failure.died or failure.is_traceback) and not failure.survived
    if ended_a_rank and failure.writer != "launcher":
        rank = found.launchers.rank_of(failure.line, found.on_one_node)
    else:
        rank = named_rank(failure.line)
    if rank is None and found.on_one_node and (report := exit_report(failure.headline)):
        return report.rank
    return rank


def _error_behind(symptom: Failure, found: Evidence) -> Failure | None:
    """Return a logged error that says more than a symptom does."""
    own, clue = symptom.signature, _clue_to(symptom, found)
    if own.cause == "cancelled" and (stuck_after := _traceback_just_before(symptom, found)):
        return stuck_after
    if symptom.survived or not symptom.is_symptom or (clue and clue.signature.fatal):
        return None
    hint = last_error(found, unexplained=own.is_exit or own.role == "lost_worker")
    if hint is None or hint.position == symptom.position:
        return None
    if own.is_exit:
        # A line about an exit says no more than another, but more than an exit code with no line.
        return hint if hint.signature.role != "exit" or not symptom.line.text else None
    if hint.is_symptom and hint.signature.role != "kill":
        return None
    return hint if hint.died or not own.gives_reason or own.cause == "nccl_timeout" else None


def _traceback_just_before(interrupt: Failure, found: Evidence) -> Failure | None:
    """Return a caught exception after which the job logged nothing until someone interrupted it."""
    for hint in found.hints:
        if hint.is_traceback and hint.place and not (hint.routine or hint.is_symptom):
            gap = interrupt.position.offset - hint.end_offset
            if hint.position.precedes(interrupt.position) and gap <= _ONE_LINE:
                return hint
    return None


def _with_clue(failure: Failure, found: Evidence) -> Failure:
    """Return the failure under the signature of the line that explains it, if there is one."""
    clue, own = _clue_to(failure, found), failure.signature
    if clue is None:
        return failure
    if clue.signature.cause != own.cause:
        evidence = [clue.line.whole, *failure.evidence]
        return failure._replace(signature=clue.signature, headline=clue.line.text, evidence=evidence)
    if clue.line.whole in failure.evidence:
        return failure
    signature = own if own.fatal else clue.signature
    return failure._replace(signature=signature, evidence=[*failure.evidence, clue.line.whole])


def _clue_to(failure: Failure, found: Evidence) -> Clue | None:
    clues = [clue for clue in found.clues.values() if _explains(clue, failure, found)]
    return min(clues, key=lambda clue: not clue.signature.fatal, default=None)


def _explains(clue: Clue, failure: Failure, found: Evidence) -> bool:
    own = failure.signature
    if {own.id, own.cause, "exit" if own.is_exit else own.role}.isdisjoint(clue.signature.explains):
        return False
    if own.is_exit and has_trait(clue.signature.cause, "at_start_up"):
        return not found.steps_are_elsewhere(clue.position)
    # A later line can explain a death, which Slurm reports late, but not an error that has words of its own.
    return own.only_shows_death or clue.position < failure.position
