"""Tells the first failure of a job from what it set off."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from seatrial.config.logs import Blame, Signature
from seatrial.diagnosis.collectives import Culprit
from seatrial.diagnosis.diagnosis import Failure
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failures import NEARBY
from seatrial.diagnosis.launchers import named_rank
from seatrial.diagnosis.recovery import FILE
from seatrial.logs.crash import exit_code, exit_report
from seatrial.logs.lines import Line

EXITS = {"exit", "other_exit", "cut_short"}
_SIGNALLED = {"signal", "terminated", "in_signal_handler"}
# A process that only says that it, or its peer, has gone. The reason may reach the log a moment later.
_SAYS_NOTHING = {*EXITS, *_SIGNALLED, "peer_gone", "store_gone", "worker_gone", "taken_down"}
_VAGUE = {*_SAYS_NOTHING, "killed", "bus_error"}
_SET_OFF = {"nccl_timeout", "rendezvous"}
AT_START_UP = {
    *("import_error", "missing_library", "compile_error", "config_error", "launch_failed", "rendezvous"),
    *("driver_mismatch", "no_gpu", "wandb_auth", "hf_auth", "hf_offline", "hf_rate_limit"),
}
"""Programs often report these at their start and do without. They also strike all ranks alike."""
_NO_CULPRIT = {*AT_START_UP, "gpu_binding", "cancelled", "nccl_network"}
_SAME_NODE = re.compile(r"peer (?:localhost|\[?(?:127\.\d+\.\d+\.\d+|::1)\b)")


class Reason(NamedTuple):
    cause: str
    detail: str
    evidence: Sequence[str] = ()
    rank: int | None = None
    """The first to report."""
    node: str | None = None
    blame: Blame | None = None
    remedy: str | None = None
    harmless: str | None = None
    """The id by which it could be waived."""
    culprit: Culprit | None = None
    place: str | None = None
    """The deepest frame in the user's code."""


def is_symptom(failure: Failure) -> bool:
    """Tell whether a lost node or a killed process elsewhere would look like this."""
    signature = failure.signature
    return signature.id in _VAGUE or signature.cause in _SET_OFF or signature.cause == "nccl_network"


def first_failure(failures: Sequence[Failure], found: Evidence, one_node: bool) -> Failure:
    failures = [each for each in failures if each.signature.id != "taken_down"] or failures
    first = failures[0]
    if first.signature.id not in _SAYS_NOTHING:
        # An exception that was caught yields to one that was not, unless it says more.
        weak = first.signature.cause in {"exception", *AT_START_UP}
        uncaught = (each for each in failures if each.died and each.python and not is_symptom(each))
        telling = (each for each in uncaught if weak or each.signature.cause != "exception")
        return first if first.died else next(telling, first)
    for failure in failures:
        if failure.signature.id not in _SAYS_NOTHING and failure.signature.cause not in _SET_OFF:
            return failure
    if first.signature.id == "peer_gone" and first.line.rank is not None:
        # The peer that the others lost is the rank that left without a word.
        for failure in failures:
            rank = found.launchers.rank_of(failure.line, one_node)
            if failure.signature.id in EXITS and rank is not None and rank not in found.reporters:
                return failure
    # A launcher's own traceback says less than its line with the exit code.
    coded = (each for each in failures if each.signature.id in {*EXITS, "terminated"} and not each.python)
    return next(coded, first) if first.signature.id == "exit" and exit_code(first.headline) is None else first


