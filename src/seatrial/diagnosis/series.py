"""A run's per-step values, in step order and in little memory."""

import math
import statistics
from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from seatrial.logs.format_reader import Step


class Series:
    """A value that is absent or not finite is None in `columns`. A step logged again takes its new values."""

    def __init__(self) -> None:
        self.steps = array("q")
        self._values = {name: array("d") for name in ("loss", "grad_norm", "seconds", "lr")}
        self._warm_up: set[int] = set()

    def add(self, step: Step) -> None:
        index = bisect_left(self.steps, step.step)
        new = index == len(self.steps) or self.steps[index] != step.step
        if not self.steps:
            self._warm_up.add(step.step)
        if new:
            self.steps.insert(index, step.step)
        for column, value in zip(
            self._values.values(), (step.loss, step.grad_norm, step.seconds, step.lr), strict=True
        ):
            if new:
                column.insert(index, math.nan if value is None else value)
            elif value is not None:
                column[index] = value

    def extend(self, later: "Series") -> None:
        self._warm_up |= later._warm_up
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
        return _finite(self._values["loss"])

    def step_seconds(self, with_warm_up: bool = False) -> float | None:
        """Return the median. The first step after each start holds compilation, and is left out."""
        pairs = zip(self.steps, self._values["seconds"], strict=True)
        times = _finite(value for step, value in pairs if with_warm_up or step not in self._warm_up)
        typical = statistics.median(times) or sum(times) / len(times) if times else 0
        return typical if 0 < typical < math.inf else None


def _finite(values: Iterable[float]) -> list[float]:
    return [value for value in values if math.isfinite(value)]
