"""A plot's axis: where each value falls on it, and which values it labels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seatrial.charts.curve import Values

_LARGEST = 1e300
"""Larger values are drawn at this one, so that subtracting two values never overflows."""
_TICKS, _NAMED_TICKS = 6, 4


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: tuple[float, ...]
    log: bool = False
    whole: bool = False
    names: tuple[str, ...] = ()
    """The names of the positions 0, 1, 2 and so on, for an axis of commits and not of numbers."""
    hover_names: tuple[str, ...] = ()
    """The same for names that are too long for labels."""

    def shares(self, values: Values) -> Values:
        """Return each value's place on the axis, from 0 to 1."""
        ends, values = np.array([self.low, self.high]), np.clip(values, self.low, self.high)
        if self.log:
            ends, values = np.log(ends), np.log(values)
        return (values - ends[0]) / (ends[1] - ends[0])  # type: ignore[no-any-return]

    def labels(self) -> list[str]:
        """Return the ticks as text, with the fewest digits that tell them apart."""
        if self.names:
            return [self.names[round(tick)].split()[0] for tick in self.ticks]
        written = ([number(tick, digits) for tick in self.ticks] for digits in range(4, 18))
        return next(labels for labels in written if len(set(labels)) == len(set(self.ticks)))

    def name_of(self, value: float) -> str:
        if names := self.names or self.hover_names:
            return names[round(value)]
        # Steps are whole, though the middle of a stretch of steps need not be.
        return number(round(value) if self.whole else value)


def number(value: float, digits: int = 4) -> str:
    """Return a value to that many digits, but with whole thousands written out."""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:,.{digits}g}".replace("e+", "e")


def linear_axis(title: str, low: float, high: float, *, whole: bool = False, rounded: bool = False) -> Axis:
    """Return an axis over the range. `whole` labels only integers, and `rounded` ends it at labels."""
    low, high = (min(max(value, -_LARGEST), _LARGEST) for value in (low, high))
    if high - low <= max(abs(high) * 1e-9, 1 / _LARGEST):
        margin = 1 if whole or abs(high) < 1 / _LARGEST else abs(high) / 10
        low, high = (low - margin if low else 0.0), high + margin
    rough = (high - low) / _TICKS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    if whole:
        step = max(step, 1)
    if rounded:
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        low, high = first * step, last * step
    else:
        first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return Axis(title, low, high, tuple(index * step for index in range(first, last + 1)), whole=whole)


def named_axis(title: str, names: Sequence[str]) -> Axis:
    """Return an axis with a place for each name. A few of them are labelled, by their first word."""
    ticks = range(len(names) - 1, -1, -math.ceil(len(names) / _NAMED_TICKS))
    return Axis(title, -0.5, len(names) - 0.5, tuple(ticks), names=tuple(names))


def log_axis(title: str, low: float, high: float, ticks: Iterable[float] = ()) -> Axis:
    """Return a logarithmic axis over a range of positive values, by default with round ticks."""
    low, high = (min(max(value, 1 / _LARGEST), _LARGEST) for value in (low, high))
    low, high = low / 1.1, high * 1.1
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1,) if high > 100 * low else (1, 2, 5)
    found = [factor * 10.0**decade for decade in decades for factor in factors]
    found = sorted(ticks) or [tick for tick in found if low <= tick <= high]
    if len(found) < 2 and not ticks:
        found = list(linear_axis(title, low, high).ticks)
    return Axis(title, low, high, tuple(found[:: math.ceil(len(found) / (_TICKS + 1))]), log=True)
