"""A difference between two traces at one stage of one step."""

import math
from typing import NamedTuple

from seatrial.runs.divergence import Divergence, Stage


class Finding(NamedTuple):
    stage: Stage
    where: str | None
    text: str
    size: float = math.inf
    """As a share of the norm."""

    def at(self, step: int, against: str) -> Divergence:
        detail = f"step {step}, {self.stage}: {self.text}."
        return Divergence(against=against, step=step, stage=self.stage, where=self.where, detail=detail)


def differs_by(share: float) -> str:
    if math.isinf(share):
        return "is finite in only one of the two"
    return f"differs by {share:.0%}" if share >= 0.1 else f"differs by {100 * share:.2g}%"


def times(factor: float) -> str:
    """Write a factor with enough digits to tell it from 1."""
    digits = 3 if abs(factor - 1) > 0.02 else 5
    return f"{factor:.{digits}g} times" if factor < 999 else f"{factor:,.0f} times"
