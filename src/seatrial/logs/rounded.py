"""Step numbers that a trainer abbreviates once they are large, as in `2K` for any step from 1500 to 2500."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from seatrial.logs.numbers import read_count

ROUNDED = re.compile(r"(\d{1,4}(?:\.(\d{1,3}))?)([kKM])\b")
_UNITS = {"k": 1000, "K": 1000, "M": 1_000_000}


@dataclass
class _EvenSpacing:
    """The steps between two lines, as far as the lines since the last exact step bound them."""

    start: int
    least: int = 1
    most: int = 10**12
    lines: int = 0

    def next_line(self, low: int, high: int) -> tuple[int, int] | None:
        """Narrow the range of the next line's step. Return None if no even spacing leads there."""
        self.lines += 1
        self.least = max(self.least, math.ceil((low - self.start) / self.lines))
        self.most = min(self.most, (high - self.start) // self.lines)
        if self.least > self.most:
            return None
        return self.start + self.lines * self.least, self.start + self.lines * self.most


class Count(NamedTuple):
    """A step number, and how far the true one may be from it."""

    step: int
    below: int = 0
    above: int = 0


class RoundedCounter:
    """Recovers the steps behind rounded numbers, since trainers log at a fixed interval.

    `start` is the step that the job resumed from.
    """

    def __init__(self, start: int) -> None:
        self._last = Count(start)
        self._last_exact: int | None = None
        self._spacing: _EvenSpacing | None = _EvenSpacing(start)

    def read(self, text: str | None) -> Count | None:
        if (step := read_count(text)) is not None:
            interval = step - self._last.step
            if step == self._last_exact:
                self._spacing = None  # several ranks log each step, so lines cannot be counted
            else:
                self._spacing = _EvenSpacing(step, interval, interval) if interval > 0 else _EvenSpacing(step)
            self._last, self._last_exact = Count(step), step
        elif match := ROUNDED.fullmatch(text or ""):
            unit = _UNITS[match[3]]
            self._last = self._estimate(round(float(match[1]) * unit), unit // 10 ** len(match[2] or "") // 2)
        else:
            return None
        return self._last

    def _estimate(self, printed: int, error: int) -> Count:
        """Return the possible step that is nearest to the printed one. Each line is a step of its own."""
        rounded = (printed - error, printed + error)
        spaced = self._spacing.next_line(*rounded) if self._spacing else None
        low, high = spaced or rounded
        step = max(printed, low)
        if self._last.step <= high:  # or else the job has started again
            low = min(max(low, self._last.step - self._last.below + 1), high)
            step = max(step, self._last.step + 1)
        step = min(step, high)
        return Count(step, step - low, high - step)
