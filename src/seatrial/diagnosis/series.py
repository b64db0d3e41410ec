"""A run's per-step values, in step order and in bounded memory."""

import math
import statistics
from array import array
from bisect import bisect_left
from typing import Any

from seatrial.logs.format_reader import Step

MOST_STEPS = 200_000
"""A longer curve is thinned out evenly. Its first and last step and its loss range stay exact."""
_COLUMNS = ("loss", "grad_norm", "seconds", "lr")


class Series:
    """A value that is absent or not finite is None in `columns`. A step logged again takes its new values."""

    def __init__(self) -> None:
        self.steps = array("q")
        self._values = {name: array("d") for name in _COLUMNS}
        self._warm_up: set[int] = set()
        """The first step after each start, whose time holds compilation."""
        self._least_gap = 0
        """Once the curve has been thinned, how far apart the kept steps are."""
        self._dropped_losses: list[float] = []
        """The lowest and the highest loss of the steps that were thinned out."""

    def add(self, step: Step) -> None:
        if not self.steps:
            self._warm_up.add(step.step)
        index = bisect_left(self.steps, step.step)
        if index == len(self.steps) or self.steps[index] != step.step:
            index = self._add_row(index, step.step)
        for name, column in self._values.items():
            if (value := getattr(step, name)) is not None:
                column[index] = value
        if len(self.steps) > MOST_STEPS:
            self._drop(slice(1, -1, 2))
            self._least_gap = (self.steps[-1] - self.steps[0]) // len(self.steps)

    def _add_row(self, index: int, step: int) -> int:
        """Make room for a new step, and return its index."""
        if index == len(self.steps) > 1 and self.steps[-1] - self.steps[-2] < self._least_gap:
            index -= 1
            self._drop(slice(index, None))  # it was kept only for being the last
        self.steps.insert(index, step)
        for column in self._values.values():
            column.insert(index, math.nan)
        return index

    def _drop(self, rows: slice) -> None:
        self._dropped_losses = _range_of([*self._dropped_losses, *self._values["loss"][rows]])
        del self.steps[rows]
        for column in self._values.values():
            del column[rows]

    def extend(self, later: "Series") -> None:
        self._warm_up |= later._warm_up
        self._dropped_losses = _range_of([*self._dropped_losses, *later._dropped_losses])
        for step, *row in zip(later.steps, *later._values.values(), strict=True):
            loss, grad_norm, seconds, lr = (value if math.isfinite(value) else None for value in row)
            self.add(Step(step, loss, grad_norm, seconds, lr=lr))

    def columns(self) -> dict[str, list[Any]]:
        values = {
            name: [value if math.isfinite(value) else None for value in column]
            for name, column in self._values.items()
        }
        return {"step": list(self.steps), **values}

    def losses(self) -> list[float]:
        return [value for value in self._values["loss"] if math.isfinite(value)]

    def loss_range(self) -> list[float]:
        """Return the lowest and the highest finite loss of all steps, or nothing if there is none."""
        return _range_of([*self._dropped_losses, *self._values["loss"]])

    def step_seconds(self, with_warm_up: bool = False) -> float | None:
        """Return the median time of a step, or the mean where times are so rounded that the median is 0."""
        times = [
            seconds
            for step, seconds in zip(self.steps, self._values["seconds"], strict=True)
            if math.isfinite(seconds) and (with_warm_up or step not in self._warm_up)
        ]
        if not times:
            return None
        typical = statistics.median(times) or sum(times) / len(times)
        return typical if 0 < typical < math.inf else None


def _range_of(values: list[float]) -> list[float]:
    finite = [value for value in values if math.isfinite(value)]
    return [min(finite), max(finite)] if finite else []
