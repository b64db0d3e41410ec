"""The settings that a training really has: its dtypes, and each parameter group's rate and decay."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import graph, schema
from .listener import Listener

if TYPE_CHECKING:
    from .training import Tracker

_MOST_GROUPS = 64
_READ_GRADIENTS, _READ_VALUES = 8, 4096
_FEWEST_VALUES = 32
"""With fewer, the values may fit a narrower dtype by chance."""


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _number(value: Any) -> float | None:
    is_number = isinstance(value, (int, float)) or (isinstance(value, Tensor) and value.numel() == 1)
    return float(value) if is_number else None


def _compute_dtype(losses: Sequence[Any]) -> str | None:
    """Return the commonest dtype of the layers' results. A compiled graph does not show its layers."""
    layers = filter(graph.is_layer, graph.walk(graph.roots_of(losses)))
    results = (
        result
        for node in layers
        if not graph.is_compiled(node)
        for result in getattr(node, "_input_metadata", ())[:1]
    )
    dtypes = Counter(_name(result.dtype) for result in results if hasattr(result, "dtype"))
    return max(dtypes, key=dtypes.__getitem__, default=None)


def _first_values(tensor: Tensor) -> Tensor:
    """Cut before flattening, which would copy all of a tensor that is not contiguous."""
    while tensor.dim() > 1 and tensor[0].numel() >= _READ_VALUES:
        tensor = tensor[0]
    return torch.atleast_1d(tensor)[:_READ_VALUES].reshape(-1)[:_READ_VALUES]


def _narrowest_dtype(gradients: list[Tensor]) -> str | None:
    """Return the narrowest dtype that holds the gradients, which may have been widened since."""
    values = torch.cat([_first_values(each).float().cpu() for each in gradients])
    values = values[values.isfinite() & (values != 0)]
    if len(values.unique()) < _FEWEST_VALUES:
        return None
    fitting = (
        each for each in (torch.bfloat16, torch.float16) if torch.equal(values.to(each).float(), values)
    )
    return _name(next(fitting, torch.float32))


class Settings(Listener):
    name = "settings"

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._built: weakref.WeakKeyDictionary[Any, list[float | None]] = weakref.WeakKeyDictionary()
        """By optimizer, the learning rates that its groups were made with."""
        self._has_read_gradients = False

    def on_optimizer(self, optimizer: Any) -> None:
        if not self.tracker.updates:
            self._built[optimizer] = [_number(group.get("lr")) for group in optimizer.param_groups]

    def before_backward(self, losses: Sequence[Any]) -> None:
        if self.tracker.backwards == 1:
            self.tracker.records.write(schema.Dtype("compute", _compute_dtype(losses)))

    def before_clipping(self) -> None:
        self._read_gradients()

    def before_step(self, optimizer: Any) -> None:
        self._read_gradients()

    def _read_gradients(self) -> None:
        if self._has_read_gradients:
            return
        self._has_read_gradients = True
        largest = sorted(self.tracker.model.trained(), key=lambda tensor: -tensor.size)[:_READ_GRADIENTS]
        pieces = [piece for tensor in largest if (piece := tensor.gradient())]
        dtype = _narrowest_dtype([piece.tensor for piece in pieces]) if pieces else None
        self.tracker.records.write(schema.Dtype("reduction", dtype))

    def before_update(self, update: int) -> None:
        if update > 1:
            return
        groups = []
        for number, optimizer in self.tracker.model.live_optimizers():
            built = dict(enumerate(self._built.get(optimizer, ())))
            for place, group in enumerate(optimizer.param_groups):
                groups.append(schema.Group(number, built.get(place), _number(group.get("weight_decay"))))
        self.tracker.records.write(schema.Groups(groups[:_MOST_GROUPS]))
