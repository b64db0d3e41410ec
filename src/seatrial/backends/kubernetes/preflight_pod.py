"""Preflight's one small pod, which proves that the image starts and that the folders are shared."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from seatrial.backends.base import NoAnswerError, Resources
from seatrial.backends.gang.sharing import SCRIPT, SharingTest, sharing_test
from seatrial.backends.kubernetes.api import Api, Object
from seatrial.backends.kubernetes.faults import why_waiting
from seatrial.backends.kubernetes.kueue import with_queue_waits
from seatrial.backends.kubernetes.limits import Rule
from seatrial.backends.kubernetes.manifests import CONTAINER, JobManifests, as_text, patched, scaled_down
from seatrial.backends.kubernetes.status import Pod, read_statuses
from seatrial.config.kubernetes import Kubernetes
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan

SHARE = "Put it on a volume that `kubernetes.claims` names, with the folder at which this machine has it."
_WAIT_SECONDS = 120
_SHORT_SECONDS = 30
"""How long a fault may last that is unlikely to clear."""
_SMALL = {"requests": {"cpu": "10m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
_REMEDIES = {
    "image_pull": "Correct `kubernetes.image`, or give the pods a pull secret.",
    "no_node_fits": "Correct `kubernetes.node_selector`, `tolerations` or `claims`.",
}


def _small_resources(job: JobManifests, rules: list[Rule]) -> Object:
    """Keep a run's own amount wherever a LimitRange could refuse a smaller one."""
    bounded = {name for rule in rules for name in rule.of("min") | rule.of("maxLimitRequestRatio")}
    most = {
        side: {name: None if name in bounded else text for name, text in amounts.items()}
        for side, amounts in _SMALL.items()
    }
    return scaled_down(job.resources(), most)


def _small_job(job: JobManifests, test: SharingTest, resources: Object) -> Object:
    """Return the workload of a real run, with one pod and no GPU. It removes itself if we are killed."""
    command = list(map(as_text, ["sh", "-c", SCRIPT, "sh", *test.arguments]))
    workload = replace(job, wanted=Resources(1, 0, 1, 5), command=command).workload()
    spec = workload["spec"]
    template = (
        spec["template"] if job.settings.kind == "job" else spec["pytorchReplicaSpecs"]["Worker"]["template"]
    )
    container = template["spec"]["containers"][0]
    container["resources"], container["envFrom"] = resources, container["envFrom"][:-1]
    policy = {
        "suspend": bool(job.settings.queue),
        "activeDeadlineSeconds": 5 * _WAIT_SECONDS,
        "ttlSecondsAfterFinished": _WAIT_SECONDS,
    }
    changed: Object = patched(
        workload, {"spec": policy if job.settings.kind == "job" else {"runPolicy": policy}}
    )
    return changed


def run_preflight_pod(api: Api, plan: Plan, job: JobManifests, rules: list[Rule]) -> Iterator[Finding]:
    with sharing_test(plan) as test:
        workload = api.create(_small_job(job, test, _small_resources(job, rules)))
        try:
            pod = _wait(api, job.name, job.settings)
            output = "" if isinstance(pod, Finding) else _output(api, pod)
        finally:
            with suppress(NoAnswerError):
                api.delete(job.resource, workload)
    if isinstance(pod, Finding):
        yield pod
    else:
        yield from test.findings({f"a pod of {pod.node}": output}, SHARE)


def _output(api: Api, pod: Pod) -> str:
    with suppress(NoAnswerError):
        if text := api.log(pod.name, CONTAINER):
            return text.decode(errors="replace")
    return " ".join(str(each.get("message", "")) for each in (*pod.states("terminated"), pod.status))


def _wait(api: Api, name: str, settings: Kubernetes) -> Pod | Finding:
    """Return the pod once it has ended, or else what kept it."""
    began = changed = time.monotonic()
    limit, longest = "", min(_WAIT_SECONDS, max(_SHORT_SECONDS, settings.start_seconds))
    while True:
        statuses = read_statuses(api, f"{settings.kind}s", [name])
        # Some clusters have Kueue hold back every job, even one that names no queue.
        status, now = with_queue_waits(api, statuses, every=True)[name], time.monotonic()
        for pod in (pod for pod in status.pods if not pod.is_live):
            return pod
        wait = why_waiting(status, 1)
        if wait.limit != limit:
            changed, limit = now, wait.limit
        if wait.limit == "now" or (
            wait.limit == "short" and now - changed > min(_SHORT_SECONDS, settings.start_seconds)
        ):
            remedy = _REMEDIES.get(wait.cause, "Correct the `kubernetes` section.")
            if status.is_suspended:
                remedy = "Set `kubernetes.queue` to one that `kubectl get localqueues` lists, and that fits."
            return Finding(f"A preflight pod did not start: {wait.text}. {remedy}")
        if now - began > longest:
            return Finding(
                f"It is not proven that the pods see the shared folders: a preflight pod did not run within "
                f"{longest:.0f} s ({wait.text}). `seatrial doctor --on-nodes` waits for one.",
                blocks=False,
            )
        time.sleep(min(2, 0.3 + (now - began) / 20))
