"""The diagnosis that `judge`, `explain` and the report share: what went wrong with a job first."""

from seatrial.diagnosis.divergence import StepLine
from seatrial.diagnosis.ending import OutsideEnd, bad_exit, outside_end, recorded_exit_code
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.position import AFTER_LOGS
from seatrial.diagnosis.reason import Culprit, Reason
from seatrial.diagnosis.root_cause import first_failure, last_error, reason_for
from seatrial.diagnosis.table import UNKNOWN, classify, exit_words, has_trait, signatures
from seatrial.logs.lines import Line

_SILENT_EXIT = UNKNOWN.model_copy(update={"role": "exit"})


def diagnose(found: Evidence) -> Reason | None:
    """Return a divergence, or else the earlier of a failure and an end from outside, or else a bad exit."""
    if proof := found.progress.steps.divergence.at_end(found.for_verdict, found.stopped_as_planned):
        return _diverged(proof)
    serious = [each for each in found.failures if not (each.survived or found.is_effect_of_kill(each))]
    first, outside = first_failure(serious, found), outside_end(found)
    if outside and (first is None or _comes_first(outside, first)):
        return _behind_outside_end(outside.reason, found)
    if first:
        return reason_for(first, found)
    exited = bad_exit(found)
    return _behind_bad_exit(exited, found) if exited and exited.cause == "exception" else exited


def _diverged(proof: list[StepLine]) -> Reason:
    step, lines = proof[0].step, list(dict.fromkeys(seen.line for seen in proof))
    rank = next((seen.step.rank for seen in proof if seen.step.rank is not None), None)
    culprit = None if rank is None else Culprit(rank, "it reported the value")
    return Reason("nonfinite_loss", f"first at iteration {step.step}", lines, rank, culprit=culprit)


def _comes_first(outside: OutsideEnd, first: Failure) -> bool:
    """Tell whether what ended the job from outside is the cause, and not the first failure in the logs."""
    cause, own_cause = outside.reason.cause, first.signature.cause
    if cause == own_cause == "host_oom":
        return False  # the failure also says which rank was killed
    if _seems_earlier(outside, first) or (own_cause == "cancelled" and cause != "hang"):
        return True
    return has_trait(cause, "kills_ranks") and first.is_symptom and own_cause != cause


def _seems_earlier(outside: OutsideEnd, first: Failure) -> bool:
    cancelled = outside.reason.cause == "cancelled"
    if outside.position == AFTER_LOGS:
        return False
    if outside.position.log != first.position.log:
        return first.follows_sigterm and first.signature.role != "exit" and not cancelled
    # A launcher cancels the other ranks when one fails, and that can reach the log before the failure does.
    if cancelled and not outside.on_record and first.is_traceback and first.signature.is_specific:
        return False
    return outside.position < first.position


def _behind_outside_end(reason: Reason, found: Evidence) -> Reason:
    """Add the rank that was killed, or name the failure after which the job only waited for its end."""
    for failure in found.failures:
        if reason.cause == failure.signature.cause == "host_oom":
            return reason_for(failure, found)
    hint = last_error(found, unexplained=False) if has_trait(reason.cause, "ends_a_wait") else None
    if hint is None or hint.follows_sigterm or hint.signature.cause == "cancelled":
        return reason
    if found.follows_kill(hint.position):
        return reason
    named = reason_for(hint, found)
    return named._replace(evidence=[*named.evidence, *reason.evidence])


def _behind_bad_exit(reason: Reason, found: Evidence) -> Reason:
    """Name the cause of a bad exit code by the last error that was logged, or else by the signal."""
    signature = classify(signatures(found.progress.format), [exit_words(recorded_exit_code(found))], "")
    # Any other signal blames the set-up. It may be our own, and for a verdict an exit code alone is no proof.
    if (found.for_verdict or found.stop) and signature.cause != "native_crash":
        signature = _SILENT_EXIT
    evidence = list(reason.evidence or [reason.detail])
    silent = Failure(AFTER_LOGS, signature, "launcher_exit", "died", Line("", ""), reason.detail, evidence)
    return reason_for(silent, found)
