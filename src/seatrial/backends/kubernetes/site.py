"""Whether a cluster will take our jobs, and whether their pods will see the shared folders."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from seatrial.backends.base import Resources
from seatrial.backends.gang.backend import job_name
from seatrial.backends.gang.sharing import needed_folders
from seatrial.backends.kubernetes.api import GROUPS, Api, Object, RefusedError, amount
from seatrial.backends.kubernetes.limits import outside_ranges, over_quota, read_rules
from seatrial.backends.kubernetes.manifests import JobManifests
from seatrial.backends.kubernetes.preflight_pod import SHARE, run_preflight_pod
from seatrial.config.kubernetes import Kubernetes
from seatrial.findings import Finding, gather
from seatrial.plan.matrix import Plan
from seatrial.shipped import SHIPPED
from seatrial.text import counted

ROLE = "config/kubernetes-role.yaml"
_ONLY_FOR_CHECKS = {
    "limitranges": "the pods are not checked against the namespace's limit ranges",
    "workloads": "a job that Kueue will never admit waits without a reason",
}
"""What is lost without each right that runs can do without."""


def inspect_cluster(api: Api, settings: Kubernetes, plan: Plan, shapes: list[Resources]) -> Iterator[Finding]:
    name = job_name("preflight", os.urandom(4).hex())
    jobs = [JobManifests(settings, name, shape, ["true"]) for shape in shapes]
    findings = gather(lambda: unmounted(plan, jobs[0]), lambda: missing_rights(api, settings))
    refusals = gather(lambda: refused_objects(api, jobs)) if settings.image else []
    yield from findings + refusals
    if refusals or not settings.image:  # an invalid manifest has no amounts to count
        return
    rules = read_rules(api)
    misfits = gather(
        lambda: over_quota(api, jobs, rules),
        lambda: (finding for job in jobs for finding in outside_ranges(job, rules or [])),
        lambda: too_few_nodes(api, jobs),
    )
    yield from misfits
    if not any(finding.blocks for finding in findings + misfits):
        yield from run_preflight_pod(api, plan, jobs[0], rules or [])


def unmounted(plan: Plan, job: JobManifests) -> Iterator[Finding]:
    mounts = job.template()["spec"]["containers"][0].get("volumeMounts", [])
    mounts = [mount for mount in mounts if isinstance(mount, dict) and mount.get("name") != "shm"]
    shared = [Path(str(mount.get("mountPath"))) for mount in mounts]
    for key, folder in needed_folders(plan).items():
        if not any(folder.is_relative_to(mount) for mount in shared):
            yield Finding(f"`{key}` ({folder}) is on none of the pods' volumes. {SHARE}")


def needed_rights(settings: Kubernetes) -> list[tuple[str, str]]:
    """Return each verb and resource of the shipped Role that this kind of job uses."""
    role = next(yaml.safe_load_all((SHIPPED / ROLE).read_bytes()))
    unused = {"pytorchjobs"} if settings.kind == "job" else {"jobs", "services"}
    if not settings.queue:
        unused.add("workloads")
    rights = [(verb, name) for rule in role["rules"] for name in rule["resources"] for verb in rule["verbs"]]
    return [(verb, name) for verb, name in rights if name not in unused]


def missing_rights(api: Api, settings: Kubernetes) -> Iterator[Finding]:
    missing = []
    for verb, name in needed_rights(settings):
        resource, _, part = name.partition("/")
        what = {"verb": verb, "group": GROUPS.get(resource, ""), "resource": resource, "subresource": part}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": what | {"namespace": api.namespace}},
        }
        if api.create(review)["status"]["allowed"]:
            continue
        if loss := _ONLY_FOR_CHECKS.get(name):
            text = f"You may not {verb} {name}, so {loss}. Ask for the Role in {SHIPPED / ROLE}."
            yield Finding(text, blocks=False)
        else:
            missing.append(f"{verb} {name}")
    if missing:
        yield Finding(
            f"In the namespace {api.namespace} you may not: {', '.join(missing)}. "
            f"Ask for the Role in {SHIPPED / ROLE}, or change `kubernetes.namespace`."
        )


def refused_objects(api: Api, jobs: list[JobManifests]) -> Iterator[Finding]:
    """Send each object as a dry run, which goes through all of the server's admission."""
    for manifest in [*(job.workload() for job in jobs), *jobs[0].companions({})]:
        try:
            api.create(manifest, dryRun="All")
        except RefusedError as error:
            kind, words = manifest["kind"], error.message.replace(jobs[0].name, "NAME").rstrip(".")
            if error.status == 404 and "namespaces" in words:
                yield Finding(f"There is no namespace {api.namespace}. Correct `kubernetes.namespace`.")
            elif error.status == 404:
                yield Finding(
                    f"The cluster has no {kind}, which only version 1 of Kubeflow's training operator has. "
                    "Use `kind: job`."
                )
            elif "cannot create resource" not in words:  # the access review has said that
                yield Finding(
                    f"Kubernetes would refuse the {kind}: {words}. Correct the `kubernetes` section."
                )


def too_few_nodes(api: Api, jobs: list[JobManifests]) -> Iterator[Finding]:
    """Only a warning, since an autoscaler may add nodes. The Role does not let its holder list them."""
    with suppress(RefusedError):
        nodes = api.items("nodes")
        for job in jobs:
            room = sum(_room(node, job) for node in nodes)
            if room < job.wanted.nodes:
                asked = job.resources().get("requests", {})
                each = ", ".join(f"{name}: {text}" for name, text in asked.items())
                yield Finding(
                    f"A run needs {counted(job.wanted.nodes, 'pod')} with {each}, and the nodes that it "
                    f"may use hold {room} such even when empty. "
                    "Unless an autoscaler adds some, it will not start.",
                    blocks=False,
                )


def _room(node: Object, job: JobManifests) -> int:
    spec = job.template()["spec"]
    if not spec.get("nodeSelector", {}).items() <= node["metadata"].get("labels", {}).items():
        return 0
    asked = job.resources().get("requests", {})
    has = node["status"].get("allocatable", {})
    return min(
        (int(amount(has.get(name, 0)) / amount(text)) for name, text in asked.items() if amount(text)),
        default=job.wanted.nodes,
    )
