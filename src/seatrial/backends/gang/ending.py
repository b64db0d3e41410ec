"""How a job ended, by its keepers' records and what its back end knows besides."""

import signal
import time
from typing import NamedTuple

from seatrial.backends.gang.records import STOP_SECONDS, FolderSnapshot, GivenUp, JobFault, JobFolder, Member
from seatrial.runs.ending import Ending, Exit, Kind

# The words of the table that `seatrial judge --sacct` reads.
_STATES = {"time_limit": "TIMEOUT", "node_failure": "NODE_FAIL"}


class EndReason(NamedTuple):
    kind: Kind
    detail: str = ""
    cause: str | None = None
    node: str | None = None


def keepers_have_stopped(folder: JobFolder, snapshot: FolderSnapshot) -> bool:
    """Tell whether no keeper of a job that has ended can still be at work."""
    if 0 in snapshot.ends or not snapshot.started:
        return True
    patience = folder.order.lost_seconds + STOP_SECONDS
    others_ended = len(snapshot.ends) == folder.order.nodes - 1
    return (others_ended and not snapshot.has_heartbeat) or time.time() - (snapshot.heartbeat or 0) > patience


def first_fault(folder: JobFolder, snapshot: FolderSnapshot) -> JobFault | None:
    """Return what ended the job from outside, or None if its command ended by itself."""
    if 0 in snapshot.ends:
        return snapshot.ends[0].fault
    if fault := JobFault.find(folder.fault_file):
        return fault
    if folder.cancel_file.exists():
        return JobFault(reason="cancelled", index=0)
    faults = [end.fault for end in snapshot.ends.values() if end.fault]
    return faults[0] if faults else JobFault(reason="lost" if snapshot.started else "absent", index=0)


def explain(folder: JobFolder, snapshot: FolderSnapshot) -> EndReason:
    """Say what the job's own folder shows."""
    if given_up := GivenUp.find(folder.given_up_file):
        return EndReason("failed", given_up.detail, given_up.cause, given_up.node)
    if fault := first_fault(folder, snapshot):
        return _explain_fault(folder, snapshot, fault)
    code = snapshot.ends[0].exit_code or 0
    if code < 0:
        return EndReason("cancelled", f"the job's first process was killed ({signal.strsignal(-code)})")
    return EndReason("failed" if code else "completed")


def _explain_fault(folder: JobFolder, snapshot: FolderSnapshot, fault: JobFault) -> EndReason:
    started = snapshot.started
    member = started.members[fault.index] if started else Member.find(folder.member_file(fault.index))
    node = member.node if member else None
    which = node or f"node {fault.index + 1} of {folder.order.nodes}"
    # Cancelling a job on Kubernetes signals its keepers, perhaps before they have seen the file.
    match "cancelled" if fault.reason == "signal" and folder.cancel_file.exists() else fault.reason:
        case "deadline":
            return EndReason("time_limit")
        case "cancelled":
            return EndReason("cancelled", "it was cancelled with Seatrial")
        case "signal":
            return EndReason("cancelled", f"the job's keeper on {which} was signalled", node=node)
        case "lost":
            return EndReason("node_failure", f"{which} stopped answering", "node_failure", node)
        case "absent":
            return EndReason("failed", f"{which} never started, so the rest were freed", "partly_scheduled")
        case _:
            where = f" at {member.address}:{member.port}" if member else ""
            detail = f"the first node cannot reach {which}{where}; the nodes need all TCP ports of each other"
            return EndReason("failed", detail, "rendezvous", node)


def ending_of(folder: JobFolder, snapshot: FolderSnapshot, why: EndReason) -> Ending:
    started, first = snapshot.started, snapshot.ends.get(0)
    ended_at = first.time if first else snapshot.last_sign_of_life
    seconds = max(0, round(ended_at - started.time)) if started else 0
    # As in Slurm's accounting, a job that reached its time limit has the exit code 0:0.
    code = (first.exit_code or 0) if first and why.kind != "time_limit" else 0
    row = Exit(
        job_id=folder.path.name,
        state=_STATES.get(why.kind, why.kind.upper()),
        exit_code=f"{max(code, 0)}:{max(-code, 0)}",
        elapsed=f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}",
        nodes=",".join(member.node for member in started.members) if started else "",
        **why._asdict(),
    )
    return Ending(job=row)
