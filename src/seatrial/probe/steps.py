"""Telling an optimizer's real steps from the dummy step that only gives it its state, as before a load."""

from __future__ import annotations

import weakref
from typing import Any

from . import pace
from .model_tensor import gradient_of
from .tensors import local_values, norms


class DummySteps:
    """A step is a dummy by what it does: it has no gradient of a loss to apply."""

    def __init__(self) -> None:
        self.has_differentiated = False
        """Whether autograd has run at all in this process."""
        self._rested_in_pass = False
        self._have_stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._have_tried: weakref.WeakSet[Any] = weakref.WeakSet()

    def see_pass(self, optimizers: list[Any]) -> None:
        """A warm-up may begin at a learning rate of 0, which is then 0 during the backward pass too."""
        self._rested_in_pass = _rest(optimizers, may_wait=False)

    def is_dummy(self, optimizer: Any, follows_a_pass: bool) -> bool:
        if optimizer in self._have_stepped:
            return False
        is_first = optimizer not in self._have_tried
        self._have_tried.add(optimizer)
        if not self.has_differentiated:
            # Made-up gradients need not be zero. A trainer with no use for autograd goes on stepping.
            is_dummy = is_first or _has_no_gradient(optimizer)
        else:
            is_warming_up = follows_a_pass and self._rested_in_pass
            is_dummy = not is_warming_up and _rest([optimizer], may_wait=True) and _has_no_gradient(optimizer)
        if not is_dummy:
            self._have_stepped.add(optimizer)
        return is_dummy


def _rest(optimizers: list[Any], may_wait: bool) -> bool:
    return not any(pace.learning_rates(optimizers, may_wait))


def _has_no_gradient(optimizer: Any) -> bool:
    tensors = (tensor for group in optimizer.param_groups for tensor in group["params"])
    return not any(norms([local_values(gradient_of(tensor)) for tensor in tensors]))
