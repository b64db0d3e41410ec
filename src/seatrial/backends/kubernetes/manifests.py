"""The objects of a job, as they are sent."""

import getpass
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seatrial.backends.base import Resources
from seatrial.backends.gang.records import KEEPER, STOP_SECONDS
from seatrial.backends.kubernetes.api import Object, amount
from seatrial.config.kubernetes import Kubernetes
from seatrial.errors import InputError

MANAGED_BY = {"app.kubernetes.io/managed-by": "seatrial"}
JOB_LABEL = "seatrial/job"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
INDEX_LABEL = "training.kubeflow.org/replica-index"
CONTAINER = "pytorch"
"""Kubeflow's operator demands this name. A Job has it too, so that one patch fits both."""
_GRACE_SECONDS = STOP_SECONDS + 15
_KEPT_SECONDS = 7 * 24 * 3600
_SHARD_GIBIBYTES_PER_CPU = {"requests": 1, "limits": 4}
_LEAVE_ALONE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
    # A proxy beside the trainer would keep the pod from ending.
    "sidecar.istio.io/inject": "false",
}


def patched(base: Any, patch: Any) -> Any:
    """Lay a patch over a manifest. Named items merge, other lists are replaced, and null removes."""
    if isinstance(base, dict) and isinstance(patch, dict):
        changed = {key: patched(base.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in (base | changed).items() if value is not None}
    if isinstance(base, list) and isinstance(patch, list) and all(map(_key, base + patch)):
        items = {_key(item): item for item in base}
        return list((items | {_key(item): patched(items.get(_key(item)), item) for item in patch}).values())
    return patch


def _key(item: Any) -> str | None:
    return str(item.get("mountPath") or item.get("name") or "") if isinstance(item, dict) else None


def as_text(word: str) -> str:
    """Keep Kubernetes from reading `$(NAME)` in a word of a command."""
    return word.replace("$", "$$")


def keeper_command(folder: Path) -> list[str]:
    own = ["$(SEATRIAL_INDEX)", "$(SEATRIAL_NODE)", "$(SEATRIAL_ADDRESS)"]
    return [as_text(sys.executable), "-EPm", KEEPER, as_text(str(folder)), *own]


def join_seconds(settings: Kubernetes) -> float:
    """Return how long pods wait for each other. While the pipeline runs, it acts before that."""
    return 2 * settings.start_seconds


def scaled_down(resources: Object, most: Object) -> Object:
    """Return the requests and limits that `most` names, each no larger than it says. None sets no bound.

    One that `resources` leaves out stays out, so that quotas and limit ranges treat both pods alike.
    """
    smaller = {
        side: {
            name: min(text, bounds[name] or text, key=amount)
            for name, text in resources.get(side, {}).items()
            if name in bounds
        }
        for side, bounds in most.items()
    }
    return _present(**smaller)


def _present(**fields: Any) -> Object:
    """Return the fields that have a value."""
    return {name: value for name, value in fields.items() if value}


def _with_patch(fixed: Object, defaults: Object, patch: Object, key: str) -> Object:
    """Merge the three. Raise InputError, naming the config's `key`, if the patch changes a fixed field."""
    result = patched(patched(fixed, defaults), patch)
    if changed := _first_change(fixed, result, key):
        remedy = f"Patch it with `name: {CONTAINER}`" if changed.endswith(CONTAINER) else "Remove it"
        raise InputError(f"`{changed}`: Seatrial sets this itself, and depends on it. {remedy}.")
    assert isinstance(result, dict)
    return result


def _first_change(fixed: Any, result: Any, where: str) -> str | None:
    if isinstance(fixed, list) and isinstance(result, list) and all(map(_key, fixed)):
        fixed, result = ({_key(item): item for item in items} for items in (fixed, result))
    if isinstance(fixed, dict) and isinstance(result, dict):
        changes = (_first_change(value, result.get(key), f"{where}.{key}") for key, value in fixed.items())
        return next(filter(None, changes), None)
    return where if fixed != result else None


@dataclass(frozen=True)
class JobManifests:
    settings: Kubernetes
    name: str
    wanted: Resources
    command: list[str]

    @property
    def resource(self) -> str:
        return f"{self.settings.kind}s"

    @property
    def _labels(self) -> dict[str, str]:
        return MANAGED_BY | {JOB_LABEL: self.name}

    def _metadata(self, owner: Object | None = None) -> Object:
        owners = owner and [
            {key: self.workload()[key] for key in ("apiVersion", "kind")}
            | {key: owner["metadata"][key] for key in ("name", "uid")}
        ]
        return _present(name=self.name, labels=self._labels, ownerReferences=owners)

    def workload(self) -> Object:
        """Return the Job or the PyTorchJob. It is suspended until Kueue or Seatrial admits it."""
        nodes, template = self.wanted.nodes, self.template()
        lifetime = {"ttlSecondsAfterFinished": _KEPT_SECONDS}
        spec: Object
        if self.settings.kind == "job":
            # The rule records an eviction in the Job, which outlasts the pod.
            rule = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
            head = {"apiVersion": "batch/v1", "kind": "Job"}
            spec = {"suspend": True, "completionMode": "Indexed", "completions": nodes, "parallelism": nodes}
            spec["backoffLimit"] = 0
            rest = lifetime | {"podFailurePolicy": {"rules": [rule]}, "template": template}
        else:
            # With a backoffLimit, the operator would delete a failed pod before its status is read.
            head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
            workers = {"Worker": {"replicas": nodes, "restartPolicy": "Never"}}
            spec = {"runPolicy": {"suspend": True}, "pytorchReplicaSpecs": workers}
            rest = {
                "runPolicy": lifetime | {"cleanPodPolicy": "Running"},
                "pytorchReplicaSpecs": {"Worker": {"template": template}},
            }
        queue = {QUEUE_LABEL: self.settings.queue} if self.settings.queue else {}
        fixed = head | {"metadata": self._metadata(), "spec": spec}
        defaults = {"metadata": {"labels": queue}, "spec": rest}
        return _with_patch(fixed, defaults, self.settings.job_patch, "kubernetes.job_patch")

    def companions(self, variables: dict[str, str], owner: Object | None = None) -> list[Object]:
        """Return the Secret and, unless the operator makes its own, the Service. `owner` owns both."""
        head = {"apiVersion": "v1", "kind": "Secret", "metadata": self._metadata(owner)}
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {JOB_LABEL: self.name}}
        service = head | {"kind": "Service", "spec": spec}
        secret = head | {"immutable": True, "stringData": variables}
        return [secret, service] if self.settings.kind == "job" else [secret]

    def template(self) -> Object:
        settings, is_job = self.settings, self.settings.kind == "job"
        index = f"annotations['{INDEX_ANNOTATION}']" if is_job else f"labels['{INDEX_LABEL}']"
        fields = {"INDEX": f"metadata.{index}", "NODE": "spec.nodeName", "ADDRESS": "status.podIP"}
        own = [
            {"name": f"SEATRIAL_{name}", "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for name, path in fields.items()
        ]
        containers = [{"name": CONTAINER, "command": self.command, "env": own}]
        fixed = {
            "metadata": {"labels": self._labels},
            "spec": _present(restartPolicy=is_job and "Never", containers=containers),
        }
        defaults = {"metadata": {"annotations": _LEAVE_ALONE}, "spec": self._pod_defaults()}
        template = _with_patch(fixed, defaults, settings.patch, "kubernetes.patch")
        container = template["spec"]["containers"][0]
        container["envFrom"] = [*container.get("envFrom", []), {"secretRef": {"name": self.name}}]
        return template

    def resources(self) -> Object:
        """Return the requests and the limits of a pod's trainer, after the user's patch."""
        return dict(self.template()["spec"]["containers"][0].get("resources", {}))

    def _pod_defaults(self) -> Object:
        settings, wanted = self.settings, self.wanted
        volumes = [{"name": "shm", "emptyDir": _present(medium="Memory", sizeLimit=settings.shm_size)}]
        mounts = [{"name": "shm", "mountPath": "/dev/shm"}]
        for number, (claim, folder) in enumerate(settings.claims.items()):
            volumes.append({"name": f"shared-{number}", "persistentVolumeClaim": {"claimName": claim}})
            mounts.append({"name": f"shared-{number}", "mountPath": str(folder)})
        container = {
            "name": CONTAINER,
            "image": settings.image,
            "env": [{"name": name, "value": as_text(value)} for name, value in _user_variables().items()],
            "resources": self._training_resources() if wanted.training else self._shard_resources(),
            "volumeMounts": mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        elsewhere = {
            "labelSelector": {"matchLabels": {JOB_LABEL: self.name}},
            "topologyKey": "kubernetes.io/hostname",
        }
        apart = {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": elsewhere}]
        }
        for_shards = None if wanted.training else settings.transcode_node_selector
        return {
            "containers": [container],
            "volumes": volumes,
            # What the pods write to the shared folders must belong to the pipeline's user.
            "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()}
            | _present(supplementalGroups=sorted(set(os.getgroups()) - {os.getgid()})),
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            # The first keeper ends the job on time. This is for a pod that hangs.
            "activeDeadlineSeconds": round(wanted.minutes * 60 + join_seconds(settings) + _GRACE_SECONDS),
            "enableServiceLinks": False,
            "automountServiceAccountToken": settings.service_account is not None,
        } | _present(
            subdomain=settings.kind == "job" and self.name,
            affinity=wanted.nodes > 1 and {"podAntiAffinity": apart},
            nodeSelector=settings.node_selector if for_shards is None else for_shards,
            tolerations=settings.tolerations,
            serviceAccountName=settings.service_account,
            priorityClassName=settings.priority_class,
        )

    def _shard_resources(self) -> Object:
        cpus = self.wanted.cpus_per_node
        most = {
            side: {"cpu": None, "memory": f"{cpus * gibibytes}Gi"}
            for side, gibibytes in _SHARD_GIBIBYTES_PER_CPU.items()
        }
        resources = scaled_down(self._training_resources(), most)
        for amounts in resources.values():
            if "cpu" in amounts:
                amounts["cpu"] = str(cpus)
        return resources

    def _training_resources(self) -> Object:
        settings, wanted = self.settings, self.wanted
        both = {settings.gpu_resource: str(wanted.gpus_per_node)} if wanted.gpus_per_node else {}
        both |= settings.resources
        requests = _present(cpu=settings.cpus or str(wanted.cpus_per_node), memory=settings.memory) | both
        return _present(requests=requests, limits=_present(memory=settings.memory_limit) | both)


def _user_variables() -> dict[str, str]:
    """The image's /etc/passwd does not know the user, and torch asks for a name and a home."""
    with suppress(KeyError, OSError):
        return {"HOME": "/tmp", "USER": getpass.getuser()}
    return {"HOME": "/tmp", "USER": str(os.getuid())}
