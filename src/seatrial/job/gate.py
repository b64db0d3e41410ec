"""The sanity gate during a training: after the warm-up, it assesses one window of GPU samples."""

import time

from seatrial.job.progress import TrainerProgress
from seatrial.runs import sanity
from seatrial.runs.attempt import Attempt
from seatrial.runs.sanity import Sanity
from seatrial.runs.telemetry import NodeReport


class GateWindow:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.rules = attempt, attempt.spec.supervisor.sanity_gate
        self.active = attempt.spec.device == "gpu" and self.rules.action != "off"
        self.result: Sanity | None = None
        self._opened: tuple[float, float, int] | None = None
        """The time of day, the monotonic time and the step at which the window opened."""

    def advance(self, progress: TrainerProgress, now: float) -> Sanity | None:
        """Return the finding if the window has just closed."""
        if not self.active or self.result:
            return None
        if self._opened is None:
            if progress.step >= self.attempt.spec.resumed_from + max(1, self.rules.warmup_steps):
                self._opened = (time.time(), progress.progressed_at, progress.step)
            return None
        time_of_day, start, step = self._opened
        if now - start < self.rules.window:
            return None
        seconds = progress.progressed_at - start
        steps_per_second = (progress.step - step) / seconds if seconds > 0 else None
        self.result = sanity.assess(self.attempt.node_reports(), time_of_day, time.time(), steps_per_second)
        return self.result

    def final(self, nodes: list[NodeReport]) -> Sanity | None:
        if not self.active:
            return None
        return sanity.with_memory(self.result or sanity.too_short(self.rules.window), nodes)
