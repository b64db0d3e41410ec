"""Gradient norms and learning rates as the probe saw them on rank 0, for trainers that log neither."""

import math
from functools import lru_cache
from typing import NamedTuple

from seatrial.files import value_digest
from seatrial.runs.attempt import Attempt
from seatrial.runs.probe import Event, read_ranks


class ProbedCurves(NamedTuple):
    """The curves are by the number of the update."""

    grad_norm: dict[int, float]
    lr: dict[int, float]
    """That of the optimizers' fastest group, which does not depend on the groups' order."""
    tensors: str | None
    """A digest of which tensors rank 0 holds, and of whether their gradients were seen before clipping."""


@lru_cache(maxsize=1024)
def probed_curves(attempt: Attempt) -> ProbedCurves:
    """Return the curves of an attempt that has ended. They are empty if it was trained without the probe."""
    ranks = read_ranks(attempt.probe, first_only=True)
    # A resumed trainer's updates are counted from its new start, and so are not those of an unbroken run.
    if not ranks or attempt.spec.resume or attempt.record().restarts:
        return ProbedCurves({}, {}, None)
    first: dict[int, Event] = {}
    for event in ranks[0].events["gradients"]:
        if event["when"] != "backward":
            first.setdefault(event["updates"] + 1, event)
    # The probe looks before the clipping only at the first updates, and a clipped norm says little.
    moment = first[1]["when"] if 1 in first else None
    norms = {
        update: math.hypot(*filter(None, event["norms"]))
        for update, event in first.items()
        if event["when"] == moment
    }
    rates = {
        before + 1: max(filter(None, groups), default=0)
        for before, groups in ranks[0].rates.items()
        if groups and None not in groups
    }
    held = sorted((name, each.get("size")) for name, each in ranks[0].tensors.items())
    return ProbedCurves(_finite(norms), _finite(rates), value_digest([held, moment])[:16])


def _finite(curve: dict[int, float]) -> dict[int, float]:
    return {update: float(f"{value:.6g}") for update, value in curve.items() if math.isfinite(value)}
