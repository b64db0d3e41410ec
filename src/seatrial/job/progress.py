"""How far a running trainer has come, and whether it has failed, from the lines of its logs."""

import time
from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from seatrial.diagnosis.live import LiveDiagnosis
from seatrial.logs.crash import is_cancel_notice
from seatrial.logs.lines import Stream
from seatrial.runs.markers import Problem, Stop, StopReason
from seatrial.runs.spec import Spec
from seatrial.runs.telemetry import TaskExit, parse_exit

CRASH_GRACE_SECONDS = 3
"""The time that a crashing rank gets to finish its traceback."""
SIGNAL_GRACE_SECONDS = 2
"""A scheduler signals each node separately, so a task can be gone before our own signal comes."""
_SIGTERM_CODES = (-15, 143)
_REMEMBERED_STEPS = 10_000
_RECENT_STEPS = 50

# A counter has jumped if it gains this many steps at over this many times its best speed so far. That is only
# asked of steps that are long enough for the supervisor's clock to time.
_LEAST_JUMP_STEPS = 4
_IMPLAUSIBLE_SPEEDUP = 3
_SHORTEST_TIMED_STEP_SECONDS = 0.05


class Decision(NamedTuple):
    """Why the trainer is to be stopped."""

    reason: StopReason
    detail: str
    problem: Problem | None = None
    """A failure that the trainer's own output does not show."""
    agents_lost: bool = False
    """Whether the node agents have ended or were restarted, which is not the trainer's doing."""

    def marker(self, silent_seconds: float | None = None) -> Stop:
        stamp = datetime.now().isoformat(timespec="seconds")
        return Stop(reason=self.reason, stamp=stamp, detail=self.detail, silent_seconds=silent_seconds)


Goal = Callable[[float], Decision | None]
"""Asked at each tick, with the time, whether to stop a trainer that has not failed."""


class LoggedStep(NamedTuple):
    step: int
    read_at: float


