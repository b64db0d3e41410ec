"""Why Kueue holds a job back. It says so only on an object of its own, the job's Workload."""

import re
from dataclasses import replace

from seatrial.backends.kubernetes.api import Api, Object, RefusedError
from seatrial.backends.kubernetes.status import JobStatus, Wait, condition, message_of

_JOB_LABEL = "kueue.x-k8s.io/job-uid"
# The messages are read, since before Kueue 0.19 nearly every reason is `Pending` or `Inadmissible`.
# One message has a part for each flavor, and the job may yet run if any flavor is merely full.
_MAY_FREE_UP = re.compile(r"unused quota|borrowing limit|preempt|topology")
_NEVER_FITS = re.compile(r"insufficient quota|unavailable in ClusterQueue")
_NO_FLAVOR = re.compile(r"untolerated taint|doesn't match node affinity")
_MISCONFIGURED = re.compile(
    r"Queue \S* (doesn't exist|not found|is terminating or missing)|match ClusterQueue selector"
    r"|satisfy LimitRange|resources? validation failed"
)


def with_queue_waits(api: Api, statuses: dict[str, JobStatus], every: bool = False) -> dict[str, JobStatus]:
    """Add, with one request, what Kueue says of each suspended job that names a queue, or of `every` one."""
    held = {
        status.workload["metadata"]["uid"]: status
        for status in statuses.values()
        if status.workload and status.is_suspended and (status.queue or every)
    }
    if not held:
        return statuses
    try:
        listed = api.kueue_workloads(labelSelector=f"{_JOB_LABEL} in ({','.join(held)})")
    except RefusedError as error:
        if error.status != 404:  # preflight has warned that we may not look
            return statuses
        waits = dict.fromkeys(held, Wait("pod_failed", "the cluster has no Kueue", "short"))
    else:
        waits = dict.fromkeys(held, Wait("pod_failed", "Kueue has not taken the job up", "start"))
        waits |= {each["metadata"]["labels"][_JOB_LABEL]: why_held(each) for each in listed}
    return statuses | {status.name: replace(status, queue_wait=waits[uid]) for uid, status in held.items()}


def why_held(workload: Object) -> Wait:
    """Read one of Kueue's Workloads. A queue that is full or paused is waited for without a limit."""
    if finished := condition(workload, "Finished"):
        return Wait("pod_failed", f"Kueue has dropped the job: {message_of(finished)}", "short")
    if workload.get("spec", {}).get("active") is False:
        why = message_of(condition(workload, "Evicted") or {})
        return Wait("cluster_busy", f"Kueue will not try the job again: {why or 'it is inactive'}", "short")
    if unreserved := condition(workload, "QuotaReserved", "False"):
        cause = _lasting_cause(unreserved.get("message", ""))
        return Wait(cause or "cluster_busy", message_of(unreserved), "short" if cause else "none")
    checks = workload.get("status", {}).get("admissionChecks") or []
    pending = [
        f"{each['name']}: {message_of(each) or 'pending'}" for each in checks if each["state"] != "Ready"
    ]
    return Wait("cluster_busy", "; ".join(pending), "none")


def _lasting_cause(message: str) -> str | None:
    """Return the cause of a refusal that no other job's end would lift."""
    if _MISCONFIGURED.search(message):
        return "pod_failed"
    if _MAY_FREE_UP.search(message):
        return None
    if _NEVER_FITS.search(message):
        return "quota_exceeded"
    return "no_node_fits" if _NO_FLAVOR.search(message) else None
