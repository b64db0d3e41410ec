"""Measuring by how much a trainer's own code, which may be clipping, scales gradients before the step."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from .fingerprints import unseen
from .model_tensor import gradient_of
from .pieces import local_tensor

_TENSORS_AT_EACH_END, _VALUES = 2, 256
_ROUNDING = 0.02


def _sample(parameter: Tensor | None) -> tuple[Tensor, int] | None:
    """Return the first values of a gradient, and the count of the operations that have changed it."""
    gradient = None if parameter is None else gradient_of(parameter)
    if (values := local_tensor(gradient)) is None:
        return None
    with unseen():
        return values.reshape(-1)[:_VALUES].to(torch.float64, copy=True), gradient._version  # type: ignore[union-attr]


class GradientSamples:
    """A few values of a few gradients, as a backward pass has left them. Taking them waits for nothing."""

    def __init__(self, optimizers: list[Any]) -> None:
        tensors = [
            each for optimizer in optimizers for group in optimizer.param_groups for each in group["params"]
        ]
        self._parameters = tensors[:_TENSORS_AT_EACH_END] + tensors[-_TENSORS_AT_EACH_END:]
        self._samples = [_sample(each) for each in self._parameters]

    def factor_since(self) -> float | None:
        """Return the factor, if all that has been done to the gradients since is one multiplication."""
        factors = []
        for before, now in zip(self._samples, map(_sample, self._parameters)):
            if before is None or now is None or not before[0].any():
                continue
            factor = float(now[0].norm() / before[0].norm())
            rest = float((now[0] - factor * before[0]).norm())
            if now[1] - before[1] > 1 or not rest <= _ROUNDING * float(now[0].norm()):
                return None
            factors.append(factor)
        is_one_factor = factors and math.isclose(min(factors), max(factors), rel_tol=_ROUNDING)
        return sum(factors) / len(factors) if is_one_factor else None
