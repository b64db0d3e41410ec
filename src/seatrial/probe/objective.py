"""Which positions the loss trains on, and with what weight, beside the masks in the batches."""

from __future__ import annotations

import base64
import math
import sys
import zlib
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.linalg import vector_norm

from . import graph, schema
from .batches import named_fields
from .listener import Listener
from .pieces import local_tensor

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker

_WATCHED_PASSES, _WATCHED_UPDATES = 16, 6
_MOST_BATCHES_AHEAD = 64
"""A trainer may load all of an update's batches before its first pass."""
_MOST_MASKS, _MOST_OUTPUTS, _MOST_MASKINGS = 4, 4, 8
_MOST_NODES_OF_A_LOSS = 512
_MOST_POSITIONS = 1 << 18
_LONGEST_ENCODING = 8192
"""Characters. A larger pattern is too irregular to be padding or a prompt."""
_FEWEST_PADS = 8
"""So many positions that all hold one token are not so by chance."""
_MASKINGS = ("Mul", "MaskedFill", "MaskedSelect", "Where", "Index", "NllLoss", "NllLoss2D")
_UNEVENNESS = 0.01
"""The share by which weights may differ and count as equal."""


def _encoded(flags: Tensor) -> str | None:
    text = base64.b64encode(zlib.compress(bytes(flags.reshape(-1).tolist()))).decode()
    return text if len(text) <= _LONGEST_ENCODING else None


def _padded_side(flags: Tensor, tokens: list[Tensor]) -> bool | None:
    """Return the value that a mask has wherever a field of tokens holds nothing but one filler."""
    for field in (each for each in tokens if each.shape == flags.shape):
        for side in (False, True):
            filler, rest = field[flags == side], field[flags != side]
            if len(filler) >= _FEWEST_PADS and filler.min() == filler.max() and len(rest.unique()) > 2:
                return side
    return None


def _as_mask(name: str, field: Tensor, tokens: list[Tensor]) -> schema.Mask | None:
    """A mask is known by its values: 0 and 1, or labels with one negative number for those to ignore."""
    if bool(((field == 0) | (field == 1)).all()):
        flags = field != 0
        excludes = _padded_side(flags, tokens)
    elif field.dtype in (torch.int32, torch.int64) and len(field[field < 0].unique()) == 1:
        flags, excludes = field >= 0, False
    else:
        return None
    text = _encoded(flags) if flags.any() and not flags.all() else None
    return schema.Mask(name, len(field), field.shape[1], text, excludes) if text else None


def _masks_in(batch: Any) -> list[schema.Mask]:
    tensors = ((name, each) for name, each in named_fields(batch) if isinstance(each, Tensor))
    grids = {
        name: each.detach().reshape(each.shape[:2]).cpu()
        for name, each in tensors
        if each.dim() > 1
        and each.shape[1] > 1
        and each.numel() == math.prod(each.shape[:2]) <= _MOST_POSITIONS
    }
    tokens = [each for each in grids.values() if each.dtype in (torch.int32, torch.int64) and each.min() >= 0]
    found = (_as_mask(name, field, tokens) for name, field in grids.items())
    return list(islice(filter(None, found), _MOST_MASKS))


def _outputs(layers: list[graph.Node]) -> list[graph.Node]:
    """Leave out a layer that also feeds another, as a router with a loss of its own does."""
    if len(layers) > 1:
        feeding = set(graph.walk([each for layer in layers for each in graph.inputs_of(layer)]))
        layers = [layer for layer in layers if layer not in feeding]
    return layers[:_MOST_OUTPUTS]


def _is_masking(node: graph.Node) -> bool:
    return graph.kind_of(node) in _MASKINGS and len(graph.inputs_of(node)) == 1


def _weights(positions: int, norms: Tensor) -> schema.PositionWeights | None:
    """Return the weights that a masking has handed out, if some are 0 and all others are equal."""
    total, root_of_squares, largest = norms.tolist()
    if not (0 < largest <= total < math.inf):
        return None
    counted = round(total / largest)
    is_even = math.isclose(root_of_squares**2, total * largest, rel_tol=_UNEVENNESS)
    return schema.PositionWeights(positions, counted, largest) if is_even and counted < positions else None


def _autograd_is_compiled() -> bool:
    """It would trace our hooks, and compile again once they are gone."""
    return getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False)


