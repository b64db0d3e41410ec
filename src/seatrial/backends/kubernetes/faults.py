"""Why a job has not started, and what took its pods away."""

import re

from seatrial.backends.gang.ending import EndReason
from seatrial.backends.gang.records import FolderSnapshot, JobFault
from seatrial.backends.kubernetes.api import Object
from seatrial.backends.kubernetes.status import JobStatus, Pod, Wait, condition, message_of

_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_PULL_CANNOT_SUCCEED = re.compile(r"InvalidImageName|NeverPull|not found|denied|[Uu]nauthorized|Forbidden")
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# The scheduler says this of nodes that are merely full.
_MAY_FREE_UP = re.compile(
    r"No preemption victims|preemption: not eligible|preemption: .*Insufficient|nominated"
)
_NODES_ARE_UNWELL = re.compile(r"were unschedulable|taint \{node\.(cloudprovider\.)?kubernetes\.io/")
_SCALING_UP = ("TriggeredScaleUp", "FailedScaleUp", "Nominated")
# The cluster autoscaler and Karpenter say this of nodes that they would add, but cannot get for now.
_CANNOT_SCALE_NOW = re.compile(
    r"in backoff|not ready for scale-up|max cluster .* reached|max total nodes"
    r"|required offering|exceed limits for"
)
_OVER_ITS_OWN_LIMIT = re.compile(r"exceeded its local|exceeds the (total )?limit")
_NODE_GONE = ("DeletionByTaintManager", "DeletionByPodGC", "TaintManagerEviction", "NodeLost", "Terminated")
_CLOCK_SLACK = 3
"""Seconds by which the API server's clock may differ from a node's."""


def why_waiting(status: JobStatus, nodes: int) -> Wait:
    """Say what a job that has not started waits for."""
    if status.is_suspended:
        return _why_suspended(status)
    for pod in status.pods:
        for state in pod.states("waiting"):
            if state.get("reason") in _PULL_FAILED:
                is_final = _PULL_CANNOT_SUCCEED.search(f"{state['reason']} {state.get('message')}")
                text = f"the image cannot be pulled: {message_of(state)}"
                return Wait("image_pull", text, "now" if is_final else "short", pod.node)
            if state.get("reason") in _NOT_CREATED:
                return Wait(
                    "pod_failed", f"pod {pod.name} cannot start: {message_of(state)}", "short", pod.node
                )
    placed = len(status.placed)
    if placed >= nodes:
        trouble = status.event("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Pulling")
        slow = next((pod.node for pod in status.placed if not any(pod.states("running"))), None)
        return Wait(
            "slow_start",
            "its pods are starting" + (f": {message_of(trouble)}" if trouble else ""),
            "start",
            slow,
        )
    wait = _why_not_placed(status, nodes)
    if placed and wait.cause != "pod_failed":
        cause = wait.cause if wait.cause == "quota_exceeded" else "partly_scheduled"
        text = f"only {placed} of its {nodes} pods have a node; {wait.text}"
        return Wait(cause, text, "short" if wait.limit == "short" else "start")
    return wait


def _why_suspended(status: JobStatus) -> Wait:
    if not (status.queue or status.queue_wait):
        return Wait("cluster_busy", "behind another of these jobs", "none")
    wait = status.queue_wait or Wait("cluster_busy", "", "none")
    where = f"in the queue {status.queue}" if status.queue else "held back, though it names no queue"
    return wait._replace(text=f"{where}: {wait.text}" if wait.text else where)


def _why_not_placed(status: JobStatus, nodes: int) -> Wait:
    pods = [pod for pod in status.pods if not pod.is_leaving]
    if len(pods) < nodes and (refusal := status.event("FailedCreate", "FailedCreatePod")):
        if "exceeded quota" in (text := message_of(refusal)):
            return Wait("quota_exceeded", text[text.index("exceeded quota") :], "queue")
        return Wait("pod_failed", f"its pods are refused: {text}", "short")
    for pod in pods:
        if unscheduled := condition(pod.found, "PodScheduled", "False"):
            return _why_unscheduled(status, pod, unscheduled)
    return Wait(
        "slow_start", "its pods are not scheduled yet" if pods else "no controller has made its pods", "start"
    )


def _why_unscheduled(status: JobStatus, pod: Pod, unscheduled: Object) -> Wait:
    said = unscheduled.get("message", "")
    text = f"no node fits: {message_of(unscheduled).partition('. preemption: ')[0]}"
    for event in reversed(status.events):
        if _CANNOT_SCALE_NOW.search(event.get("message") or ""):
            return Wait("cluster_busy", f"no node can be added now: {message_of(event)}", "queue")
    is_transient = unscheduled.get("reason") != "Unschedulable" or _MAY_FREE_UP.search(said)
    if is_transient or pod.status.get("nominatedNodeName") or status.event(*_SCALING_UP):
        return Wait("cluster_busy", text, "queue")
    if _NODES_ARE_UNWELL.search(said):  # the scheduler does not say whether the pod would fit them otherwise
        return Wait("cluster_busy", text, "start")
    # Only the default scheduler's words are known well enough to give up early on them.
    is_known = pod.found["spec"].get("schedulerName") == "default-scheduler"
    return Wait("no_node_fits", text, "short" if is_known else "queue")


