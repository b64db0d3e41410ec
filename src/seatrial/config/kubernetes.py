"""The config's `kubernetes` section."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, PositiveFloat

from seatrial.config.base import AnyCase, UserPath
from seatrial.config.gang import GangSettings
from seatrial.secrets import is_secret

# Below these fields of a manifest, a number or `true` is text.
_TEXT_FIELDS = {
    *("name", "key", "value", "values", "command", "args", "subPath", "claimName", "secretName"),
    *("labels", "annotations", "matchLabels", "nodeSelector", "volumeAttributes", "options"),
    *("requests", "limits", "sizeLimit"),
}


def _typed(value: Any) -> Any:
    """Give a part of a manifest its numbers and booleans back. The config's reader keeps all as text."""
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if isinstance(value, dict):
        return {key: item if key in _TEXT_FIELDS else _typed(item) for key, item in value.items()}
    is_typed = isinstance(value, str) and re.fullmatch(r"true|false|-?\d{1,18}", value.lower())
    return yaml.safe_load(value.lower()) if is_typed else value


def _without_secrets(value: Any) -> Any:
    """Refuse a secret variable anywhere in a part of a manifest, which the results and the cluster store."""
    if isinstance(value, dict):
        if value.get("value") and is_secret(name := str(value.get("name")), str(value["value"])):
            raise ValueError(
                f"{name} would be stored with the results. Take it from a Secret with `valueFrom`, "
                "or export it in your shell and name it in `kubernetes.export`"
            )
        _without_secrets(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            _without_secrets(item)
    return value


def _quantity(text: str) -> str:
    if not re.fullmatch(r"\d{1,18}(\.\d{1,9})?([mkMGTP]|[KMGTP]i)?", text):
        raise ValueError(f"{text[:20]!r} is not a quantity as Kubernetes writes it, such as 8, 500m or 200Gi")
    return text


def _bytes(text: str) -> str:
    if re.fullmatch(r"[\d.]+m|[\d.]{1,6}", text):
        raise ValueError(f"Kubernetes reads {text!r} as less than a megabyte. Add a unit, as in 200Gi")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise ValueError(f"{text[:60]!r} is not a name in Kubernetes, which has small letters, digits and -")
    return text


def _one_claim_for_a_folder(claims: dict[str, Path]) -> dict[str, Path]:
    if len(set(claims.values())) < len(claims):
        raise ValueError("two claims have the same folder. Give each its own")
    return claims


ObjectName = Annotated[str, AfterValidator(_name)]
Quantity = Annotated[str, AfterValidator(_quantity)]
Bytes = Annotated[Quantity, AfterValidator(_bytes)]
Fragment = Annotated[dict[str, Any], AfterValidator(_typed), AfterValidator(_without_secrets)]
WorkloadKind = Literal["job", "pytorchjob"]


class Kubernetes(GangSettings):
    """What each job asks Kubernetes for. None of it is part of a run's identity."""

    kind: Annotated[WorkloadKind, AnyCase] = "job"
    """An Indexed Job, or a PyTorchJob of Kubeflow's training operator."""
    context: str | None = None
    """By default the current one of your kubeconfig, or the pipeline's own pod's account."""
    namespace: ObjectName | None = None
    """By default the context's."""
    image: str | None = None
    """It supplies the system's libraries. Seatrial and the trainer's environment come from the claims."""
    claims: Annotated[dict[ObjectName, UserPath], AfterValidator(_one_claim_for_a_folder)] = {}
    """Each volume claim, and the folder at which this machine has the same volume."""
    gpu_resource: str = "nvidia.com/gpu"
    resources: dict[str, Quantity] = {}
    """More for each pod that trains, such as vpc.amazonaws.com/efa."""
    cpus: Quantity | None = None
    """For each pod; by default the recipe's for its GPUs."""
    memory: Bytes | None = None
    """What each pod that trains requests."""
    memory_limit: Bytes | None = None
    shm_size: Bytes | None = None
    """The size of /dev/shm; by default all the memory that the pod may use."""
    node_selector: dict[str, str] = {}
    transcode_node_selector: dict[str, str] | None = None
    """For transcoding shards; by default `node_selector`."""
    tolerations: list[Fragment] = []
    service_account: ObjectName | None = None
    priority_class: ObjectName | None = None
    queue: ObjectName | None = None
    """A LocalQueue of Kueue."""
    patch: Fragment = {}
    """Laid over the pod template, which has `metadata` and `spec`."""
    job_patch: Fragment = {}
    """Laid over the Job or PyTorchJob."""
    start_seconds: PositiveFloat = 900
    """How long some of a job's pods may hold nodes while the rest are not running."""
    queue_seconds: PositiveFloat = 4 * 3600
    """How long a job that holds no node waits for busy nodes or a quota. Kueue's queue has no limit."""
