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
from seatrial.logs.rounded import ROUNDED, Count, RoundedCounter
from seatrial.logs.stamps import read_stamp, seconds_between

Groups = dict[str, str | None]

_SHORTEST_TIMED_SPAN = 10
"""In seconds. A clock that shows whole seconds is too coarse to time a shorter span."""
_LOSS_FAR_FROM_ZERO = 0.01
"""A loss that has never been under this does not reach exactly 0.0 by learning."""
_PLACEHOLDER = "9.8989"
"""Takes the place of `nan` in a line, for a pattern that matches only digits."""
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
    """Whether the loss is NaN because the line had 0.0, which some trainers print in its place."""
    lr: float | None = None

    @property
    def nonfinite(self) -> bool:
        """Whether the loss or the gradient norm is NaN or infinite."""
        return not (math.isfinite(self.loss or 0) and math.isfinite(self.grad_norm or 0))


def step_patterns(format: LogFormat) -> list[str]:
    """Return the patterns of all the lines that a `FormatReader` reads."""
    patterns = [*format.steps, *format.nonfinite]
    if format.resumed:
        patterns.append(format.resumed)
    if format.bar:
        patterns.append(BAR)
    return patterns


class FormatReader:
    """Turns lines into steps. Steps can repeat or go back: two lines may report one, and a job can restart.

    `variables` holds the numbers that the format refers to by name. A `guessed` format is one that the recipe
    did not ask for.
    """

    def __init__(self, format: LogFormat, variables: Mapping[str, int], guessed: bool = False) -> None:
        def count(value: int | str | None) -> int | None:
            return variables.get(value, read_count(value)) if isinstance(value, str) else value

        self.format, self.guessed = format, guessed
        self.resumed_from = variables.get("resumed_from", 0)
        self.stamp_pattern: re.Pattern[str] | None = None
        """The pattern, among the format's stamps, that step lines have."""
        self.lines = 0
        """How many step lines were read."""
        self.losses = 0
        """How many different steps had a loss."""
        self.reported_nan = False
        self.rounding = Count(0)
        """The last line's counter, with how far off it may be if the trainer rounded it."""
        self._steps = [re.compile(pattern) for pattern in format.steps]
        self._nonfinite = [re.compile(pattern) for pattern in format.nonfinite]
        self._stamps = [re.compile(pattern) for pattern in format.stamps]
        self._resumed = re.compile(format.resumed) if format.resumed else None
        self._bar = BarReader(format.bar, count(format.bar.total)) if format.bar else None
        self._loss_every = count(format.loss_every) or 1
        self._epochs = EpochCounter(format.first_epoch, count(format.steps_per_epoch))
        self._counter = RoundedCounter(self.resumed_from)
        self._means = _RunningMeans()
        self._timer = _StepTimer()
        self._unnumbered_lines = self._highest_step = self._last_step = 0
        self._first_step: int | None = None
        self._step_of_last_loss: int | None = None
        self._lowest_loss = math.inf
        self._first_stamp: datetime | None = None

    @property
    def iters(self) -> int:
        """The last step logged."""
        lines_have_numbers = self.lines and not self._unnumbered_lines and self.format.format
        if not self._bar or not self._bar_step or lines_have_numbers:
            return self._last_step
        if self._bar.is_certain:
            return self._bar_step
        # The bar may count something else, so it is believed only up to where the next loss line was due.
        return min(self._bar_step, self._step_of_loss_line(self._unnumbered_lines + 1) - 1)

    @property
    def bar_seconds(self) -> int:
        """The elapsed time that the training bar last showed."""
        return self._bar.training.seconds if self._bar else 0

    @property
    def _bar_step(self) -> int:
        return self._bar.training.step if self._bar else 0

    def read(self, line: Line, any_nan: bool) -> Step | None:
        """Return the step in a line. Without `any_nan`, only a step line can report a NaN."""
        text = line.body if self.format.format else line.text
        # A bar leaves its line unfinished, so a loss can follow on the same one.
        from_bar = self._read_bar(text)
        groups = self._match(text)
        step = self._read_groups(groups, line.text) if groups else None
        if step and step.nonfinite:
            return step
        if any_nan and (report := self._read_nan_report(text)):
            return report
        if not groups and self._resumed and (match := self._resumed.search(text)):
            self.resumed_from = read_count(match["step"]) or self.resumed_from
        if step and from_bar and step.seconds is None:
            return step._replace(seconds=from_bar.seconds)
        return step or from_bar

    def _read_bar(self, text: str) -> Step | None:
        if not (self._bar and self._bar.read(text, self.resumed_from)):
            return None
        return Step(self._bar_step, seconds=self._timer.seconds_a_step(self._bar_step, self.bar_seconds))

    def _read_nan_report(self, text: str) -> Step | None:
        for pattern in self._nonfinite:
            if match := pattern.search(text):
                self.reported_nan = True
                groups = match.groupdict()
                number = read_count(groups.get("step")) or self._last_step or self._bar_step
                return Step(number, math.nan, rank=read_count(groups.get("rank")))
        return None

    def _match(self, text: str) -> Groups | None:
        match = next(filter(None, (pattern.search(text) for pattern in self._steps)), None)
        groups = _groups_of(match) if match else None
        if self.format.format or _has_whole_loss(match, text):
            return groups
        return self._match_with_nan_as_digits(text) or groups

    def _match_with_nan_as_digits(self, text: str) -> Groups | None:
        """Match a line with `nan` for its loss, although the recipe's pattern may expect digits there."""
        numeric = NO_NUMBER.sub(_PLACEHOLDER, text)
        if numeric == text or _PLACEHOLDER in text:
            return None
        for pattern in self._steps:
            match = pattern.search(numeric)
            if match and _PLACEHOLDER in (match.groupdict().get("loss") or ""):
                return match.groupdict() | {"loss": "nan"}
        return None

    def _read_groups(self, groups: Groups, text: str) -> Step | None:
        number, epoch_start = self._count_step(groups)
        self.lines += 1
        if self._first_step is None:
            self._first_step = number
        grad_norm = read_number(groups.get("grad_norm"))
        loss = self._read_loss(groups.get("loss"), number)
        printed_zero = loss == 0 and self._zero_means_nan(grad_norm)
        if printed_zero:
            loss = math.nan
        elif loss is not None:
            self._lowest_loss = min(self._lowest_loss, loss)
        if number is None or (self.format.every_rank and number <= self._highest_step):
            repeated = Step(number or self._last_step, loss, grad_norm, printed_zero=printed_zero)
            return repeated if repeated.nonfinite else None
        self._last_step, self._highest_step = number, max(number, self._highest_step)
        seconds = _read_seconds(groups)
        if self.format.running_mean:
            loss, seconds = self._means.undo(epoch_start, number, loss, seconds)
        stamp = self._read_stamp(text)
        if stamp and seconds is None and not self._bar:
            self._first_stamp = self._first_stamp or stamp
            seconds = self._timer.seconds_a_step(number, seconds_between(self._first_stamp, stamp))
        return Step(number, loss, grad_norm, seconds, stamp, None, printed_zero, _read_lr(groups, text))

    def _read_loss(self, text: str | None, number: int | None) -> float | None:
        # In a format that is only a guess, a first `loss=None` is more likely a setting than a result.
        may_be_setting = self.guessed and number == self._first_step
        loss = read_number(text, absent=None if may_be_setting else math.nan)
        if loss is None:
            return None
        if number != self._step_of_last_loss or self._unnumbered_lines:
            self.losses, self._step_of_last_loss = self.losses + 1, number
        in_grace = 0 <= (number or 0) - (self._first_step or 0) < self.format.nan_grace_steps
        return None if math.isnan(loss) and in_grace and not self._had_loss else loss

    @property
    def _had_loss(self) -> bool:
        return self._lowest_loss != math.inf

    def _zero_means_nan(self, grad_norm: float | None) -> bool:
        if self.format.zero_loss_fails != "when_sudden":
            return bool(self.format.zero_loss_fails)
        if not self._had_loss:
            return grad_norm is None
        has_gradient = grad_norm is not None and grad_norm > 0
        return self._lowest_loss >= _LOSS_FAR_FROM_ZERO and not has_gradient

    def _count_step(self, groups: Groups) -> tuple[int | None, int]:
        """Return the line's step in the whole run, and the step after which its epoch began."""
        if "step" in groups:
            return self._read_counter(groups["step"], "loss" in groups), self.resumed_from
        epoch, batches = read_count(groups.get("epoch")), read_count(groups.get("batches"))
        if "itr" in groups:
            return self._epochs.by_index(epoch, read_count(groups["itr"]), batches)
        if "batch" in groups:
            return self._epochs.by_batch(epoch, self._read_counter(groups["batch"], True), batches)
        self._unnumbered_lines += 1
        if self._bar:
            self._bar.saw_loss()
        number = self._step_of_loss_line(self._unnumbered_lines)
        return min(number, self._bar_step or number), self.resumed_from

    def _read_counter(self, text: str | None, is_loss_line: bool) -> int | None:
        # Other lines with a step, such as a save's, are not spaced as the loss lines are.
        if not is_loss_line and (exact := read_count(text)) is not None:
            self.rounding = Count(exact)
            return exact
        count = self._counter.read(text)
        self.rounding = count or self.rounding
        return count.step if count else None

    def _step_of_loss_line(self, nth: int) -> int:
        """Return the step at which the nth loss line with no step number is printed."""
        every = max(self._loss_every, self._bar.training.spacing if self._bar else 1)
        return (self.resumed_from // every + nth) * every

    def _read_stamp(self, text: str) -> datetime | None:
        for pattern in self._stamps:
            if stamp := read_stamp(pattern, text):
                self.stamp_pattern = pattern
                return stamp
        return None


def _groups_of(match: re.Match[str]) -> Groups:
    """Return a match's groups. A `step` that took only the digits of `12K` gets the unit too."""
    groups: Groups = match.groupdict()
    if groups.get("step") and (rounded := ROUNDED.match(match.string, match.start("step"))):
        groups["step"] = rounded[0]
    return groups


def _has_whole_loss(match: re.Match[str] | None, text: str) -> bool:
    """Tell whether a match has a loss, and not just the first digit of `1.#QNAN`."""
    if match is None or match.groupdict().get("loss") is None:
        return False
    return not text.startswith(("#", ".#"), match.end("loss"))


def _read_seconds(groups: Groups) -> float | None:
    milliseconds = read_number(groups.get("ms"))
    return read_number(groups.get("seconds")) if milliseconds is None else milliseconds / 1000


def _read_lr(groups: Groups, text: str) -> float | None:
    """Return the learning rate from the pattern's group `lr`, or else from a field with a usual name."""
    if "lr" in groups:
        return read_number(groups["lr"])
    match = _LEARNING_RATE.search(text)
    return float(match[1]) if match else None


class _RunningMeans:
    """Turns means since the start of an epoch into means since the line before."""

    def __init__(self) -> None:
        self._last: tuple[int, int, float | None, float | None] = (0, 0, None, None)

    def undo(
        self, epoch_start: int, step: int, loss: float | None, seconds: float | None
    ) -> tuple[float | None, float | None]:
        last_start, last_step, last_loss, last_seconds = self._last
        self._last = (epoch_start, step, loss, seconds)
        if last_start != epoch_start or step <= last_step:
            return loss, seconds

        def since_last(mean: float | None, last_mean: float | None) -> float | None:
            if mean is None or last_mean is None:
                return mean
            added = mean * (step - epoch_start) - last_mean * (last_step - epoch_start)
            return added / (step - last_step)

        return since_last(loss, last_loss), since_last(seconds, last_seconds)


class _StepTimer:
    """Derives step times from the readings of a clock, such as a bar's or the stamps of lines."""

    def __init__(self) -> None:
        self._last: tuple[int, float] | None = None

    def seconds_a_step(self, step: int, clock: float) -> float | None:
        """Return the mean since the last reading that was used, or None if it is too soon to tell."""
        if self._last is None or step < self._last[0] or clock < self._last[1]:
            self._last = (step, clock)
        steps, span = step - self._last[0], clock - self._last[1]
        if not steps or (span < _SHORTEST_TIMED_SPAN and span % 1 == 0):
            return None
        self._last = (step, clock)
        return span / steps
