"""Why a job has not started, and what took its pods away."""

import re
from typing import Literal, NamedTuple

from seatrial.backends.gang.ending import Explanation
from seatrial.backends.gang.records import Fault, Progress
from seatrial.backends.kubernetes.api import Object
from seatrial.backends.kubernetes.sighting import Pod, Sighting, condition

_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_PULL_IS_FUTILE = re.compile(r"InvalidImageName|NeverPull|not found|denied|[Uu]nauthorized|Forbidden")
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
# The scheduler says this of nodes that are merely full.
_MAY_FREE_UP = re.compile(
    r"No preemption victims|preemption: not eligible|preemption: .*Insufficient|nominated"
)
_SCALING_UP = ("TriggeredScaleUp", "Nominated")
_OVER_ITS_OWN_LIMIT = re.compile(r"exceeded its local|exceeds the (total )?limit")
_NODE_GONE = ("DeletionByTaintManager", "DeletionByPodGC", "TaintManagerEviction", "NodeLost", "Terminated")
_CLOCK_SLACK = 3


class Wait(NamedTuple):
    cause: str
    """What the job ends with if this lasts."""
    text: str
    limit: Literal["now", "short", "start", "queue"]
    """How long it may last: not at all, a moment for what may pass, `start_seconds` or `queue_seconds`."""
    node: str | None = None


def _words(found: Object) -> str:
    return " ".join(str(found.get("message") or found.get("reason") or "").split()).rstrip(".")[:400]


def why_waiting(sighting: Sighting, nodes: int) -> Wait:
    """Say what a job that is not suspended, and has not started, waits for."""
    for pod in sighting.pods:
        for state in pod.states("waiting"):
            if state.get("reason") in _PULL_FAILED:
                is_futile = _PULL_IS_FUTILE.search(f"{state['reason']} {state.get('message')}")
                text = f"the image cannot be pulled: {_words(state)}"
                return Wait("image_pull", text, "now" if is_futile else "short", pod.node)
            if state.get("reason") in _NOT_CREATED:
                return Wait("pod_failed", f"pod {pod.name} cannot start: {_words(state)}", "short", pod.node)
    placed = len(sighting.placed)
    if placed >= nodes:
        trouble = sighting.event("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Pulling")
        slow = next((pod.node for pod in sighting.placed if not any(pod.states("running"))), None)
        return Wait(
            "slow_start", "its pods are starting" + (f": {_words(trouble)}" if trouble else ""), "start", slow
        )
    wait = _why_not_placed(sighting, nodes)
    if placed and wait.cause != "pod_failed":
        cause = wait.cause if wait.cause == "quota_exceeded" else "partly_scheduled"
        text = f"only {placed} of its {nodes} pods have a node; {wait.text}"
        return Wait(cause, text, "short" if wait.limit == "short" else "start")
    return wait


def _why_not_placed(sighting: Sighting, nodes: int) -> Wait:
    pods = [pod for pod in sighting.pods if not pod.is_leaving]
    if len(pods) < nodes and (refusal := sighting.event("FailedCreate", "FailedCreatePod")):
        if "exceeded quota" in (text := _words(refusal)):
            return Wait("quota_exceeded", text[text.index("exceeded quota") :], "queue")
        return Wait("pod_failed", f"its pods are refused: {text}", "short")
    for pod in pods:
        if verdict := condition(pod.found, "PodScheduled", "False"):
            text = f"no node fits: {_words(verdict).partition('. preemption: ')[0]}"
            passes = verdict.get("reason") != "Unschedulable" or _MAY_FREE_UP.search(
                verdict.get("message", "")
            )
            if passes or pod.status.get("nominatedNodeName") or sighting.event(*_SCALING_UP):
                return Wait("cluster_busy", text, "queue")
            # Only the default scheduler's words are known well enough to give up early on them.
            is_known = pod.found["spec"].get("schedulerName") == "default-scheduler"
            return Wait("no_node_fits", text, "short" if is_known else "queue")
    return Wait(
        "slow_start", "its pods are not scheduled yet" if pods else "no controller has made its pods", "start"
    )


