"""Reading the autograd graph of a loss. That needs no hook on a module, so it works beside torch.compile."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

Node = Any
_PRODUCTS = ("Addmm", "Mm", "Bmm", "Baddbmm", "Linear", "Convolution")
_MOST_NODES = 50_000
_LONGEST_WAY_TO_A_WEIGHT = 5
"""The casts, views and transpositions that may lie between a parameter and the layer that uses it."""


def kind_of(node: Node) -> str:
    """Return the operation that a node differentiates, such as Addmm."""
    return type(node).__name__.partition("Backward")[0]


def inputs_of(node: Node) -> list[Node]:
    """Return the nodes of those of the operation's inputs that need a gradient."""
    return [each for each, _ in node.next_functions if each is not None]


def roots_of(losses: Iterable[Any]) -> list[Node]:
    return [loss.grad_fn for loss in losses if getattr(loss, "grad_fn", None) is not None]


def walk(roots: list[Node], stops_at: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """Yield each node once, from the loss towards the model's inputs."""
    waiting, seen = deque(roots), set(roots)
    while waiting and len(seen) < _MOST_NODES:
        yield (node := waiting.popleft())
        for each in () if stops_at(node) else inputs_of(node):
            if each not in seen:
                seen.add(each)
                waiting.append(each)


def is_weight(node: Node) -> bool:
    for _ in range(_LONGEST_WAY_TO_A_WEIGHT):
        if len(inputs := inputs_of(node)) != 1:
            break
        (node,) = inputs
    return hasattr(node, "variable")


def is_custom(node: Node) -> bool:
    """Tell whether it is an autograd function of the trainer's own, or of a library's."""
    return isinstance(node, torch.autograd.function.BackwardCFunction) and not is_compiled(node)


def is_compiled(node: Node) -> bool:
    return kind_of(node) == "CompiledFunction"


def is_layer(node: Node) -> bool:
    """Tell whether it is a matrix product or a convolution, or a custom or compiled function with weights."""
    if is_custom(node) or is_compiled(node):
        return any(map(is_weight, inputs_of(node)))
    return kind_of(node) in _PRODUCTS
