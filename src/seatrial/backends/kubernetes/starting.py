"""Getting our jobs started without a gang scheduler, and giving up those that never will.

Jobs of several pods are admitted one at a time, so that no two hold half of what the other needs.
"""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from seatrial.backends.base import Resources
from seatrial.backends.gang.records import GivenUp, JobFolder
from seatrial.backends.kubernetes.api import Api, RefusedError
from seatrial.backends.kubernetes.faults import why_waiting
from seatrial.backends.kubernetes.manifests import JobManifests
from seatrial.backends.kubernetes.status import JobStatus, Wait
from seatrial.config.kubernetes import Kubernetes

log = logging.getLogger(__name__)

SHORT_SECONDS = 60
"""How long a fault may last that is unlikely to clear, such as a registry that does not answer."""


def allowed_seconds(settings: Kubernetes, wait: Wait) -> float:
    seconds = {
        "now": 0,
        "short": min(SHORT_SECONDS, settings.start_seconds),
        "start": settings.start_seconds,
        "queue": settings.queue_seconds,
        "none": math.inf,
    }
    return seconds[wait.limit]


@dataclass
class Starter:
    """One job that this process has submitted or picked up, until it runs."""

    api: Api
    folder: JobFolder
    manifests: JobManifests
    variables: Callable[[Resources], dict[str, str]]
    has_companions: bool = False
    """Whether its Secret and its Service are known to be there."""
    behind: frozenset[str] = frozenset()
    """Our jobs that were running when it was suspended again. It waits until one of them has ended."""
    waiting: tuple[str, float] = ("", 0)
    """The limit that applies to it, and since when."""

    def is_placing(self, status: JobStatus) -> bool:
        """Tell whether it is a job of several pods that has been admitted, and still lacks nodes."""
        nodes = self.folder.order.nodes
        return nodes > 1 and not status.is_suspended and len(status.placed) < nodes

    def advance(self, status: JobStatus, running: frozenset[str], is_its_turn: bool) -> bool:
        """Admit, suspend or give up the job, as is due. Return whether it admitted several pods."""
        if not (self.has_companions or self._create_companions(status)):
            return False
        if status.queue or not status.is_suspended:
            self._limit_the_wait(status, running)
            return False
        self.waiting, is_gang = ("", 0), self.folder.order.nodes > 1
        if status.pods or (self.behind and self.behind <= running):
            return False
        if is_its_turn or not is_gang:
            self._suspend(False)
        return is_gang and is_its_turn

    def _create_companions(self, status: JobStatus) -> bool:
        for manifest in self.manifests.companions(self.variables(self.manifests.wanted), status.workload):
            try:
                self.api.create(manifest)
            except RefusedError as error:
                if error.status != 409:
                    cause = "quota_exceeded" if "exceeded quota" in error.message else "pod_failed"
                    self._give_up(Wait(cause, f"its {manifest['kind']} was refused: {error.message}", "now"))
                    return False
        self.has_companions = True
        return True

    def _limit_the_wait(self, status: JobStatus, running: frozenset[str]) -> None:
        wait, now = why_waiting(status, self.folder.order.nodes), time.monotonic()
        # Waiting for our own jobs to end is no fault of the cluster's.
        if wait.limit != self.waiting[0] or (wait.limit == "queue" and running):
            self.waiting = wait.limit, now
        if now - self.waiting[1] < allowed_seconds(self.manifests.settings, wait):
            return
        if wait.cause in ("partly_scheduled", "quota_exceeded") and running and not status.queue:
            log.info("%s gives its nodes back until another job has ended: %s", status.name, wait.text)
            self._suspend(True)
            self.behind = running
        else:
            self._give_up(wait)

    def _suspend(self, suspend: bool) -> None:
        resource, spec = self.folder.order.place["resource"], {"suspend": suspend}
        body = {"spec": spec if resource == "jobs" else {"runPolicy": spec}}
        self.api.call("PATCH", f"{resource}/{self.folder.path.name}", body)

    def _give_up(self, wait: Wait) -> None:
        """From here on the job counts as ended, and collecting it removes it."""
        GivenUp(cause=wait.cause, detail=wait.text, node=wait.node).save(self.folder.given_up_file)
