"""Reads the training steps of a log in one format."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from seatrial.config.logs import LogFormat
from seatrial.logs.bars import BAR, BarReader
from seatrial.logs.epochs import EpochCounter
from seatrial.logs.lines import Line
from seatrial.logs.numbers import NO_NUMBER, read_count, read_number
from seatrial.logs.stamps import read_stamp, seconds_between

Groups = dict[str, str | None]

_WHOLE_SECONDS_SPAN = 10
_SIZEABLE_LOSS = 0.01
_STAND_IN = "9.8989"
# The first learning rate of a line, as in `lr: 1e-4`, `'learning_rate': 0.1` or `lr=[0.1, 0.2]`.
_LEARNING_RATE = re.compile(
    r"""(?i)(?<![a-z_])(?:lr|learning[ _]rate)['"]?[ :=]{1,12}['"\[]?(\d+\.?\d*(?:e[-+]?\d+)?)"""
)


class Step(NamedTuple):
    step: int
    loss: float | None = None
    """NaN for a line that only reports a non-finite value, and for a 0.0 that stands for one."""
    grad_norm: float | None = None
    seconds: float | None = None
    stamp: datetime | None = None
    rank: int | None = None
    printed_zero: bool = False
    lr: float | None = None

    @property
    def nonfinite(self) -> bool:
        return not (math.isfinite(self.loss or 0) and math.isfinite(self.grad_norm or 0))


def step_patterns(format: LogFormat) -> list[str]:
    """Return the patterns of all the lines that a `FormatReader` reads."""
    return [*format.steps, *format.nonfinite, *filter(None, [format.resumed, BAR if format.bar else None])]


def _learning_rate(groups: Groups, text: str) -> float | None:
    """Return the learning rate from the pattern's group `lr`, or else from a field with a usual name."""
    if "lr" in groups:
        return read_number(groups["lr"])
    match = _LEARNING_RATE.search(text)
    return float(match[1]) if match else None


