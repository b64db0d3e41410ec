"""What a job's ending and the supervisor's markers mean for its verdict."""

import re
from collections.abc import Sequence

from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.root_cause import Reason
from seatrial.diagnosis.silence import is_hang, silent_seconds
from seatrial.runs.ending import Exit

_BY_KIND = {
    "cancelled": "cancelled",
    "preempted": "preempted",
    "node_failure": "node_failure",
    "out_of_memory": "host_oom",
}
_BY_STOP = {"nonfinite": "nonfinite_loss", "hang": "hang", "gate": "data_bound", "interrupted": "cancelled"}
_AFTER_SIGTERM = {0, 1, 137, 143, -9, -15}
_ROW_AFTER_SIGTERM = {"0:0", "1:0", "137:0", "143:0", "0:9", "0:15", "9:0", "15:0"}
LAST = 1 << 62
"""The position of what is known only from the ending."""


def only_node(row: Exit | None) -> str | None:
    return row.nodes if row and re.fullmatch(r"[\w.-]+", row.nodes) else None


def ended_in_time(found: Evidence, row: Exit | None) -> bool:
    """Whether the job was signalled for a reason that still lets it pass."""
    return bool(found.stop and found.stop.reason in ("evidence", "wall_clock")) or bool(
        row and row.kind == "time_limit"
    )


def outside_end(found: Evidence, row: Exit | None, steps: Sequence[Exit]) -> tuple[int, Reason] | None:
    """What ended the job from outside the trainer, if that fails it, and the position of that in job.err."""
    notices, stop = found.launchers.notices, found.stop
    if stop and stop.reason in _BY_STOP:
        detail = stop.detail or f"Seatrial stopped the run ({stop.reason})"
        return found.stop_position, Reason(_BY_STOP[stop.reason], detail, [detail])
    position = LAST if found.killed_at is None else found.killed_at
    out_of_memory = [step for step in steps if step.kind == "out_of_memory"]
    cause = (row.cause or _BY_KIND.get(row.kind)) if row else None
    if row and row.detail and cause:
        return position, Reason(cause, row.detail, [row.detail, row.line], node=row.node)
    # A requeued or preempted job can be on record as CANCELLED, PENDING or FAILED; the notice says why.
    if not (row and row.is_clean) and cause != "host_oom":
        cause = next((kind for kind in ("node_failure", "preempted") if kind in notices), cause)
    if cause or out_of_memory:
        shown = [each.line for each in (notices.get(cause or ""), row, *out_of_memory[:1]) if each]
        node = found.launchers.lost_node if cause == "node_failure" else None
        return position, Reason(cause or "host_oom", shown[0] if cause else shown[-1], shown, node=node)
    if (stop and stop.reason == "wall_clock") or (
        row and row.kind == "time_limit" and not (stop and stop.reason == "evidence")
    ):
        silent, seconds = silent_seconds(found, row), found.progress.series.step_seconds(with_warm_up=True)
        if found.log_lost:
            return None
        if silent is None:
            return LAST, Reason(
                "no_evidence", "neither stamps nor Elapsed rule out a hang before the time limit"
            )
        if is_hang(silent, found.progress.series.step_seconds() or seconds):
            detail = f"nothing was logged for {min(silent, 1e9) / 60:.0f} minutes before the time limit"
            shown = [*list(found.progress.step_tail)[-1:], *(notice.line for notice in notices.values())]
            return position, Reason("hang", detail, shown or [detail])
    return None


def bad_exit(found: Evidence, row: Exit | None, steps: Sequence[Exit]) -> Reason | None:
    """An exit code or state that fails the job, although no log line says why."""
    signalled, end = ended_in_time(found, row), found.end
    if found.stop and found.stop.reason == "crash":
        return Reason("exception", found.stop.detail or "Seatrial stopped the run because a rank was dying")
    if found.stop and not signalled:
        return Reason("cancelled", found.stop.detail or "Seatrial's supervisor was signalled")
    if end and end.exit_code not in (_AFTER_SIGTERM if signalled else {0}):
        if end.exit_code is None:
            return Reason("no_evidence", "the trainer's exit code is not on record")
        return Reason("exception", f"the trainer exited with code {end.exit_code}")
    if row is None or row.kind == "unfinished":
        return None
    if not row.is_clean:
        return Reason("exception", f"the job ended {row.state} {row.exit_code}", [row.line])
    for step in steps:
        # A scheduler can be slow to close a step's record.
        excused = step.kind == "unfinished"
        by_signal = step.kind in ("cancelled", "time_limit") or step.exit_code in _ROW_AFTER_SIGTERM
        if not (excused or step.is_clean or (signalled and by_signal and step.kind != "node_failure")):
            detail = f"step {step.job_id} ended {step.state} {step.exit_code}"
            return Reason(_BY_KIND.get(step.kind, "exception"), detail, [row.line, step.line])
    return None


def missing_evidence(found: Evidence, row: Exit | None) -> Reason | None:
    gaps = list(found.gaps)
    if row and row.kind == "unfinished":
        gaps.append(f"the job is still {row.state}")
    if found.start and not found.end and not (row and row.kind == "time_limit"):
        gaps.append("the supervisor did not record the trainer's end")
    return Reason("no_evidence", "; ".join(gaps), gaps) if gaps else None
