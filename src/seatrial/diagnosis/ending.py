"""What ended a job, by the supervisor's markers, the scheduler's record and the notices in its logs."""

from typing import NamedTuple

from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.position import AFTER_LOGS, Position
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.silence import is_hang, silent_seconds
from seatrial.logs.crash import as_signal
from seatrial.runs.ending import Exit

_CAUSE_OF_KIND = {
    "cancelled": "cancelled",
    "preempted": "preempted",
    "node_failure": "node_failure",
    "out_of_memory": "host_oom",
}
_CAUSE_OF_STOP = {
    "nonfinite": "nonfinite_loss",
    "hang": "hang",
    "gate": "data_bound",
    "interrupted": "cancelled",
}
_NOTICES_BY_PRECEDENCE = ("node_failure", "preempted", "time_limit", "cancelled")
_CODES_AFTER_SIGTERM = {0, 1, 137, 143, -9, -15}
_ROWS_AFTER_SIGTERM = {"0:0", "1:0", "137:0", "143:0", "0:9", "0:15", "9:0", "15:0"}
_LONGEST_SHOWN_SECONDS = 1e9


class OutsideEnd(NamedTuple):
    """Something other than the trainer that ended the job and fails it."""

    position: Position
    reason: Reason
    on_record: bool = True
    """Whether the supervisor or the scheduler's record says so, and not only a notice in a log."""


def outside_end(found: Evidence) -> OutsideEnd | None:
    """Return what ended the job from outside, or a problem that the supervisor saw before that.

    A healthy run may reach its time limit, so for a verdict that fails only after a hang.
    """
    end = _stop_for_failure(found)
    if found.for_verdict:
        end = end or _recorded_end(found) or _hang_before_time_ran_out(found) or _unproven_activity(found)
    elif found.stopped_as_planned:
        end = end or _recorded_end(found) or _hang_before_time_ran_out(found)
    else:
        end = end or (_recorded_end(found) if found.row else None) or _announced_end(found)
    problem = found.problem
    if problem is None or (end and end.position < found.problem_position):
        return end
    reason = Reason(problem.cause, problem.message, [problem.message], problem.rank, problem.node)
    return OutsideEnd(found.problem_position, reason)


def _stop_for_failure(found: Evidence) -> OutsideEnd | None:
    stop = found.stop
    if stop is None or stop.reason not in _CAUSE_OF_STOP:
        return None
    detail = stop.detail or f"Seatrial stopped the run ({stop.reason})"
    return OutsideEnd(found.stop_position, Reason(_CAUSE_OF_STOP[stop.reason], detail, [detail]))


def _recorded_end(found: Evidence) -> OutsideEnd | None:
    row, notices = found.row, found.launchers.notices
    cause = (row.cause or _CAUSE_OF_KIND.get(row.kind)) if row else None
    if row and row.detail and cause:
        return OutsideEnd(found.killed_at, Reason(cause, row.detail, [row.detail, row.line], node=row.node))
    # A requeued or preempted job can be on record as CANCELLED, PENDING or FAILED; the notice says why.
    if not (row and row.is_clean) and cause != "host_oom":
        cause = next((kind for kind in ("node_failure", "preempted") if kind in notices), cause)
    killed_step = next((step for step in found.ending.steps if step.kind == "out_of_memory"), None)
    lines = [each.line for each in (notices.get(cause or ""), row, killed_step) if each]
    if cause:
        node = found.launchers.lost_node if cause == "node_failure" else None
        return OutsideEnd(found.killed_at, Reason(cause, lines[0], lines, node=node))
    return OutsideEnd(found.killed_at, Reason("host_oom", killed_step.line, lines)) if killed_step else None


def _announced_end(found: Evidence) -> OutsideEnd | None:
    notices = found.launchers.notices
    kinds = set(notices)
    if found.reached_time_limit:
        kinds.add("time_limit")
    if found.stop:
        kinds.discard("cancelled")  # the supervisor's own signal draws such notices
    kind = next((kind for kind in _NOTICES_BY_PRECEDENCE if kind in kinds), None)
    if kind is None:
        return None
    lines = [each.line for each in (notices.get(kind), found.row) if each]
    position = min((notice.position for notice in notices.values()), default=AFTER_LOGS)
    return OutsideEnd(
        position, Reason(kind, lines[0], [*found.progress.last_step_line, *lines]), on_record=False
    )


def _time_ran_out(found: Evidence) -> bool:
    if found.stop and found.stopped_as_planned:
        return found.stop.reason == "wall_clock"
    return found.reached_time_limit


def _hang_before_time_ran_out(found: Evidence) -> OutsideEnd | None:
    silent = silent_seconds(found) if _time_ran_out(found) and not found.log_lost else None
    series = found.progress.series
    if silent is None or not is_hang(silent, series.step_seconds() or series.step_seconds(with_warm_up=True)):
        return None
    minutes = min(silent, _LONGEST_SHOWN_SECONDS) / 60
    detail = f"nothing was logged for {minutes:.0f} minutes before the time limit"
    lines = [*found.progress.last_step_line, *(notice.line for notice in found.launchers.notices.values())]
    return OutsideEnd(found.killed_at, Reason("hang", detail, lines or [detail]))


def _unproven_activity(found: Evidence) -> OutsideEnd | None:
    if not _time_ran_out(found) or found.log_lost or silent_seconds(found) is not None:
        return None
    detail = "neither stamps nor Elapsed rule out a hang before the time limit"
    return OutsideEnd(AFTER_LOGS, Reason("no_evidence", detail))


def bad_exit(found: Evidence) -> Reason | None:
    """Return an exit code or state that fails the job, although no log line says why."""
    stop, end = found.stop, found.end
    if stop and stop.reason == "crash":
        return Reason("exception", stop.detail or "Seatrial stopped the run because a rank was dying")
    if stop and not found.stopped_healthy:
        return Reason("cancelled", stop.detail or "Seatrial's supervisor was signalled")
    if end and end.exit_code is None:
        return Reason("no_evidence", "the trainer's exit code is not on record")
    if end and end.exit_code not in (_CODES_AFTER_SIGTERM if found.stopped_healthy else {0}):
        return Reason("exception", f"the trainer exited with code {end.exit_code}")
    return _bad_row(found)


def _bad_row(found: Evidence) -> Reason | None:
    row = found.row
    if row is None or row.kind == "unfinished":
        return None
    if not row.is_clean:
        return Reason("exception", f"the job ended {row.state} {row.exit_code}", [row.line])
    for step in found.ending.steps:
        # A scheduler can be slow to close a step's record.
        if step.is_clean or step.kind == "unfinished" or (found.stopped_healthy and _ended_by_sigterm(step)):
            continue
        detail = f"step {step.job_id} ended {step.state} {step.exit_code}"
        return Reason(_CAUSE_OF_KIND.get(step.kind, "exception"), detail, [row.line, step.line])
    return None


def _ended_by_sigterm(step: Exit) -> bool:
    if step.kind == "node_failure":
        return False
    return step.kind in ("cancelled", "time_limit") or step.exit_code in _ROWS_AFTER_SIGTERM


def recorded_exit_code(found: Evidence) -> int:
    """Return a failed trainer's exit code as the supervisor or else the scheduler recorded it."""
    if found.end and found.end.exit_code:
        return as_signal(found.end.exit_code)
    for row in filter(None, [*found.ending.steps, found.row]):
        status, _, signal = row.exit_code.partition(":")
        if row.kind == "failed" and status.isdecimal() and signal.isdecimal():
            return -int(signal) or as_signal(int(status))
    return 1
