"""Training steps, read one line at a time, from a log that is finished or still growing."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import NamedTuple

from seatrial.config.logs import LogFormat
from seatrial.judge.logs.lines import Stream, split_line
from seatrial.judge.logs.stamps import read_stamp, seconds_between

BAR = r"\d%\|[^|]*\| *(?P<step>\d{1,12})/(?P<total>\d{1,12}) \[(?P<clock>\d{1,6}(?::\d\d){1,2})<"
_NUMBER = re.compile(r"[-+]?(?:nan|inf|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.IGNORECASE)
_WHOLE_SECONDS_SPAN = 10


class Step(NamedTuple):
    step: int
    loss: float | None = None
    """NaN for a line that only reports a non-finite value, and for a 0.0 that stands for one."""
    grad_norm: float | None = None
    seconds: float | None = None
    stamp: datetime | None = None
    rank: int | None = None

    @property
    def nonfinite(self) -> bool:
        return not (math.isfinite(self.loss or 0) and math.isfinite(self.grad_norm or 0))


def read_number(text: str | None) -> float | None:
    """The number in `0.25`, `'2.5e-01',` or `tensor(nan)`."""
    match = _NUMBER.search(text) if text else None
    return float(match[0]) if match else None


def read_count(text: str | None) -> int | None:
    digits = (text or "").strip().replace(",", "")
    return int(digits) if digits.isdecimal() and len(digits) <= 12 else None


class StepReader:
    """Steps can repeat or go back: a bar and a loss line may report the same one, and a job can restart.

    `variables` holds what the format's counts name, and may hold `resumed_from`.
    """

    def __init__(self, format: LogFormat, variables: Mapping[str, int] = MappingProxyType({})) -> None:
        def count(value: int | str | None) -> int | None:
            return variables.get(value, read_count(value)) if isinstance(value, str) else value

        self.format = format
        self.resumed_from = variables.get("resumed_from", 0)
        self.stamp_pattern: re.Pattern[str] | None = None
        """Of the format's stamps, the one that step lines have."""
        self.bar_seconds = 0
        self._steps = [re.compile(pattern) for pattern in format.steps]
        self._nonfinite = [re.compile(pattern) for pattern in format.nonfinite]
        self._stamps = [re.compile(pattern) for pattern in format.stamps]
        self._resumed = re.compile(format.resumed) if format.resumed else None
        self._bar = format.bar and re.compile(rf"^\s*{re.escape(format.bar.description)}:? *\d{{0,2}}{BAR}")
        self._bar_total = count(format.bar.total) if format.bar else None
        self._every = count(format.loss_every) or 1
        self._epoch_length = count(format.steps_per_epoch)
        self._longest_epoch = self._unnumbered = self._highest = self._last = self._bar_step = 0
        self._means: tuple[int, int, float | None, float | None] = (0, 0, None, None)
        self._origin: datetime | None = None
        self._timed: tuple[int, float] | None = None

    @property
    def iters(self) -> int:
        """The last step logged."""
        if not self._bar or not self._bar_step:
            return self._last
        if self._bar_total:
            return self._bar_step
        # Without its total the bar may be another one, so the loss lines have to bear it out.
        return min(self._bar_step, self._numbered(self._unnumbered + 1) - 1)

    @property
    def new_iters(self) -> int:
        return max(self.iters - self.resumed_from, 0)

    def feed(self, line: str, stream: Stream) -> Step | None:
        """Patterns apply to both streams alike, since sites merge them and loggers differ."""
        step = None
        for part in line.rstrip("\r\n").split("\r"):
            found = self.read(split_line(part).text)
            if found and not (step and step.nonfinite):
                step = found
        return step

    def read(self, text: str) -> Step | None:
        """Like `feed`, for a line that has no prefix or carriage return left."""
        step = None
        for pattern in self._steps:
            if match := pattern.search(text):
                step = self._from_groups(match.groupdict(), text)
                break
        if step and step.nonfinite:
            return step
        for pattern in self._nonfinite:
            if match := pattern.search(text):
                groups = match.groupdict()
                number = read_count(groups.get("step")) or self._last or self._bar_step
                return Step(number, math.nan, rank=read_count(groups.get("rank")))
        if step:
            return step
        if self._resumed and (match := self._resumed.search(text)):
            self.resumed_from = read_count(match["step"]) or self.resumed_from
        return self._from_bar(match) if self._bar and (match := self._bar.search(text)) else None

    def _from_bar(self, match: re.Match[str]) -> Step | None:
        number = int(match["step"])
        # A resumed bar jumps to the restored step at once, which is no new step.
        if self._bar_total not in (None, int(match["total"])) or number <= max(
            self._bar_step, self.resumed_from
        ):
            return None
        self._bar_step = number
        self.bar_seconds = sum(
            int(part) * 60**power for power, part in enumerate(match["clock"].split(":")[::-1])
        )
        return Step(number, seconds=self._by_clock(number, self.bar_seconds))

    def _from_groups(self, groups: dict[str, str | None], text: str) -> Step | None:
        loss, grad_norm = read_number(groups.get("loss")), read_number(groups.get("grad_norm"))
        if loss == 0 and self.format.zero_loss_fails:
            loss = math.nan
        seconds = read_number(groups.get("seconds"))
        if (milliseconds := read_number(groups.get("ms"))) is not None:
            seconds = milliseconds / 1000
        number, epoch = self._position(groups)
        if number is None or (self.format.every_rank and number <= self._highest):
            repeated = Step(number or self._last, loss, grad_norm)
            return repeated if repeated.nonfinite else None
        self._last, self._highest = number, max(number, self._highest)
        if self.format.running_mean:
            loss, seconds = self._undo_means(epoch, number, loss, seconds)
        stamp = self._stamp(text)
        if stamp and seconds is None and not self._bar:
            self._origin = self._origin or stamp
            seconds = self._by_clock(number, seconds_between(self._origin, stamp))
        return Step(number, loss, grad_norm, seconds, stamp)

    def _position(self, groups: dict[str, str | None]) -> tuple[int | None, int]:
        """The step, and the step after which its epoch began."""
        if "step" in groups:
            return read_count(groups["step"]), self.resumed_from
        if "itr" in groups:
            epoch, itr = read_count(groups["epoch"]), read_count(groups["itr"])
            if epoch is None or itr is None or not 0 < epoch * (itr + 1) < 10**9:
                return None, 0
            self._longest_epoch = max(self._longest_epoch, itr + 1)
            before = (epoch - 1) * (self._epoch_length or self._longest_epoch)
            return before + itr + 1, before
        self._unnumbered += 1
        number = self._numbered(self._unnumbered)
        return min(number, self._bar_step or number), self.resumed_from

    def _numbered(self, loss_lines: int) -> int:
        return (self.resumed_from // self._every + loss_lines) * self._every

    def _undo_means(
        self, epoch: int, number: int, loss: float | None, seconds: float | None
    ) -> tuple[float | None, float | None]:
        last_epoch, last_number, last_loss, last_seconds = self._means
        self._means = (epoch, number, loss, seconds)
        if last_epoch != epoch or number <= last_number:
            return loss, seconds

        def since(mean: float | None, last: float | None) -> float | None:
            if mean is None or last is None:
                return mean
            return (mean * (number - epoch) - last * (last_number - epoch)) / (number - last_number)

        return since(loss, last_loss), since(seconds, last_seconds)

    def _stamp(self, text: str) -> datetime | None:
        for pattern in self._stamps:
            if stamp := read_stamp(pattern, text):
                self.stamp_pattern = pattern
                return stamp
        return None

    def _by_clock(self, number: int, clock: float) -> float | None:
        """Seconds a step since the last reading. A clock of whole seconds needs a longer span to be exact."""
        if self._timed is None or number < self._timed[0] or clock < self._timed[1]:
            self._timed = (number, clock)
        steps, span = number - self._timed[0], clock - self._timed[1]
        if not steps or (span < _WHOLE_SECONDS_SPAN and span % 1 == 0):
            return None
        self._timed = (number, clock)
        return span / steps