def explain(status: JobStatus, fault: JobFault | None, snapshot: FolderSnapshot, own: EndReason) -> EndReason:
    """Correct what the keepers saw, `own`, by what Kubernetes knows: they cannot tell who signalled them."""
    if killed := _out_of_memory(status, snapshot):
        return killed
    if fault is None or fault.reason in ("cancelled", "deadline", "unreachable"):
        return own
    outcome = status.outcome or {}
    if outcome.get("reason") == "DeadlineExceeded" or "specified deadline" in outcome.get("message", ""):
        return EndReason("time_limit")
    return _from_disruptions(status, fault, snapshot, own) or _from_workload(status, fault, snapshot, own)


def _from_disruptions(
    status: JobStatus, fault: JobFault, snapshot: FolderSnapshot, own: EndReason
) -> EndReason | None:
    """Return what a pod's status, or else an event, says of an eviction or a lost node."""
    started = snapshot.started
    pods = [pod for pod in status.pods if pod.index == fault.index or not started]
    for found in filter(None, (_from_status(pod, started is not None) for pod in pods)):
        return found
    if event := status.event("Preempted", "Evicted", "TaintManagerEviction"):
        return _disruption(event["involvedObject"]["name"], event, own.node)
    return None


def _from_workload(status: JobStatus, fault: JobFault, snapshot: FolderSnapshot, own: EndReason) -> EndReason:
    if fault.reason == "lost":
        return own
    outcome, started = status.outcome or {}, snapshot.started
    if outcome.get("reason") == "PodFailurePolicy":
        return EndReason("preempted", f"a pod was evicted: {message_of(outcome)}", "preempted", own.node)
    # Kueue takes nodes back by suspending the job, and may have admitted it again by now.
    if started and (status.is_suspended or status.admitted_at > started.time + _CLOCK_SLACK):
        return EndReason("preempted", "the job was suspended while it ran", "preempted")
    if status.workload is None:
        return EndReason("cancelled", "the job was deleted")
    if fault.reason == "signal":
        return own._replace(detail=f"its pod on {own.node} was deleted")
    return _from_exits(status) or own


def _out_of_memory(status: JobStatus, snapshot: FolderSnapshot) -> EndReason | None:
    for pod in status.pods:
        if any(state.get("reason") == "OOMKilled" for state in pod.states("terminated")):
            return EndReason("out_of_memory", f"pod {pod.name} was OOMKilled", "host_oom", pod.node)
    for index, member in enumerate(snapshot.started.members if snapshot.started else []):
        if index in snapshot.ends and snapshot.ends[index].oom_kills > 0:
            detail = f"a process of its pod on {member.node} was OOMKilled"
            return EndReason("out_of_memory", detail, "host_oom", member.node)
    return None


def _from_status(pod: Pod, started: bool) -> EndReason | None:
    reason = pod.status.get("reason")
    if reason == "DeadlineExceeded":
        return EndReason("time_limit")
    if reason in ("Evicted", "Preempting", *_NODE_GONE):
        return _disruption(pod.name, pod.status, pod.node)
    if disruption := condition(pod.found, "DisruptionTarget"):
        return _disruption(pod.name, disruption, pod.node)
    if reason and not started and pod.status.get("phase") == "Failed":
        return EndReason(
            "failed", f"the node refused pod {pod.name}: {message_of(pod.status)}", "node_unfit", pod.node
        )
    return None


def _disruption(pod: str, found: Object, node: str | None) -> EndReason:
    words = message_of(found)
    if found.get("reason") in _NODE_GONE:
        return EndReason("node_failure", f"pod {pod} lost its node: {words}", "node_failure", node)
    if _OVER_ITS_OWN_LIMIT.search(words):
        cause = "shared_memory" if '"shm"' in words else "disk_full"
        return EndReason("failed", f"pod {pod} was evicted: {words}", cause, node)
    return EndReason("preempted", f"pod {pod} was evicted: {words}", "preempted", node)


def _from_exits(status: JobStatus) -> EndReason | None:
    """Name a pod that failed with a message before the job began."""
    for pod in status.pods:
        for state in pod.states("terminated"):
            if state.get("exitCode") and state.get("message"):
                words = " ".join(state["message"].split())[-400:]
                return EndReason(
                    "failed", f"pod {pod.name} could not run Seatrial: {words}", "pod_failed", pod.node
                )
    return None
