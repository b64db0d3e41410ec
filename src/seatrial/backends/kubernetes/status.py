"""What the API server shows of one job at one moment."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from seatrial.backends.kubernetes.api import Api, Object
from seatrial.backends.kubernetes.manifests import (
    INDEX_ANNOTATION,
    INDEX_LABEL,
    JOB_LABEL,
    MANAGED_BY,
    QUEUE_LABEL,
)

_FINISHED = ("Complete", "Succeeded", "Failed", "FailureTarget")


class Wait(NamedTuple):
    cause: str
    """What the job ends with if this lasts."""
    text: str
    limit: Literal["now", "short", "start", "queue", "none"]
    """How long it may last: not at all, briefly, `start_seconds`, `queue_seconds` or for ever."""
    node: str | None = None


def message_of(found: Object) -> str:
    """Return what a condition, an event or a container's state says."""
    return " ".join(str(found.get("message") or found.get("reason") or "").split()).rstrip(".")[:400]


def condition(found: Object, kind: str, status: str = "True") -> Object | None:
    conditions = found.get("status", {}).get("conditions") or []
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


@dataclass(frozen=True)
class Pod:
    found: Object

    @property
    def name(self) -> str:
        return str(self.found["metadata"]["name"])

    @property
    def index(self) -> int:
        metadata = self.found["metadata"]
        return int(
            metadata.get("annotations", {}).get(INDEX_ANNOTATION) or metadata["labels"].get(INDEX_LABEL, 0)
        )

    @property
    def node(self) -> str | None:
        return str(self.found["spec"]["nodeName"]) if self.found["spec"].get("nodeName") else None

    @property
    def status(self) -> Object:
        return dict(self.found.get("status", {}))

    @property
    def is_leaving(self) -> bool:
        return "deletionTimestamp" in self.found["metadata"]

    @property
    def is_live(self) -> bool:
        """False once it has ended, or should have: a lost node never says that its pods have gone."""
        due = self.found["metadata"].get("deletionTimestamp")
        overdue = due and datetime.fromisoformat(due).timestamp() < time.time()
        return self.status.get("phase") not in ("Succeeded", "Failed") and not overdue

    def states(self, state: str) -> Iterator[Object]:
        """Yield the details of each container that is `waiting`, `running` or `terminated`."""
        for each in self.status.get("initContainerStatuses", []) + self.status.get("containerStatuses", []):
            if state in each.get("state", {}):
                yield each["state"][state]


@dataclass(frozen=True)
class JobStatus:
    name: str
    workload: Object | None
    pods: list[Pod]
    all_events: Callable[[], list[Object]]
    queue_wait: Wait | None = None
    """What Kueue says of the job, if it was asked."""

    @cached_property
    def events(self) -> list[Object]:
        """The events of the job and its pods, oldest first. They outlast a pod by about an hour."""
        ours = [e for e in self.all_events() if e["involvedObject"].get("name", "").startswith(self.name)]
        return sorted(ours, key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")

    def event(self, *reasons: str) -> Object | None:
        return next((event for event in reversed(self.events) if event.get("reason") in reasons), None)

    @property
    def queue(self) -> str | None:
        """The queue of Kueue that admits the job."""
        return self.workload["metadata"]["labels"].get(QUEUE_LABEL) if self.workload else None

    @property
    def is_suspended(self) -> bool:
        spec: Object = self.workload["spec"] if self.workload else {}
        return bool((spec.get("runPolicy") or spec).get("suspend"))

    @property
    def admitted_at(self) -> float:
        """When the workload last stopped being suspended, or 0."""
        when = (condition(self.workload or {}, "Suspended", "False") or {}).get("lastTransitionTime")
        return datetime.fromisoformat(when).timestamp() if when else 0

    @property
    def outcome(self) -> Object | None:
        """The condition in which the workload has ended."""
        return next(filter(None, (condition(self.workload or {}, kind) for kind in _FINISHED)), None)

    @property
    def is_final(self) -> bool:
        """Whether the job and its pods have all ended, so that their statuses will not change."""
        return bool(self.outcome or not self.workload) and not any(pod.is_live for pod in self.pods)

    @property
    def placed(self) -> list[Pod]:
        """The pods that have a node."""
        return [pod for pod in self.pods if pod.node and not pod.is_leaving]


def read_statuses(api: Api, resource: str, names: list[str]) -> dict[str, JobStatus]:
    """Read any number of jobs with two requests, and one more if any is asked for its events."""
    selector = ",".join(f"{label}={value}" for label, value in MANAGED_BY.items())
    workloads = {each["metadata"]["name"]: each for each in api.items(resource, labelSelector=selector)}
    pods: dict[str, list[Pod]] = {name: [] for name in names}
    for found in api.items("pods", labelSelector=selector):
        pods.get(found["metadata"]["labels"].get(JOB_LABEL), []).append(Pod(found))
    return {name: JobStatus(name, workloads.get(name), pods[name], api.recent_events) for name in names}
