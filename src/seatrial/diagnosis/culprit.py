"""Which rank is at fault for a failure."""

import re

from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.reason import Culprit, Reason
from seatrial.diagnosis.table import has_trait

_PEER_ON_SAME_NODE = re.compile(r"peer (?:localhost|\[?(?:127\.\d+\.\d+\.\d+|::1)\b)")


def failed_alone(reason: Reason, failure: Failure, found: Evidence) -> Culprit | None:
    """Return the rank that reported a failure, if no other failed in the same way."""
    if reason.rank is None or failure.writer == "several" or failure.survived:
        return None
    if has_trait(reason.cause, "no_culprit") or has_trait(reason.cause, "at_start_up"):
        return None
    if failure.is_traceback and not failure.signature.only_shows_death:
        alike = len(found.writers[failure.signature.cause])
    else:
        codes = found.launchers.exit_codes
        alike = list(codes.values()).count(codes.get(reason.rank, ""))
    return Culprit(reason.rank, "it failed first, and alone") if alike <= 1 else None


def with_absent_rank(reason: Reason, failure: Failure, found: Evidence) -> Reason:
    """Add the rank that the others waited for. If it had simply exited, that is the cause."""
    waiting = found.collectives.waiting(found.reporters)
    culprit = found.collectives.culprit(found.reporters, set(found.launchers.exit_codes))
    lost_peer = failure.signature.role == "lost_peer"
    exited = _exited_before(failure, waiting, found)
    if lost_peer and culprit and _succeeded(culprit.rank, waiting, found):
        exited.setdefault(culprit.rank, f"torchrun does not list rank {culprit.rank} among those that failed")

    early_exit = reason._replace(cause="rank_exited", blame=None, remedy=None)
    if len(exited) == 1:
        ((rank, line),) = exited.items()
        culprit, evidence = Culprit(rank, "it exited while the others went on"), [line, *reason.evidence]
        return early_exit._replace(evidence=evidence, rank=rank, node=None, blame="release", culprit=culprit)
    if exited:
        alone = Culprit(min(waiting), "it went on after the others had exited") if len(waiting) == 1 else None
        return early_exit._replace(evidence=[*list(exited.values())[:2], *reason.evidence], culprit=alone)
    if lost_peer and _PEER_ON_SAME_NODE.search("\n".join(reason.evidence)):
        return early_exit._replace(culprit=culprit)
    return reason._replace(culprit=culprit)


def _exited_before(failure: Failure, waiting: set[int], found: Evidence) -> dict[int, str]:
    """Return the ranks that exited normally while the others waited, each with the line that shows it."""
    return {
        rank: line
        for rank, (position, line) in found.collectives.exited.items()
        if rank not in waiting
        and not found.recovery_at(position).got_further(position)
        and (position.log != failure.position.log or position < failure.position)
    }


def _succeeded(rank: int, waiting: set[int], found: Evidence) -> bool:
    """torchrun lists the ranks that failed and those that it ended, so one that it leaves out succeeded."""
    listed = found.launchers.exit_codes.keys()
    list_is_whole = waiting <= listed and found.collectives.ended_pids <= found.launchers.listed_pids
    return bool(listed) and list_is_whole and rank not in listed
