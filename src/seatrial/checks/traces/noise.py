"""How far two healthy trainings may differ, through rounding alone. All numbers are shares of a norm."""

import math
from typing import NamedTuple

from seatrial.probe.trace_schema import Precision


class Noise(NamedTuple):
    usual: float
    """What other kernels and other orders of summation do to a model's outputs, if that was not measured."""
    output: float
    """The least difference in a module's output that counts."""
    loss: float
    gradient: float
    """The least difference in a tensor's gradient that counts."""
    behind_a_cause: float
    """The same where the forward pass or the loss differs plainly, and so adds noise of its own."""
    negligible: float
    """Of the median tensor's gradient. One that cancels out, as a key's bias does, is this much rounding."""


_SIXTEEN_BITS = Noise(usual=1e-2, output=2e-2, loss=1e-2, gradient=6e-2, behind_a_cause=0.12, negligible=2e-2)
NOISE: dict[Precision, Noise] = {
    "float32": Noise(usual=1e-6, output=5e-5, loss=1e-5, gradient=1e-3, behind_a_cause=1e-3, negligible=1e-4),
    "tf32": Noise(usual=1e-3, output=3e-3, loss=1e-3, gradient=1e-2, behind_a_cause=3e-2, negligible=3e-3),
    "bfloat16": _SIXTEEN_BITS,
    "float16": _SIXTEEN_BITS,
}

_ONE_FLIP = 0.02
"""What one ReLU or one choice of expert that falls the other way can do to a small model's gradient."""


def after_flips(noise: float) -> float:
    """Return what noise can become behind a threshold, such as a ReLU's or the sign in Adam's first update.

    It flips a share of the values that is about its own size, and their norm is the root of that share.
    """
    return max(3 * math.sqrt(noise), _ONE_FLIP)
