"""The nodes' reports, and the sanity gate's window on their GPUs' readings."""

import time

from seatrial.job.stopping import Watch
from seatrial.runs import sanity
from seatrial.runs.attempt import Attempt
from seatrial.runs.sanity import Sanity
from seatrial.runs.telemetry import NodeReport, read_node


def node_reports(attempt: Attempt) -> list[NodeReport]:
    return [read_node(attempt.node_file(index)) for index in range(attempt.spec.run.shape.nodes)]


class GateWindow:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.rules = attempt, attempt.spec.supervisor.sanity_gate
        self.active = attempt.spec.device == "gpu" and self.rules.action != "off"
        self.result: Sanity | None = None
        self._opened: tuple[float, float, int] | None = None

    def advance(self, watch: Watch, now: float) -> Sanity | None:
        """Return the finding if the window has just closed."""
        if not self.active or self.result:
            return None
        if self._opened is None:
            if watch.step >= self.attempt.spec.resumed_from + max(1, self.rules.warmup_steps):
                self._opened = (time.time(), watch.progressed_at, watch.step)
            return None
        time_of_day, start, step = self._opened
        if now - start < self.rules.window:
            return None
        rate = (watch.step - step) / (watch.progressed_at - start) if watch.progressed_at > start else None
        self.result = sanity.assess(node_reports(self.attempt), time_of_day, time.time(), rate)
        return self.result

    def final(self, nodes: list[NodeReport]) -> Sanity | None:
        return (
            sanity.with_memory(self.result or sanity.too_short(self.rules.window), nodes)
            if self.active
            else None
        )