def last_words(found: Evidence, unexplained: bool) -> Failure | None:
    """Return the hint that best says why the job failed.

    Any will do for a job whose end is `unexplained`. Otherwise it must show a death, or have a known cause.
    """

    def will_do(hint: Failure) -> bool:
        if hint.died:
            return True
        if hint.signature.cause in AT_START_UP and (found.is_undated(hint.position) or not unexplained):
            return False
        doubtful = hint.routine or hint.signature.cause == "exception" or found.is_undated(hint.position)
        return unexplained or not doubtful

    hints = list(filter(will_do, found.hints))
    last = {hint.position // FILE: hint.position for hint in hints}
    return min(
        (hint for hint in hints if hint.died or last[hint.position // FILE] - hint.position <= NEARBY),
        key=lambda hint: (
            hint.signature.id in _SAYS_NOTHING,
            is_symptom(hint) and not hint.python,
            not hint.died,
            not hint.python,
            hint.signature.cause == "exception",
        ),
        default=None,
    )


def explain(failure: Failure, found: Evidence, one_node: bool) -> Reason:
    """Name the cause, taking it from other lines if they say more than the failure's own words."""
    # The rank that a launcher saw die says nothing about a failure that ended no rank.
    ended_a_rank = failure.died or (failure.python and not failure.minor)
    by_launcher = ended_a_rank and not (failure.in_launcher or failure.minor)
    rank = found.launchers.rank_of(failure.line, one_node) if by_launcher else named_rank(failure.line)
    if rank is None and one_node and (spawned := exit_report(failure.headline).get("rank")):
        rank = int(spawned)
    if hint := _hint_to(failure, found):
        own = named_rank(hint.line)
        rank = rank if own is None and failure.signature.id in EXITS else own
        failure = hint._replace(evidence=[*hint.evidence, *failure.evidence])

    signature, headline, evidence = failure.signature, failure.headline, failure.evidence
    clue = _clue_to(failure, found)
    if clue and clue[0].cause != signature.cause:
        signature, headline, evidence = clue[0], clue[1].text, [clue[1].whole, *evidence]
    elif clue and clue[1].whole not in evidence:
        signature, evidence = signature if signature.fatal else clue[0], [*evidence, clue[1].whole]
    node, harmless = found.launchers.node_of(failure.line, rank), signature.id if signature.harmless else None
    reason = Reason(
        signature.cause, headline, evidence, rank, node, signature.blame, signature.remedy, harmless
    )
    if signature.id == "peer_gone" or signature.cause == "nccl_timeout":
        return _with_absent_rank(reason, failure, found)
    alone = rank is not None and _failed_alone(failure, signature, rank, found)
    culprit = Culprit(rank, "it failed first, and alone") if rank is not None and alone else None
    return reason._replace(culprit=culprit, place=failure.place)


def _hint_to(failure: Failure, found: Evidence) -> Failure | None:
    own, clue = failure.signature, _clue_to(failure, found)
    if failure.minor or not is_symptom(failure) or (clue and clue[0].fatal):
        return None
    hint = last_words(found, unexplained=own.id in EXITS or own.id == "worker_gone")
    if hint is None or hint.position == failure.position:
        return None
    if own.id in EXITS:
        return hint if hint.signature.id != "exit" or not failure.line.text else None
    if is_symptom(hint) and hint.signature.id not in ("killed", "bus_error"):
        return None
    return hint if hint.died or own.id in _SAYS_NOTHING or own.cause == "nccl_timeout" else None


def _clue_to(failure: Failure, found: Evidence) -> tuple[Signature, Line] | None:
    own = failure.signature
    names = {"exit" if own.id in EXITS else own.id, own.cause}
    # A later line can explain a death, which Slurm reports late, but not an error that has words of its own.
    fitting = [
        (signature, clue.line)
        for signature, clue in found.clues.items()
        if names & set(signature.explains)
        and (own.id in _VAGUE or clue.position < failure.position)
        and not (own.id in EXITS and signature.cause in AT_START_UP and found.is_undated(clue.position))
    ]
    return min(fitting, key=lambda each: not each[0].fatal, default=None)


def _failed_alone(failure: Failure, signature: Signature, rank: int, found: Evidence) -> bool:
    if signature.cause in _NO_CULPRIT or failure.tangled or failure.minor:
        return False
    if failure.python and failure.signature.id not in _VAGUE:
        return len(found.writers[failure.signature.cause]) <= 1
    codes = found.launchers.codes
    return list(codes.values()).count(codes.get(rank, "")) <= 1


def _with_absent_rank(reason: Reason, failure: Failure, found: Evidence) -> Reason:
    """Add the rank that the others waited for. If it had simply exited, that is the cause."""
    said, launchers = found.collectives, found.launchers
    culprit, waiting = said.culprit(found.reporters, set(launchers.codes)), said.waiting(found.reporters)
    left = {
        rank: line
        for rank, (position, line) in said.left.items()
        if rank not in waiting
        and not found.recovery_at(position).outlived(position)
        and (position < failure.position or position // FILE != failure.position // FILE)
    }
    lost_peer = failure.signature.id == "peer_gone"
    # torchrun lists the ranks that failed and those that it ended, so one that it leaves out had succeeded.
    all_listed = (
        bool(launchers.codes) and waiting <= launchers.codes.keys() and said.processes <= launchers.summarised
    )
    if lost_peer and all_listed and culprit and culprit.rank not in launchers.codes:
        left.setdefault(culprit.rank, f"torchrun does not list rank {culprit.rank} among those that failed")
    exited = reason._replace(cause="rank_exited", blame=None, remedy=None)
    if len(left) == 1:
        ((rank, line),) = left.items()
        culprit, evidence = Culprit(rank, "it exited while the others went on"), [line, *reason.evidence]
        return exited._replace(evidence=evidence, rank=rank, node=None, blame="release", culprit=culprit)
    if left:
        alone = Culprit(min(waiting), "it went on after the others had exited") if len(waiting) == 1 else None
        return exited._replace(evidence=[*list(left.values())[:2], *reason.evidence], culprit=alone)
    if lost_peer and _SAME_NODE.search("\n".join(reason.evidence)):
        return exited._replace(culprit=culprit)
    return reason._replace(culprit=culprit)
