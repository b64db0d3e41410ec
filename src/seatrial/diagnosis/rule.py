"""The acceptance rule, for all that one job must meet by itself. A chain shares floor and checkpoint."""

from collections.abc import Sequence

from seatrial.diagnosis.engine import diagnose
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.root_cause import reason_for
from seatrial.diagnosis.table import is_waived


def why_it_failed(found: Evidence, waive: Sequence[str]) -> Reason | None:
    return diagnose(found) or _unexcused(found, waive) or _missing_evidence(found) or _wrong_world_size(found)


def _unexcused(found: Evidence, waive: Sequence[str]) -> Reason | None:
    """Return a failure that did not end the job, but breaks the rule by being in job.err."""
    left = [
        each for each in found.failures if not (is_waived(each.signature, waive) or _is_excused(each, found))
    ]
    if not left:
        return None
    if found.is_effect_of_kill(left[0]):
        for kind, notice in found.launchers.notices.items():
            if kind != "time_limit":
                return Reason(kind, notice.line, [notice.line, *left[0].evidence])
    return reason_for(min(left, key=lambda failure: failure.signature.harmless), found)


def _is_excused(failure: Failure, found: Evidence) -> bool:
    """Tell whether a failure is an effect of our own stop, or of the time limit."""
    if not (failure.follows_sigterm and found.stopped_healthy):
        return False
    if found.stop_position.precedes(failure.position):
        return True
    notice = found.launchers.notices.get("time_limit")
    if notice is None or not notice.position.precedes(failure.position):
        return False
    # Without a supervisor to vouch for the job, the only traceback allowed is the launcher's own.
    return bool(found.start) or failure.signature.role == "signal" or not failure.has_forbidden_word


def _missing_evidence(found: Evidence) -> Reason | None:
    gaps = list(found.gaps)
    if found.row and found.row.kind == "unfinished":
        gaps.append(f"the job is still {found.row.state}")
    if found.start and not found.end and not found.reached_time_limit:
        gaps.append("the supervisor did not record the trainer's end")
    return Reason("no_evidence", "; ".join(gaps), gaps) if gaps else None


def _wrong_world_size(found: Evidence) -> Reason | None:
    if not (found.start and found.progress.format.rank):
        return None
    world, ranks = found.start.world, found.progress.ranks
    for rank, report in sorted(ranks.items()):
        if report.world != world:
            detail = f"rank {rank} reported a world of {report.world}, not {world}"
            return Reason("wrong_world_size", detail, [detail], rank, report.node)
    if absent := [rank for rank in range(world) if rank not in ranks]:
        detail = f"only {world - len(absent)} of {world} ranks reported; the first absent is rank {absent[0]}"
        return Reason("wrong_world_size", detail, [detail], absent[0])
    return None
