"""Records of tensors' ends: their first and last few values, by which a file's tensors can be recognised."""

from __future__ import annotations

import base64
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

END = 12
"""The values at each end, in row-major order. A shorter tensor's values are repeated."""


def filled(values: Sequence[float]) -> list[float]:
    """Return up to `END` values as exactly that many."""
    return [*values] * (END // len(values)) + [*values[: END % len(values)]]


def pack(values: Sequence[float]) -> str:
    return base64.b64encode(array("f", values).tobytes()).decode()


@dataclass(frozen=True)
class Ends:
    """One entry in each list for each tensor, or for this rank's piece of it."""

    names: list[str]
    sizes: list[int]
    """The number of values in the piece."""
    whole_sizes: list[int]
    """The same in the whole tensor, or 0 if that is unknown."""
    values: str
    """For each tensor its first `END` values and then its last, as float32 in base64."""