class FormatReader:
    """Steps can repeat or go back: a bar and a loss line may report the same one, and a job can restart."""

    def __init__(self, format: LogFormat, variables: Mapping[str, int], guessed: bool = False) -> None:
        def count(value: int | str | None) -> int | None:
            return variables.get(value, read_count(value)) if isinstance(value, str) else value

        self.format, self.guessed = format, guessed
        self.resumed_from = variables.get("resumed_from", 0)
        self.stamp_pattern: re.Pattern[str] | None = None
        """The pattern, among the format's stamps, that step lines have."""
        self.lines = self.losses = 0
        """How many step lines were read, and how many different steps had a loss."""
        self.reported_nan = False
        self._steps = [re.compile(pattern) for pattern in format.steps]
        self._nonfinite = [re.compile(pattern) for pattern in format.nonfinite]
        self._stamps = [re.compile(pattern) for pattern in format.stamps]
        self._resumed = re.compile(format.resumed) if format.resumed else None
        self._bar = BarReader(format.bar, count(format.bar.total)) if format.bar else None
        self._every = count(format.loss_every) or 1
        self._epochs = EpochCounter(format.first_epoch, count(format.steps_per_epoch))
        self._unnumbered = self._highest = self._last = 0
        self._first: int | None = None
        self._loss_step: int | None = None
        self._lowest_loss = math.inf
        self._means: tuple[int, int, float | None, float | None] = (0, 0, None, None)
        self._origin: datetime | None = None
        self._timed: tuple[int, float] | None = None

    @property
    def iters(self) -> int:
        """Return the last step logged."""
        if (
            not self._bar
            or not self._bar_step
            or (self.lines and not self._unnumbered and self.format.format)
        ):
            return self._last
        if self._bar.is_certain:
            return self._bar_step
        # The bar may be another one, so the loss lines have to bear it out.
        return min(self._bar_step, self._numbered(self._unnumbered + 1) - 1)

    @property
    def bar_seconds(self) -> int:
        return self._bar.training.seconds if self._bar else 0

    @property
    def _bar_step(self) -> int:
        return self._bar.training.step if self._bar else 0

    def read(self, line: Line, any_nan: bool) -> Step | None:
        """Return the step in a line. Without `any_nan`, only a step line can report a NaN."""
        text = line.body if self.format.format else line.text
        # A bar leaves its line unfinished, so a loss can follow on the same one.
        by_bar = None
        if self._bar and self._bar.read(text, self.resumed_from):
            by_bar = Step(self._bar_step, seconds=self._by_clock(self._bar_step, self.bar_seconds))
        groups = self._match(text)
        step = self._from_groups(groups, line.text) if groups else None
        if step and step.nonfinite:
            return step
        for pattern in self._nonfinite if any_nan else ():
            if match := pattern.search(text):
                self.reported_nan = True
                found = match.groupdict()
                number = read_count(found.get("step")) or self._last or self._bar_step
                return Step(number, math.nan, rank=read_count(found.get("rank")))
        if not groups and self._resumed and (match := self._resumed.search(text)):
            self.resumed_from = read_count(match["step"]) or self.resumed_from
        if step and by_bar and step.seconds is None:
            return step._replace(seconds=by_bar.seconds)
        return step or by_bar

    def _match(self, text: str) -> Groups | None:
        match = next(filter(None, (pattern.search(text) for pattern in self._steps)), None)
        groups = match.groupdict() if match else None
        if self.format.format or not self._may_hide_nan(match, text):
            return groups
        # A pattern that expects digits cannot match `nan`, so it is shown digits in their place.
        numeric = NO_NUMBER.sub(_STAND_IN, text)
        for pattern in self._steps if numeric != text and _STAND_IN not in text else ():
            if (again := pattern.search(numeric)) and _STAND_IN in (again.groupdict().get("loss") or ""):
                return again.groupdict() | {"loss": "nan"}
        return groups

    @staticmethod
    def _may_hide_nan(match: re.Match[str] | None, text: str) -> bool:
        if match is None or match.groupdict().get("loss") is None:
            return True
        return text.startswith(("#", ".#"), match.end("loss"))

    def _from_groups(self, groups: Groups, text: str) -> Step | None:
        number, epoch = self._position(groups)
        self.lines += 1
        self._first = number if self._first is None else self._first
        grad_norm = read_number(groups.get("grad_norm"))
        loss, printed_zero = self._loss(groups.get("loss"), number, grad_norm)
        seconds = read_number(groups.get("seconds"))
        if (milliseconds := read_number(groups.get("ms"))) is not None:
            seconds = milliseconds / 1000
        if number is None or (self.format.every_rank and number <= self._highest):
            repeated = Step(number or self._last, loss, grad_norm, printed_zero=printed_zero)
            return repeated if repeated.nonfinite else None
        self._last, self._highest = number, max(number, self._highest)
        if self.format.running_mean:
            loss, seconds = self._undo_means(epoch, number, loss, seconds)
        stamp = self._stamp(text)
        if stamp and seconds is None and not self._bar:
            self._origin = self._origin or stamp
            seconds = self._by_clock(number, seconds_between(self._origin, stamp))
        return Step(
            number,
            loss,
            grad_norm,
            seconds,
            stamp,
            printed_zero=printed_zero,
            lr=_learning_rate(groups, text),
        )

    def _loss(
        self, text: str | None, number: int | None, grad_norm: float | None
    ) -> tuple[float | None, bool]:
        """Return the loss, and whether it is a NaN that was printed as 0.0."""
        # In a format that is only a guess, a first `loss=None` is more likely a setting than a result.
        loss = read_number(text, absent=None if self.guessed and number == self._first else math.nan)
        if loss is None:
            return None, False
        if number != self._loss_step or self._unnumbered:
            self.losses, self._loss_step = self.losses + 1, number
        none_yet = self._lowest_loss == math.inf
        if (
            math.isnan(loss)
            and none_yet
            and 0 <= (number or 0) - (self._first or 0) < self.format.nan_grace_steps
        ):
            return None, False
        if loss == 0 and self.format.zero_loss_fails:
            sudden = grad_norm is None if none_yet else self._lowest_loss >= _SIZEABLE_LOSS
            if self.format.zero_loss_fails is True or (sudden and not (grad_norm or 0) > 0):
                return math.nan, True
        self._lowest_loss = min(self._lowest_loss, loss)
        return loss, False

    def _position(self, groups: Groups) -> tuple[int | None, int]:
        """Return the step, and the step after which its epoch began."""
        if "step" in groups:
            return read_count(groups["step"]), self.resumed_from
        epoch, batches = read_count(groups.get("epoch")), read_count(groups.get("batches"))
        if "itr" in groups:
            return self._epochs.by_index(epoch, read_count(groups["itr"]), batches)
        if "batch" in groups:
            return self._epochs.by_batch(epoch, read_count(groups["batch"]), batches)
        self._unnumbered += 1
        if self._bar:
            self._bar.saw_loss()
        number = self._numbered(self._unnumbered)
        return min(number, self._bar_step or number), self.resumed_from

    def _numbered(self, loss_lines: int) -> int:
        every = max(self._every, self._bar.training.spacing if self._bar else 1)
        return (self.resumed_from // every + loss_lines) * every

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
        """Return the seconds a step since the last reading. A clock of whole seconds needs a longer span."""
        if self._timed is None or number < self._timed[0] or clock < self._timed[1]:
            self._timed = (number, clock)
        steps, span = number - self._timed[0], clock - self._timed[1]
        if not steps or (span < _WHOLE_SECONDS_SPAN and span % 1 == 0):
            return None
        self._timed = (number, clock)
        return span / steps
