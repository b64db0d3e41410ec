"""When to stop a run. Lines and clock readings go in; a decision comes out."""

import time
from collections import Counter, deque
from itertools import pairwise
from typing import NamedTuple

from seatrial.logs.crash import is_cancel_notice, is_crash
from seatrial.logs.lines import Stream
from seatrial.logs.steps import StepReader
from seatrial.runs.markers import StopReason
from seatrial.runs.spec import Spec
from seatrial.runs.telemetry import TaskExit, parse_exit

# Seconds for a crashing rank to finish its traceback, and for a trainer at its last step to exit by itself.
CRASH_GRACE = 3
EXIT_GRACE = 5
# A scheduler signals each node separately, so a task can be gone before the supervisor's own signal comes.
SIGNAL_GRACE = 2
_REMEMBERED = 10_000
_BY_SIGTERM = (-15, 143)


class Decision(NamedTuple):
    reason: StopReason
    detail: str


class Watch:
    """Times are seconds on a monotonic clock."""

    def __init__(self, spec: Spec, now: float, deadline: float | None) -> None:
        self.spec, self.deadline = spec, deadline
        self.reader = StepReader(spec.logs, spec.log_variables | {"resumed_from": spec.resumed_from})
        self.step = spec.resumed_from
        self.loss: float | None = None
        self.exits: dict[int, TaskExit] = {}
        self.checkpoints = 0
        """How many hold trained state."""
        self.saving = self.parts_to_come = self.wants_more_steps = False
        self.last_save_done = True
        self.began = self.progressed_at = now
        self.first_step: int | None = None
        self.first_step_at: float | None = None
        self._history: list[tuple[int, float]] = []
        """The first steps that were logged, each with when it was read."""
        self._step_at_floor: int | None = None
        self._recent: deque[tuple[int, float]] = deque(maxlen=50)
        self._format: str | None = None
        self._longest_pause = 0.0
        self._nonfinite: str | None = None
        self._crash: tuple[float, str] | None = None
        self._evidence_at: float | None = None
        self._signal_due: float | None = None

    def read(self, line: str, stream: Stream, now: float) -> None:
        if stream == "err" and (ended := parse_exit(line)):
            if ended.code in _BY_SIGTERM:
                self._expect_signal(now)
            self.exits.setdefault(ended.task, ended)
        elif stream == "err" and is_cancel_notice(line):
            self._expect_signal(now)
        # With a waiver, a traceback may be the harmless one; a real crash shows when its process exits.
        elif stream == "err" and not (self._crash or self.spec.waive) and is_crash(line):
            self._crash = (now, line.strip()[:200])
        step = self.reader.feed(line, stream)
        if step is None:
            return
        if self._format not in (None, self.reader.name):
            # The steps so far were counted by a format that fits worse, and may be far ahead.
            self.step = self.spec.resumed_from
            self._recent.clear()
            self._history, self.first_step = [], None
        self._format = self.reader.name
        if self.first_step is None and not step.nonfinite:
            self.first_step, self.first_step_at = step.step, now
        if step.nonfinite:
            self._nonfinite = (
                self._nonfinite or f"the loss or gradient norm is not finite at step {step.step}"
            )
        elif step.loss is not None:
            self.loss = step.loss
        if step.step > self.step:
            if self._recent:
                self._longest_pause = max(self._longest_pause, now - self.progressed_at)
            self.step, self.progressed_at = step.step, now
            self._recent.append((step.step, now))
            self._history += [(step.step, now)] * (len(self._history) < _REMEMBERED)
            if self.at_floor and self._step_at_floor is None:
                self._step_at_floor = step.step

    def _expect_signal(self, now: float) -> None:
        if self._signal_due is None and not self.failed_task:
            self._signal_due = now + SIGNAL_GRACE

    @property
    def step_seconds(self) -> float | None:
        """Return the mean time of the latest steps, by our own clock."""
        if len(self._recent) < 2:
            return None
        (first, start), (last, end) = self._recent[0], self._recent[-1]
        return (end - start) / (last - first)

    @property
    def seconds_of_steps(self) -> float:
        return 0 if self.first_step_at is None else self.progressed_at - self.first_step_at

    def step_at(self, time_of_day: float) -> int:
        """Return the step that the log had come to by then."""
        then = time_of_day - time.time() + time.monotonic()
        if then >= self.progressed_at:
            return self.step
        return max((step for step, at in self._history if at <= then), default=self.spec.resumed_from)

    @property
    def jump(self) -> tuple[int, int] | None:
        """Return two logged steps that are too far apart for the recipe, or for the time between them."""
        marks = [(self.spec.resumed_from, self.began), *self._history]
        gaps = [(b[0] - a[0], b[1] - a[1], a[0]) for a, b in pairwise(marks)]
        repeated = Counter(gap for gap, _, _ in gaps)
        for place, (gap, seconds, start) in enumerate(gaps):
            paces = [took / steps for steps, took, _ in gaps[1:place]]
            hasty = len(paces) > 1 and min(paces) > 0.05 and gap >= 4 and seconds < gap * min(paces) / 3
            if hasty or (gap > self.spec.silent_steps + 1 and repeated[gap] + repeated[gap + 1] == 1):
                return start, start + gap
        return None

    @property
    def crashing(self) -> bool:
        return bool(self._crash or self.failed_task)

    @property
    def at_floor(self) -> bool:
        return self.spec.stop_step is not None and self.reader.iters >= self.spec.stop_step

    @property
    def failed_task(self) -> TaskExit | None:
        return next((ended for ended in self.exits.values() if ended.code), None)

    @property
    def finished(self) -> bool:
        """Tell whether every trainer process has exited."""
        return 0 in self.exits if self.spec.kind == "driver" else len(self.exits) == self.spec.tasks

    def patience(self) -> float:
        """Return the seconds without a new step that make a hang."""
        rules = self.spec.supervisor.watchdog
        if self.step_seconds is None:
            return rules.first_step
        # Logs thin out without warning, so allow for the recipe's longest silence too.
        thinned = 2 * self.spec.silent_steps * self.step_seconds
        # The first steps of a run with a save at its stop step have shown no checkpoint pause yet.
        saving = rules.checkpoint if self.saving or (self.at_floor and not self.checkpoints) else 0
        return max(rules.at_least, rules.factor * self._longest_pause, thinned) + saving

    def _may_stop(self, now: float) -> bool:
        """Tell whether the trainer has nothing left to show. Its last save is evidence too."""
        going_on = self.step > (self._step_at_floor or self.step)
        if self.parts_to_come or not (self.last_save_done or going_on):
            return False
        self._evidence_at = self._evidence_at or now
        waited = now - self._evidence_at
        if self.wants_more_steps:
            return waited >= EXIT_GRACE + 4 * (self.step_seconds or 0)
        return self.step != self.spec.stop_step or waited >= EXIT_GRACE + self.spec.profiler_seconds

    def decide(self, now: float) -> Decision | None:
        if self._nonfinite:
            return Decision("nonfinite", self._nonfinite)
        if failed := self.failed_task:
            if self._signal_due is not None and now < self._signal_due:
                return None
            return Decision("crash", f"task {failed.task} on {failed.node} exited with code {failed.code}")
        if self._crash:
            return Decision("crash", self._crash[1]) if now - self._crash[0] >= CRASH_GRACE else None
        if self.at_floor and self.checkpoints and self._may_stop(now):
            return Decision("evidence", f"{self.step} iterations and a complete checkpoint")
        if self.deadline is not None and now >= self.deadline:
            return Decision("wall_clock", "the time limit is near")
        watching = self.spec.supervisor.watchdog.enabled or (self.at_floor and self.checkpoints)
        if watching and now - self.progressed_at > self.patience():
            return Decision(
                "hang", f"no new step for {now - self.progressed_at:.0f} s after step {self.step}"
            )
        return None
