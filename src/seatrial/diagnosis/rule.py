"""The acceptance rule, for all that one job must meet by itself."""

from collections.abc import Collection, Sequence

from seatrial.diagnosis.collectives import Culprit
from seatrial.diagnosis.diagnosis import Failure
from seatrial.diagnosis.ending import (
    LAST,
    bad_exit,
    ended_in_time,
    missing_evidence,
    only_node,
    outside_end,
)
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.recovery import FILE
from seatrial.diagnosis.root_cause import Reason, explain, first_failure, is_symptom, last_words
from seatrial.diagnosis.table import UNKNOWN, classify, exit_words, signatures
from seatrial.logs.crash import as_signal
from seatrial.logs.format_reader import Step
from seatrial.logs.lines import Line
from seatrial.runs.ending import Exit

_KILLS_PEERS = {"node_failure", "host_oom"}
_AFTER_A_WAIT = {"hang", "cancelled", "time_limit"}
_SILENT_EXIT = UNKNOWN.model_copy(update={"id": "exit"})


def why_it_failed(found: Evidence, waive: Sequence[str]) -> Reason | None:
    """Return the first thing that went wrong, leaving aside the floor and the checkpoint."""
    if nonfinite := found.progress.track.nonfinite:
        return not_finite(*nonfinite)
    row, steps = found.ending.job, found.ending.steps
    one_node = only_node(row) is not None
    killed_at = LAST if found.killed_at is None else found.killed_at
    failures = [
        each for each in found.failures if not (each.signature.harmless and each.signature.id in waive)
    ]
    effects = [each for each in failures if each.effect and each.position > killed_at]
    real = [each for each in failures if not each.minor and each not in effects]
    first = first_failure(real, found, one_node) if real else None

    outside = with_problem(outside_end(found, row, steps), found)
    if outside and (first is None or overrides(*outside, first)):
        return explain_outside_end(outside[1], failures, found, one_node)
    if first:
        return explain(first, found, one_node)
    if exited := bad_exit(found, row, steps):
        return explain_exit(exited, found)
    left = [each for each in failures if not (each in effects and _is_excused(each, found, row))]
    for kind, notice in found.launchers.notices.items():
        if left and left[0] in effects and kind != "time_limit":
            return Reason(kind, notice.line, [notice.line, *left[0].evidence])
    if left:
        return explain(min(left, key=lambda each: each.signature.harmless), found, one_node)
    return missing_evidence(found, row) or _wrong_world_size(found)


def not_finite(step: Step, line: str) -> Reason:
    culprit = None if step.rank is None else Culprit(step.rank, "it reported the value")
    return Reason("nonfinite_loss", f"first at iteration {step.step}", [line], step.rank, culprit=culprit)


def with_problem(outside: tuple[int, Reason] | None, found: Evidence) -> tuple[int, Reason] | None:
    """Return what ended the job from outside, or a problem that the supervisor saw before that."""
    if not found.problem or (outside and outside[0] < found.problem[0]):
        return outside
    position, seen = found.problem
    return position, Reason(seen.cause, seen.message, [seen.message], seen.rank, seen.node)


def overrides(position: int, outside: Reason, first: Failure) -> bool:
    """Tell whether what ended the job from outside is the cause, and not the first failure in the logs."""
    if position < first.position or (first.signature.cause == "cancelled" and outside.cause != "hang"):
        return not (outside.cause == first.signature.cause == "host_oom")
    # Peers notice a lost node or a killed rank minutes before Slurm does.
    return outside.cause in _KILLS_PEERS and is_symptom(first) and first.signature.cause != outside.cause


def explain_outside_end(
    reason: Reason, failures: Sequence[Failure], found: Evidence, one_node: bool
) -> Reason:
    """Add the rank that was killed, or name the failure after which the job only waited for its end."""
    for failure in failures:
        if reason.cause == failure.signature.cause == "host_oom":
            return explain(failure, found, one_node)
    hint = last_words(found, unexplained=False) if reason.cause in _AFTER_A_WAIT else None
    if hint and not hint.effect and hint.signature.cause != "cancelled" and not _follows_kill(hint, found):
        named = explain(hint, found, one_node)
        return named._replace(evidence=[*named.evidence, *reason.evidence])
    return reason


def _follows_kill(hint: Failure, found: Evidence) -> bool:
    killed_at = found.killed_at
    return killed_at is not None and killed_at // FILE == hint.position // FILE and killed_at < hint.position


def _is_excused(effect: Failure, found: Evidence, row: Exit | None) -> bool:
    if not ended_in_time(found, row):
        return False
    if found.stop and found.stop_position < effect.position:
        return True
    notice = found.launchers.notices.get("time_limit")
    allowed = bool(found.start) or effect.signature.id == "signal" or not effect.forbidden
    return allowed and notice is not None and notice.position < effect.position


def explain_exit(reason: Reason, found: Evidence, by_signal: Collection[str] = ("native_crash",)) -> Reason:
    """Name the cause of a bad exit code by the program's last words, or else by a signal's cause."""
    if reason.cause != "exception":
        return reason
    signature = classify(signatures(found.progress.format), [exit_words(_recorded_code(found))], "")
    evidence = list(reason.evidence or [reason.detail])
    silent = Failure(
        LAST,
        signature if signature.cause in by_signal else _SILENT_EXIT,
        Line("", ""),
        reason.detail,
        evidence,
    )
    return explain(silent, found, one_node=False)


def _recorded_code(found: Evidence) -> int:
    """Return the trainer's exit code as the supervisor or else the scheduler recorded it."""
    if found.end and found.end.exit_code:
        return as_signal(found.end.exit_code)
    for row in filter(None, [*found.ending.steps, found.ending.job]):
        status, _, signal = row.exit_code.partition(":")
        if row.kind == "failed" and status.isdecimal() and signal.isdecimal():
            return -int(signal) or as_signal(int(status))
    return 1


def _wrong_world_size(found: Evidence) -> Reason | None:
    if not (found.start and found.progress.format.rank):
        return None
    world, ranks = found.start.world, found.progress.ranks
    for rank, (size, node) in sorted(ranks.items()):
        if size != world:
            detail = f"rank {rank} reported a world of {size}, not {world}"
            return Reason("wrong_world_size", detail, [detail], rank, node)
    if absent := [rank for rank in range(world) if rank not in ranks]:
        detail = f"only {world - len(absent)} of {world} ranks reported; the first absent is rank {absent[0]}"
        return Reason("wrong_world_size", detail, [detail], absent[0])
    return None
