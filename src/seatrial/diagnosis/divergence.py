"""Tells a training that has diverged from an overflow that mixed precision skips.

A loss scaler skips each update whose gradients overflow, and lowers the scale. The log then has a gradient
norm that is not finite, beside a loss that is. The next finite step shows that the weights are unharmed.
"""

import math
from typing import NamedTuple

from seatrial.logs.format_reader import Step

MOST_OVERFLOWS = 50
"""Logged steps in a row. A scaler that starts at 2**32 needs 33 to reach a scale of 1."""


class StepLine(NamedTuple):
    step: Step
    line: str


class Divergence:
    def __init__(self) -> None:
        self.recovered: StepLine | None = None
        """The first step that was not finite, and was followed by one that was."""
        self._proof: list[StepLine] = []
        """The steps that show a divergence which no later step can undo."""
        self._pending: StepLine | None = None
        """The first overflow, or loss of 0.0 for NaN, since the last finite step."""
        self._zero_loss: StepLine | None = None
        self._overflows = 0
        """How many steps have overflowed since the last finite gradient norm."""
        self._last_overflow: int | None = None
        self._had_finite_gradient = False

    @property
    def is_pending(self) -> bool:
        """Whether only the next step can show if the latest one did harm."""
        return self._pending is not None

    def add(self, step: Step, line: str) -> None:
        if not step.nonfinite:
            self._add_finite(step)
            return
        seen = StepLine(step, line)
        if step.printed_zero:
            self._zero_loss, self._pending = self._zero_loss or seen, self._pending or seen
        elif step.loss is None or math.isfinite(step.loss):
            self._add_overflow(seen)
        elif not self._proof or step.step < self._proof[0].step.step:
            began_earlier = self._pending and self._pending.step.step < step.step
            self._proof = [self._pending, seen] if self._pending and began_earlier else [seen]

    def _add_finite(self, step: Step) -> None:
        # An earlier step, from another rank's log or after a restart, says nothing about the pending one.
        if step.loss is None or (self._pending and step.step < self._pending.step.step):
            return
        self.recovered, self._pending = self.recovered or self._pending, None
        if step.grad_norm is not None:
            self._overflows, self._had_finite_gradient = 0, True

    def _add_overflow(self, seen: StepLine) -> None:
        self._pending = self._pending or seen
        if seen.step.step != self._last_overflow:
            self._overflows, self._last_overflow = self._overflows + 1, seen.step.step
        if self._overflows >= MOST_OVERFLOWS and not self._proof:
            self._proof = [self._pending, seen]

    def so_far(self, for_verdict: bool) -> list[StepLine]:
        """Return the steps that show a divergence whatever is logged next, earliest first.

        For a verdict, a loss of 0.0 that stands for NaN counts even if the training recovered.
        """
        zero_loss = [self._zero_loss] if self._zero_loss and for_verdict else []
        return sorted([*zero_loss, *self._proof], key=lambda seen: seen.step.step)

    def at_end(self, for_verdict: bool, stopped_by_us: bool) -> list[StepLine]:
        """Return the steps that show a divergence in a log that is complete.

        An overflow at the very end has no later step to excuse it. A single one is still excused if the
        trainer has skipped one before, or if our own stop cut off the next step.
        """
        if certain := self.so_far(for_verdict):
            return certain
        if self._pending is None:
            return []
        single = self._had_finite_gradient and self._overflows == 1
        return [] if single and (self.recovered or stopped_by_us) else [self._pending]

    def note(self) -> str | None:
        """Return a sentence about the first step that was not finite, for a run that has not diverged."""
        if self.recovered:
            step = self.recovered.step
            what = "The loss was 0.0" if step.printed_zero else "The gradient norm was not finite"
            return f"{what} at iteration {step.step}, and training went on."
        if self._pending:
            return f"The gradient norm was not finite at iteration {self._pending.step.step}, the last."
        return None
