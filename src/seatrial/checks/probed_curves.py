"""Gradient norms and learning rates as the probe saw them on rank 0, for trainers that log neither."""

import math
from functools import lru_cache
from typing import NamedTuple

from seatrial.files import value_digest
from seatrial.probe.schema import Gradients
from seatrial.runs.attempt import Attempt
from seatrial.runs.probe import read_ranks


class ProbedCurves(NamedTuple):
    """The curves are by the number of the update."""

    grad_norm: dict[int, float]
    lr: dict[int, float]
    """The highest of the parameter groups' learning rates, which does not depend on their order."""
    tensors: str | None
    """A digest of which tensors rank 0 holds, and of whether their gradients were seen before clipping."""


@lru_cache(maxsize=1024)
def probed_curves(attempt: Attempt) -> ProbedCurves:
    """Return the curves of an attempt that has ended. They are empty if it was trained without the probe."""
    ranks = read_ranks(attempt.probe, first_only=True)
    # A resumed trainer's updates are counted from its new start, and so are not those of an unbroken run.
    if not ranks or attempt.spec.resume or attempt.record().restarts:
        return ProbedCurves({}, {}, None)
    earliest: dict[int, Gradients] = {}
    for record in ranks[0].all(Gradients):
        if record.when != "backward":
            earliest.setdefault(record.updates + 1, record)
    # The probe looks before the clipping only at the first updates, and a clipped norm says little.
    moment = earliest[1].when if 1 in earliest else None
    norms = {
        update: math.hypot(*filter(None, record.norms))
        for update, record in earliest.items()
        if record.when == moment
    }
    rates = {
        before + 1: max(filter(None, groups), default=0)
        for before, groups in ranks[0].learning_rates.items()
        if groups and None not in groups
    }
    held = sorted((name, tensor.size) for name, tensor in ranks[0].tensor_info.items())
    return ProbedCurves(_finite(norms), _finite(rates), value_digest([held, moment])[:16])


def _finite(curve: dict[int, float]) -> dict[int, float]:
    return {update: float(f"{value:.6g}") for update, value in curve.items() if math.isfinite(value)}