class Objective(Listener):
    """In the first passes, hooks the nodes between the loss and the model's last layers."""

    name = "objective"
    _gate: ClassVar[Gate]

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._batches: deque[list[schema.Mask]] = deque(maxlen=_MOST_BATCHES_AHEAD)
        self._passes = 0
        self._hooks: list[Any] | None = None
        """Those of the pass that is being watched."""
        self._largest: dict[int, Tensor] = {}
        """By output, the largest gradient at each position."""
        self._norms: list[tuple[int, Tensor]] = []
        """For each masking, its number of positions and three norms of the gradient that it passes on."""

    @classmethod
    def attach(cls, gate: Gate) -> None:
        cls._gate = gate

    @property
    def _is_watching(self) -> bool:
        return self._passes < _WATCHED_PASSES and self.tracker.updates < _WATCHED_UPDATES

    def on_batch(self, iterator: Any, batch: Any) -> None:
        if self._is_watching and (self.tracker.model.optimizers or self.tracker.backwards):
            self._batches.append(_masks_in(batch))

    def before_backward(self, losses: Sequence[Any]) -> None:
        if not self._is_watching:
            return
        self._passes += 1
        while self._batches:
            self.tracker.records.write(schema.Masks(self._batches.popleft()))
        # A pipeline's earlier stages start from their output, and have no loss.
        scalars = [each for each in losses if isinstance(each, Tensor) and each.numel() == 1]
        roots = [] if _autograd_is_compiled() else graph.roots_of(scalars)
        nodes = list(islice(graph.walk(roots, stops_at=graph.is_layer), _MOST_NODES_OF_A_LOSS))
        self._hooks = []
        for number, node in enumerate(_outputs([*filter(graph.is_layer, nodes)])):
            self._hooks.append(self._watch_output(number, node))
        for node in islice(filter(_is_masking, nodes), _MOST_MASKINGS):
            has_classes = graph.kind_of(node).startswith("NllLoss")
            self._hooks.append(node.register_hook(self._telling(Objective.see_masking, has_classes)))

    def _watch_output(self, number: int, node: graph.Node) -> Any:
        """A custom function may be a last layer and its loss in one, so it is read on the model's side."""
        if graph.is_custom(node):
            is_input = [each is not None and not graph.is_weight(each) for each, _ in node.next_functions]
            return node.register_hook(self._telling(Objective.see_fused_output, number, is_input))
        features = 1 if graph.kind_of(node) == "Convolution" else -1
        return node.register_prehook(self._telling(Objective.see_output, number, features))

    def _telling(self, method: Callable[..., None], *first: Any) -> Callable[..., None]:
        return partial(self._gate.tell_listener, Objective, method, *first)

    def see_output(self, number: int, features: int, gradients: Sequence[Any]) -> None:
        for gradient in map(local_tensor, gradients):
            if gradient is not None and gradient.dim() > 1:
                if gradient.numel() // gradient.shape[features] <= _MOST_POSITIONS:
                    self._largest[number] = vector_norm(gradient, math.inf, dim=features)
                return

    def see_fused_output(self, number: int, is_input: list[bool], passed_on: Sequence[Any], _: Any) -> None:
        self.see_output(number, -1, list(compress(passed_on, is_input)))

    def see_masking(self, has_classes: bool, passed_on: Sequence[Any], _: Any) -> None:
        gradient = next((local_tensor(each) for each in passed_on if each is not None), None)
        if gradient is None or gradient.dim() <= has_classes or not gradient.is_floating_point():
            return
        dtype = torch.promote_types(gradient.dtype, torch.float32)
        norms = torch.stack([vector_norm(gradient, order, dtype=dtype) for order in (1, 2, math.inf)])
        self._norms.append((gradient.numel() // (gradient.shape[1] if has_classes else 1), norms))

    def after_backward(self) -> None:
        if self._hooks is None:
            return
        for hook in self._hooks:
            hook.remove()
        outputs = {
            str(number): text
            for number, largest in self._largest.items()
            if largest.any() and largest.isfinite().all() and (text := _encoded(largest != 0))
        }
        weights = next(filter(None, (_weights(*each) for each in self._norms)), None)
        self._hooks, self._largest, self._norms = None, {}, []
        self.tracker.records.write(schema.TrainedPositions(self.tracker.updates, outputs, weights))