def explain(sighting: Sighting, fault: Fault | None, progress: Progress, own: Explanation) -> Explanation:
    """Correct what the keepers saw, `own`, by what Kubernetes knows: they cannot tell who signalled them."""
    if killed := _out_of_memory(sighting, progress):
        return killed
    if fault is None or fault.reason in ("cancelled", "deadline", "unreachable"):
        return own
    outcome = sighting.outcome or {}
    if outcome.get("reason") == "DeadlineExceeded" or "specified deadline" in outcome.get("message", ""):
        return Explanation("time_limit")
    started = progress.started
    pods = [pod for pod in sighting.pods if pod.index == fault.index or not started]
    for found in filter(None, (_from_status(pod, started is not None) for pod in pods)):
        return found
    if event := sighting.event("Preempted", "Evicted", "TaintManagerEviction"):
        return _disruption(event["involvedObject"]["name"], event, own.node)
    if fault.reason == "lost":
        return own
    if outcome.get("reason") == "PodFailurePolicy":
        return Explanation("preempted", f"a pod was evicted: {_words(outcome)}", "preempted", own.node)
    # Kueue takes nodes back by suspending the job, and may have let it in again by now.
    if started and (sighting.is_suspended or sighting.let_in_at > started.time + _CLOCK_SLACK):
        return Explanation("preempted", "the job was suspended while it ran", "preempted")
    if sighting.workload is None:
        return Explanation("cancelled", "the job was deleted")
    if fault.reason == "signal":
        return own._replace(detail=f"its pod on {own.node} was deleted")
    return _from_exits(sighting) or own


def _out_of_memory(sighting: Sighting, progress: Progress) -> Explanation | None:
    for pod in sighting.pods:
        if any(state.get("reason") == "OOMKilled" for state in pod.states("terminated")):
            return Explanation("out_of_memory", f"pod {pod.name} was OOMKilled", "host_oom", pod.node)
    for index, member in enumerate(progress.started.members if progress.started else []):
        if index in progress.ends and progress.ends[index].oom_kills > 0:
            detail = f"a process of its pod on {member.node} was OOMKilled"
            return Explanation("out_of_memory", detail, "host_oom", member.node)
    return None


def _from_status(pod: Pod, started: bool) -> Explanation | None:
    reason = pod.status.get("reason")
    if reason == "DeadlineExceeded":
        return Explanation("time_limit")
    if reason in ("Evicted", "Preempting", *_NODE_GONE):
        return _disruption(pod.name, pod.status, pod.node)
    if disruption := condition(pod.found, "DisruptionTarget"):
        return _disruption(pod.name, disruption, pod.node)
    if reason and not started and pod.status.get("phase") == "Failed":
        return Explanation(
            "failed", f"the node refused pod {pod.name}: {_words(pod.status)}", "node_unfit", pod.node
        )
    return None


def _disruption(pod: str, found: Object, node: str | None) -> Explanation:
    words = _words(found)
    if found.get("reason") in _NODE_GONE:
        return Explanation("node_failure", f"pod {pod} lost its node: {words}", "node_failure", node)
    if _OVER_ITS_OWN_LIMIT.search(words):
        cause = "shared_memory" if '"shm"' in words else "disk_full"
        return Explanation("failed", f"pod {pod} was evicted: {words}", cause, node)
    return Explanation("preempted", f"pod {pod} was evicted: {words}", "preempted", node)


def _from_exits(sighting: Sighting) -> Explanation | None:
    """Name a pod that failed with something to say, or one that was deleted, before the job began."""
    for pod in sighting.pods:
        for state in pod.states("terminated"):
            if state.get("exitCode") and state.get("message"):
                words = " ".join(state["message"].split())[-400:]
                return Explanation(
                    "failed", f"pod {pod.name} could not run Seatrial: {words}", "pod_failed", pod.node
                )
    return None
