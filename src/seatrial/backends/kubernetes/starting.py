"""Getting our jobs started without a gang scheduler, and giving up those that never will.

Jobs of several pods are let in one at a time, so that no two hold half of what the other needs.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from seatrial.backends.gang.records import GivenUp, JobFolder
from seatrial.backends.kubernetes.api import Api, RefusedError
from seatrial.backends.kubernetes.faults import Wait, why_waiting
from seatrial.backends.kubernetes.manifests import Manifests
from seatrial.backends.kubernetes.sighting import Sighting
from seatrial.config.kubernetes import Kubernetes

log = logging.getLogger(__name__)

SHORT_SECONDS = 60
"""How long a fault may last that is unlikely to pass, such as a registry that does not answer."""


def patience(settings: Kubernetes, wait: Wait) -> float:
    short = min(SHORT_SECONDS, settings.start_seconds)
    return {"now": 0, "short": short, "start": settings.start_seconds, "queue": settings.queue_seconds}[
        wait.limit
    ]


@dataclass
class Starter:
    """One job that this process has submitted or picked up, until it runs."""

    api: Api
    folder: JobFolder
    manifests: Manifests
    variables: Callable[[], dict[str, str]]
    is_complete: bool = False
    """Whether its Secret and its Service are known to be there."""
    behind: frozenset[str] = frozenset()
    """The jobs of ours that were running when it was put back. It waits until one of them has ended."""
    waiting: tuple[str, float] = ("", 0)
    """The limit that applies to it, and since when."""

    def is_placing(self, sighting: Sighting) -> bool:
        nodes = self.folder.order.nodes
        return nodes > 1 and not sighting.is_suspended and len(sighting.placed) < nodes

    def advance(self, sighting: Sighting, running: frozenset[str], is_its_turn: bool) -> bool:
        """Do what is due, and tell whether that was to let in a job of several pods."""
        if not (self.is_complete or self._complete(sighting)):
            return False
        if not sighting.is_suspended:
            self._mind_the_time(sighting, running)
            return False
        self.waiting, is_gang = ("", 0), self.folder.order.nodes > 1
        if sighting.queue or sighting.pods or (self.behind and self.behind <= running):
            return False
        if is_its_turn or not is_gang:
            self._suspend(False)
        return is_gang and is_its_turn

    def _complete(self, sighting: Sighting) -> bool:
        for manifest in self.manifests.companions(self.variables(), sighting.workload):
            try:
                self.api.create(manifest)
            except RefusedError as error:
                if error.status != 409:
                    cause = "quota_exceeded" if "exceeded quota" in error.message else "pod_failed"
                    self._give_up(Wait(cause, f"its {manifest['kind']} was refused: {error.message}", "now"))
                    return False
        self.is_complete = True
        return True

    def _mind_the_time(self, sighting: Sighting, running: frozenset[str]) -> None:
        wait, now = why_waiting(sighting, self.folder.order.nodes), time.monotonic()
        # Waiting for our own jobs to end is no fault of the cluster's.
        if wait.limit != self.waiting[0] or (wait.limit == "queue" and running):
            self.waiting = wait.limit, now
        if now - self.waiting[1] < patience(self.manifests.settings, wait):
            return
        if wait.cause in ("partly_scheduled", "quota_exceeded") and running and not sighting.queue:
            log.info("%s gives its nodes back until another job has ended: %s", sighting.name, wait.text)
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
