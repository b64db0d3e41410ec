"""What the supervisor gathers beside the logs: checkpoints as they complete, and the GPUs' readings."""

import time

from seatrial.job.stopping import Watch
from seatrial.runs import checkpoints, sanity
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoints import SavedCheckpoint
from seatrial.runs.sanity import Sanity
from seatrial.runs.telemetry import NodeReport, read_node


class NewCheckpoints:
    """The checkpoints that this attempt wrote. What a resumed attempt finds there is not its evidence."""

    def __init__(self, attempt: Attempt) -> None:
        self.output_dir, self.rule = attempt.spec.output_dir, attempt.spec.checkpoints
        self._before = checkpoints.complete_checkpoints(self.output_dir, self.rule)
        # A folder for each step is written once; a file such as latest.pt is written again.
        self._settled = {saved.path for saved in self._before if saved.step is not None}
        self.saving = False

    def scan(self) -> list[SavedCheckpoint]:
        """Return the checkpoints completed since the last scan."""
        found, self.saving = [], False
        for path in checkpoints.candidates(self.output_dir, self.rule):
            if str(path.relative_to(self.output_dir)) in self._settled:
                continue
            saved = checkpoints.inspect(path, self.output_dir, self.rule)
            if saved is None:
                self.saving = True
            elif saved not in self._before:
                self._settled.add(saved.path)
                found.append(saved)
        return found

    def on_disk(self) -> list[SavedCheckpoint]:
        now = checkpoints.complete_checkpoints(self.output_dir, self.rule)
        return [saved for saved in now if saved not in self._before]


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
