"""Submitting, following and removing jobs on Kubernetes."""

import json
import shlex
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import yaml

from seatrial import owned
from seatrial.backends.base import (
    JobState,
    NoAnswerError,
    NotSubmittedError,
    QueueFullError,
    Request,
    Resources,
)
from seatrial.backends.gang.backend import GangBackend, job_name, job_of, open_folders
from seatrial.backends.gang.ending import EndReason, explain, first_fault
from seatrial.backends.gang.records import FolderSnapshot, JobFolder
from seatrial.backends.gang.wire import KEY_VARIABLE
from seatrial.backends.kubernetes import faults, kueue, site
from seatrial.backends.kubernetes.api import Api, RefusedError
from seatrial.backends.kubernetes.manifests import CONTAINER, JobManifests, join_seconds, keeper_command
from seatrial.backends.kubernetes.starting import Starter
from seatrial.backends.kubernetes.status import JobStatus, read_statuses
from seatrial.config.kubernetes import Kubernetes
from seatrial.config.settings import Settings
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job

_STATUS_SECONDS = 15
"""How long after its keepers' end a job's pods may take to show their last status."""


class KubernetesBackend(GangBackend):
    def __init__(self, settings: Settings) -> None:
        self.section = settings.kubernetes or Kubernetes()
        super().__init__(settings, self.section)
        self.api = Api(self.section.context or "", self.section.namespace or "")
        self._apis: dict[tuple[str, str], Api] = {}
        self._starters: dict[JobFolder, Starter] = {}
        self._lock = threading.RLock()

    def _api(self, folder: JobFolder) -> Api:
        place = folder.order.place["context"], folder.order.place["namespace"]
        return self._apis.setdefault(place, Api(*place))

    def _manifests(self, request: Request, name: str) -> JobManifests:
        return JobManifests(self.section, name, request.resources, keeper_command(request.folder / name))

    def _statuses(self, folders: Iterable[JobFolder]) -> dict[JobFolder, JobStatus]:
        groups: dict[tuple[Api, str], list[JobFolder]] = {}
        for folder in dict.fromkeys(folders):
            groups.setdefault((self._api(folder), folder.order.place["resource"]), []).append(folder)
        statuses: dict[JobFolder, JobStatus] = {}
        for place, group in groups.items():
            by_name = read_statuses(*place, [folder.path.name for folder in group])
            by_name = kueue.with_queue_waits(place[0], by_name)
            statuses |= {folder: by_name[folder.path.name] for folder in group}
        return statuses

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        refusals = super().refusals(plan, runs)
        if not self.section.image:
            refusals.append("Kubernetes needs an image. Set `kubernetes.image` in the config.")
        return refusals

    def check(self, plan: Plan, runs: list[Run]) -> Iterator[Finding]:
        refusals = self.refusals(plan, runs)
        yield from map(Finding, refusals)
        shapes = list(dict.fromkeys(self.resources(plan, run) for run in runs))
        yield from site.inspect_cluster(self.api, self.section, plan, shapes)

    def ping(self, wanted: Resources) -> None:
        read_statuses(self.api, f"{self.section.kind}s", [])

    def render(self, request: Request) -> str:
        manifests = self._manifests(request, job_name(request.token, "0000"))
        hidden = dict.fromkeys(
            [KEY_VARIABLE, *sorted(self.exported_variables(request.resources))], "(hidden)"
        )
        objects = [manifests.workload(), *manifests.companions(hidden)]
        if namespace := self.section.namespace:
            for each in objects:
                each["metadata"] = each["metadata"] | {"namespace": namespace}
        command = " ".join(shlex.join(request.command).splitlines())
        # Through JSON, so that no part is written as an alias of another.
        text = yaml.safe_dump_all(
            json.loads(json.dumps(objects)), sort_keys=False, explicit_start=True, width=200
        )
        return f"# Once all pods are there, the first runs: {command}\n{text.rstrip()}"

    def submit(self, request: Request) -> Job:
        with self._lock:
            job = self.find(request) or self._create(request)
            self.adopt(request)
            with suppress(NoAnswerError):  # otherwise the next poll admits it
                self.poll([job])
            return job

    def _create(self, request: Request) -> Job:
        if unsent := self.open_folder(request):  # its workload never reached the server
            unsent.adopt()
            owned.remove(unsent.path)
        place = {
            "context": self.api.context,
            "namespace": self.api.namespace,
            "resource": f"{self.section.kind}s",
        }
        folder = self.new_folder(request, place, join_seconds(self.section))
        try:
            self._api(folder).create(self._manifests(request, folder.path.name).workload())
        except RefusedError as error:
            owned.remove(folder.path)
            if "exceeded quota" in error.message:
                raise QueueFullError(error.message) from None
            raise NotSubmittedError(f"Kubernetes did not take the job: {error.message}") from None
        return job_of(folder)

    def adopt(self, request: Request) -> None:
        with self._lock:
            if (folder := self.open_folder(request)) and folder not in self._starters:
                kind = folder.order.place["resource"].removesuffix("s")
                manifests = self._manifests(request, folder.path.name)
                manifests = replace(manifests, settings=self.section.model_copy(update={"kind": kind}))
                self._starters[folder] = Starter(self._api(folder), folder, manifests, self.job_variables)

    def find(self, request: Request) -> Job | None:
        if (folder := self.open_folder(request)) is None:
            return None
        if self._statuses([folder])[folder].workload or folder.member_file(0).exists():
            return job_of(folder)
        return None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        with self._lock:
            asked = open_folders(jobs)
            # In this order: a keeper writes its last record before its pod ends.
            statuses = self._statuses([*self._starters, *asked])
            snapshots = {folder: folder.snapshot() for folder in statuses}
            live = {
                folder: status
                for folder, status in statuses.items()
                if not _has_ended(folder, snapshots[folder], status)
            }
            self._start(live, frozenset(folder.path.name for folder in live if snapshots[folder].started))
            return {
                folder.path.name: _state(folder, snapshots[folder], live[folder])
                for folder in asked
                if folder in live
            }

    def _start(self, live: dict[JobFolder, JobStatus], running: frozenset[str]) -> None:
        waiting = [
            starter
            for folder, starter in self._starters.items()
            if folder in live and live[folder].workload and folder.path.name not in running
        ]
        one_is_placing = any(starter.is_placing(live[starter.folder]) for starter in waiting)
        for starter in waiting:
            if starter.advance(live[starter.folder], running, is_its_turn=not one_is_placing):
                one_is_placing = True

    def cancel(self, job: Job) -> None:
        for folder, status in self._statuses(open_folders([job])).items():
            # A job that has ended is kept, since its status has yet to be collected.
            if not _has_ended(folder, folder.snapshot(), status):
                folder.cancel_file.touch()
                self._remove(folder, status)

    def _remove(self, folder: JobFolder, status: JobStatus) -> None:
        if status.workload:
            self._api(folder).delete(folder.order.place["resource"], status.workload)

    def conclude(self, jobs: dict[JobFolder, FolderSnapshot]) -> Iterator[tuple[JobFolder, EndReason]]:
        for folder, status in self._statuses(jobs).items():
            snapshot, was_given_up = jobs[folder], folder.given_up_file.exists()
            if not (
                was_given_up or status.is_final or time.time() - snapshot.last_sign_of_life > _STATUS_SECONDS
            ):
                continue
            why, fault = explain(folder, snapshot), first_fault(folder, snapshot)
            if not was_given_up:
                why = faults.explain(status, fault, snapshot, why)
            self._keep_evidence(folder, status, with_logs=why.kind != "completed")
            for pod in status.pods:
                if why.kind == "node_failure" and fault and pod.index == fault.index:
                    # No kubelet will confirm its end. If its keeper lives, it sees that it was collected.
                    self._api(folder).delete("pods", pod.found, gracePeriodSeconds=0)
            self._remove(folder, status)
            with self._lock:
                self._starters.pop(folder, None)
            yield folder, why

    def _keep_evidence(self, folder: JobFolder, status: JobStatus, with_logs: bool) -> None:
        """Store the statuses and the events, and none of the specs, into which a webhook may put secrets."""
        evidence = {
            "format": 1,
            "job": status.workload and status.workload.get("status"),
            "pods": {pod.name: {"node": pod.node, "status": pod.status} for pod in status.pods},
            "events": [
                {"of": event["involvedObject"]["name"]}
                | {key: event.get(key) for key in ("lastTimestamp", "reason", "message")}
                for event in status.events
            ],
        }
        owned.write(folder.path / "kubernetes.json", json.dumps(evidence, indent=1))
        with suppress(NoAnswerError):  # after one node that is out of reach, wait for no other
            for pod in (pod for pod in status.pods if with_logs and any(pod.states("terminated"))):
                with suppress(RefusedError):
                    if text := self._api(folder).log(pod.name, CONTAINER):
                        owned.write(folder.keeper_log(pod.index), text)

    def cancel_command(self, job: Job) -> str:
        for folder in open_folders([job]):
            place = folder.order.place
            options = [f"--{key}={place[key]}" for key in ("context", "namespace") if place[key]]
            return shlex.join(["kubectl", *options, "delete", place["resource"], job.id])
        return f"kubectl delete {self.section.kind} {job.id}"


def _has_ended(folder: JobFolder, snapshot: FolderSnapshot, status: JobStatus) -> bool:
    """A first keeper with a heartbeat is at work, even if its kubelet has lost touch with the API server."""
    if 0 in snapshot.ends or folder.given_up_file.exists():
        return True
    if snapshot.has_heartbeat:
        return False
    if snapshot.started:
        return bool(snapshot.ends) or not any(pod.index == 0 and pod.is_live for pod in status.pods)
    return status.workload is None or status.outcome is not None


def _state(folder: JobFolder, snapshot: FolderSnapshot, status: JobStatus) -> JobState:
    if snapshot.started:
        return JobState(True, "RUNNING")
    return JobState(False, f"PENDING ({faults.why_waiting(status, folder.order.nodes).text[:200]})")


BACKEND = KubernetesBackend