class TrainerProgress:
    """Times are seconds on the monotonic clock."""

    def __init__(self, spec: Spec, now: float) -> None:
        self.spec = spec
        variables = spec.log_variables | {"resumed_from": spec.resumed_from}
        self.diagnosis = LiveDiagnosis(spec.logs, variables, spec.waive)
        self.step = spec.resumed_from
        self.loss: float | None = None
        self.minds_the_loss, self.crash_grace_seconds = True, CRASH_GRACE_SECONDS
        """A rehearsal changes these: its losses mean nothing, and a dying rank has an account to write."""
        self.began = self.progressed_at = now
        self.first_step: int | None = None
        self.first_step_at: float | None = None
        self.step_at_floor: int | None = None
        """The first step that was logged at or beyond the stop step."""
        self.longest_pause = 0.0
        """The most seconds that have passed between two logged steps."""
        self._exits: dict[int, TaskExit] = {}
        self._earliest: list[LoggedStep] = []
        self._recent: deque[LoggedStep] = deque(maxlen=_RECENT_STEPS)
        self._log_format: str | None = None
        self._crashing_since: float | None = None
        self._signal_due: float | None = None

    def read(self, line: str, stream: Stream, now: float) -> None:
        if stream == "err":
            self._read_ending(line, now)
        step = self.diagnosis.feed(line, stream)
        if step is None:
            return
        if self._log_format not in (None, self.diagnosis.steps.name):
            # The steps so far were counted by a format that fits worse, and may be far ahead.
            self.step, self.first_step = self.spec.resumed_from, None
            self._earliest.clear()
            self._recent.clear()
        self._log_format = self.diagnosis.steps.name
        if not self.diagnosis.divergence:
            if self.first_step is None:
                self.first_step, self.first_step_at = step.step, now
            if step.loss is not None and not step.nonfinite:
                self.loss = step.loss
        if step.step > self.step:
            self._advance(LoggedStep(step.step, now))

    def _read_ending(self, line: str, now: float) -> None:
        ended = parse_exit(line)
        by_signal = ended.code in _SIGTERM_CODES if ended else is_cancel_notice(line)
        if by_signal and self._signal_due is None and not self.failed_task:
            self._signal_due = now + SIGNAL_GRACE_SECONDS
        if ended:
            self._exits.setdefault(ended.task, ended)

    def _advance(self, logged: LoggedStep) -> None:
        if self._recent:
            self.longest_pause = max(self.longest_pause, logged.read_at - self.progressed_at)
        self.step, self.progressed_at = logged
        self._recent.append(logged)
        if len(self._earliest) < _REMEMBERED_STEPS:
            self._earliest.append(logged)
        if self.at_floor and self.step_at_floor is None:
            self.step_at_floor = logged.step

    @property
    def step_seconds(self) -> float | None:
        """The mean time of the latest steps, by our own clock."""
        if len(self._recent) < 2:
            return None
        first, last = self._recent[0], self._recent[-1]
        return (last.read_at - first.read_at) / (last.step - first.step)

    @property
    def seconds_of_steps(self) -> float:
        """The time from the first logged step to the latest."""
        return 0 if self.first_step_at is None else self.progressed_at - self.first_step_at

    @property
    def start_up_seconds(self) -> float:
        return 0 if self.first_step_at is None else self.first_step_at - self.began

    def step_at(self, time_of_day: float) -> int:
        """Return the step that the log had come to by then."""
        then = time_of_day - time.time() + time.monotonic()
        if then >= self.progressed_at:
            return self.step
        return max((step for step, at in self._earliest if at <= then), default=self.spec.resumed_from)

    def counter_jump(self) -> tuple[int, int] | None:
        """Return two logged steps that are too far apart for the recipe, or for the time between them."""
        pairs = list(pairwise([LoggedStep(self.spec.resumed_from, self.began), *self._earliest]))
        gaps = Counter(later.step - earlier.step for earlier, later in pairs)
        step_times: list[float] = []
        for earlier, later in pairs:
            gap = later.step - earlier.step
            seconds = (later.read_at - earlier.read_at) / gap
            # A gap that occurs twice is the logging interval. The first may be one step short of it.
            is_unusual = gap > self.spec.silent_steps + 1 and gaps[gap] + gaps[gap + 1] == 1
            # The first time includes the start-up.
            if is_unusual or (gap >= _LEAST_JUMP_STEPS and _is_too_fast(seconds, step_times[1:])):
                return earlier.step, later.step
            step_times.append(seconds)
        return None

    @property
    def at_floor(self) -> bool:
        return self.spec.stop_step is not None and self.diagnosis.steps.iters >= self.spec.stop_step

    @property
    def failed_task(self) -> TaskExit | None:
        return next((ended for ended in self._exits.values() if ended.code), None)

    @property
    def finished(self) -> bool:
        """Whether every trainer process has exited."""
        if self.spec.kind == "driver":  # the other tasks only run its services
            return 0 in self._exits
        return len(self._exits) == self.spec.tasks

    @property
    def crashing(self) -> bool:
        return bool(self.failed_task or self.diagnosis.crash())

    def evident_failure(self) -> Decision | None:
        """Return the failure that a step or an exit code has shown."""
        if self.diagnosis.divergence and self.minds_the_loss:
            return Decision("nonfinite", self.diagnosis.divergence)
        if failed := self.failed_task:
            return Decision("crash", f"task {failed.task} on {failed.node} exited with code {failed.code}")
        return None

    def decide(self, now: float, goal: Goal) -> Decision | None:
        """Return why to stop the trainer now. The goal is not asked during a crash, which it could hide."""
        return self._failure(now) or (None if self.crashing else goal(now))

    def _failure(self, now: float) -> Decision | None:
        """Return the failure for which to stop the trainer, once its grace time is over."""
        if evident := self.evident_failure():
            awaits_signal = self._signal_due is not None and now < self._signal_due
            return None if evident.reason == "crash" and awaits_signal else evident
        line = self.diagnosis.crash()
        if line is None:
            self._crashing_since = None
            return None
        if self._crashing_since is None:
            self._crashing_since = now
        is_over = now - self._crashing_since >= self.crash_grace_seconds
        return Decision("crash", line.strip()[:200]) if is_over else None


def _is_too_fast(step_seconds: float, earlier: list[float]) -> bool:
    if len(earlier) < 2 or min(earlier) <= _SHORTEST_TIMED_STEP_SECONDS:
        return False
    return step_seconds < min(earlier) / _IMPLAUSIBLE_SPEEDUP
