"""One logical tensor of the model, as this rank has it: its weight, its gradient and its optimizer state."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .pieces import Piece, Place, Span, is_dtensor, key_of, piece_of


class Holder(NamedTuple):
    """The optimizer that updates a tensor."""

    optimizer: int
    """Its place in `Model.optimizers`."""
    group: int
    """The place of the tensor's group among the parameter groups of all optimizers."""


@dataclass(eq=False)
class ModelTensor:
    """It holds the trainer's memory, so ask `Model` anew at each moment.

    Each method returns None, or leaves out a key, where this rank has no such values or cannot read them.
    """

    name: str
    """The same at every shape, without wrappers, and with layers and experts numbered over all ranks.
    What only an optimizer holds, and is no known copy of a parameter, is `tensor N of optimizer M`."""
    parameter: Tensor
    """The trainer's object on which backward passes leave the gradient."""
    own: Span | None
    """The values that the model computes with."""
    optimized: Span | None = None
    """The values that an optimizer on this rank changes. They may be fewer than `own`."""
    holder: Holder | None = None
    optimizers: tuple[Any, ...] = ()
    """All that may have state for it, since one optimizer may hand its work to another."""
    root: int | None = None
    """The number of the outermost module that holds it."""
    stage: int | None = None
    """Its pipeline stage, if stages may each have a tensor of their own under one name."""
    evaluating: bool = False
    own_gradient: bool = False
    """The trainer declares that its gradient is not reduced over all ranks, as for an expert."""
    size: int = 0
    """The number of values in the whole tensor, as far as this rank can tell."""

    @property
    def frozen(self) -> bool:
        return not (self.parameter.requires_grad or self.holder)

    @property
    def has_master(self) -> bool:
        """Whether the optimizer changes another tensor than the parameter, such as a float32 copy."""
        return self.optimized is not None and self.optimized.tensor is not self.parameter

    def weight(self) -> Piece | None:
        """The model's values. A master copy reaches them some time after the step, before the next pass."""
        return self.own.read(self.own.tensor) if self.own else None

    def master(self) -> Piece | None:
        """The values that the optimizer changes: a master copy's, or else the weight's."""
        if self.optimized is None:
            return None
        return self.optimized.read(self.optimized.tensor) if self.has_master else self.weight()

    def gradient(self) -> Piece | None:
        """The gradient that the optimizer uses. Read it in `before_clipping` or `before_step`.

        ZeRO steps once for each group, and each step shows only that group's gradients.
        """
        if self.optimized is None:
            return None
        if piece := self.optimized.read(gradient_of(self.optimized.tensor)):
            return piece
        # A whole master copy may get its gradient only after the clipping.
        is_whole_copy = self.own and self.optimized.tensor.shape == self.parameter.shape
        return self.accumulated() if self.has_master and is_whole_copy else None

    def accumulated(self) -> Piece | None:
        """What backward passes have left, in `main_grad` or `grad`. It may not have been reduced yet."""
        span = self.own if self.has_master or self.optimized is None else self.optimized
        return span.read(gradient_of(self.parameter)) if span else None

    def state(self) -> dict[str, Piece]:
        """The optimizer's state by its key, such as exp_avg. A count, such as step, has the shape ()."""
        if self.optimized is None:
            return {}
        found = {}
        for optimizer in self.optimizers:
            state = optimizer.state.get(self.optimized.tensor)
            for key, value in state.items() if isinstance(state, dict) else ():
                if piece := _piece_of_state(self.optimized, value):
                    found[str(key)] = piece
        return found


def whole_size(tensor: Tensor, place: Place | None) -> int:
    if place and place.shape is not None:
        return math.prod(place.shape)
    return 0 if isinstance(tensor, torch.nn.UninitializedParameter) else tensor.numel()


def gradient_of(tensor: Tensor) -> Any:
    """Megatron accumulates in `main_grad`, and some of its optimizers read `decoupled_grad`."""
    for name in ("main_grad", "decoupled_grad"):
        if isinstance(gradient := getattr(tensor, name, None), Tensor):
            return gradient
    if tensor.is_leaf:
        return tensor.grad
    with warnings.catch_warnings():  # an optimizer may hold a view of a parameter
        warnings.simplefilter("ignore")
        return tensor.grad


def _piece_of_state(span: Span, value: Any) -> Piece | None:
    if isinstance(value, (int, float)):
        value = torch.tensor(float(value), device="cpu")
    if not isinstance(value, Tensor):
        return None
    if value.dim() and value.shape == span.tensor.shape:
        return span.read(value)
    piece = piece_of(value)
    if piece is None or is_dtensor(value):
        return piece
    if not value.dim():
        return piece._replace(place=replace(piece.place, copies=key_of()))
    # Factored or quantized moments follow the shard in a way that only their optimizer knows.
    return piece._replace(place=Place(copies=span.place.copies))
