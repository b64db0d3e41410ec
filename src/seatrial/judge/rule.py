"""The acceptance rule, for all that one job must meet by itself."""

from collections.abc import Sequence

from seatrial.judge.ending import (
    LAST,
    bad_exit,
    ended_in_time,
    missing_evidence,
    only_node,
    outside_end,
)
from seatrial.judge.evidence import Evidence
from seatrial.judge.failures import Failure
from seatrial.judge.logs.lines import Line
from seatrial.judge.root_cause import Reason, explain, first_failure, is_symptom
from seatrial.judge.table import UNKNOWN
from seatrial.runs.ending import Exit

_KILLS_PEERS = {"node_failure", "host_oom"}
_SILENT_EXIT = UNKNOWN.model_copy(update={"id": "exit"})


def all_failures(found: Evidence) -> list[Failure]:
    """Those of job.err, after those of job.out that a signature calls fatal."""
    fatal = [failure._replace(position=-1) for failure in found.failures["out"] if failure.signature.fatal]
    return [*fatal, *found.failures["err"]]


def why_it_failed(found: Evidence, waive: Sequence[str]) -> Reason | None:
    """The first thing that went wrong, leaving aside the floor and the checkpoint."""
    if found.progress.nonfinite:
        step, line = found.progress.nonfinite
        return Reason("nonfinite_loss", f"first at iteration {step.step}", [line], step.rank)
    row, steps = found.ending.job, found.ending.steps
    one_node = only_node(row) is not None
    killed_at = LAST if found.killed_at is None else found.killed_at
    failures = [
        each for each in all_failures(found) if not (each.signature.harmless and each.signature.id in waive)
    ]
    effects = [each for each in failures if each.effect and each.position > killed_at]
    real = [each for each in failures if not each.minor and each not in effects]
    first = first_failure(real, found, one_node) if real else None

    outside = outside_end(found, row, steps)
    if found.problem and not (outside and outside[0] < found.problem[0]):
        position, seen = found.problem
        outside = position, Reason(seen.cause, seen.message, [seen.message], seen.rank, seen.node)
    if outside and (first is None or _overrides(*outside, first)):
        return _with_killed_rank(outside[1], failures, found, one_node)
    if first:
        return explain(first, found, one_node)
    if exited := bad_exit(found, row, steps):
        return _explain_exit(exited, found)
    left = [each for each in failures if not (each in effects and _is_excused(each, found, row))]
    for kind, notice in found.launchers.notices.items():
        if left and left[0] in effects and kind != "time_limit":
            return Reason(kind, notice.line, [notice.line, *left[0].evidence])
    if left:
        return explain(min(left, key=lambda each: each.signature.harmless), found, one_node)
    return missing_evidence(found, row) or _wrong_world_size(found)


def _overrides(position: int, outside: Reason, first: Failure) -> bool:
    if position < first.position or (first.signature.id == "signal" and outside.cause != "hang"):
        return not (outside.cause == first.signature.cause == "host_oom")
    # Peers notice a lost node or a killed rank minutes before Slurm does.
    return outside.cause in _KILLS_PEERS and is_symptom(first) and first.signature.cause != outside.cause


def _with_killed_rank(reason: Reason, failures: Sequence[Failure], found: Evidence, one_node: bool) -> Reason:
    for failure in failures:
        if reason.cause == failure.signature.cause == "host_oom":
            return explain(failure, found, one_node)
    return reason


def _is_excused(effect: Failure, found: Evidence, row: Exit | None) -> bool:
    if not ended_in_time(found, row):
        return False
    if found.stop and found.stop_position < effect.position:
        return True
    notice = found.launchers.notices.get("time_limit")
    allowed = bool(found.start) or effect.signature.id == "signal" or not effect.forbidden
    return allowed and notice is not None and notice.position < effect.position


def _explain_exit(reason: Reason, found: Evidence) -> Reason:
    """A program that is not Python, or that Hydra ends, can fail with a message and no traceback."""
    if reason.cause != "exception":
        return reason
    silent = Failure(
        LAST, _SILENT_EXIT, Line("", ""), reason.detail, list(reason.evidence or [reason.detail])
    )
    return explain(silent, found, one_node=False)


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
