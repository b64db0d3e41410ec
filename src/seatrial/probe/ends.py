"""Reading the ends of tensors, and the listener that records those of the model's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import schema
from .ends_schema import END, Ends, filled, pack
from .fingerprints import unseen
from .listener import Listener
from .pieces import Piece

if TYPE_CHECKING:
    from .training import Tracker

_LAST_UPDATES = 3
"""A save this close to the expected end may be the last."""


def _can_be_read(tensor: Tensor) -> bool:
    """Torch cannot convert packed 4-bit floats, nor pick values out of a strided tensor of 8-bit ones."""
    if not tensor.is_floating_point() or "float4" in str(tensor.dtype):
        return False
    return bool(tensor.element_size() > 1 or tensor.is_contiguous())


def _both_ends(tensor: Tensor) -> list[Tensor]:
    size = tensor.numel()
    if tensor.is_contiguous():
        flat = tensor.view(-1)
        return [flat[:END].float(), flat[-END:].float()]
    first = torch.arange(min(END, size), device=tensor.device)
    return [tensor.take(first).float(), tensor.take(first + max(size - END, 0)).float()]


def ends_of(pieces: Mapping[str, Piece | None]) -> Ends:
    """Return the ends of the pieces that hold floats, waiting for each device only once."""
    by_device: dict[Any, dict[str, Piece]] = defaultdict(dict)
    for name, piece in pieces.items():
        if piece is not None and _can_be_read(piece.tensor):
            by_device[piece.tensor.device][name] = piece
    found, values = {}, []
    for group in by_device.values():
        with unseen():
            runs = [run for piece in group.values() for run in _both_ends(piece.tensor)]
            fetched = iter(torch.cat(runs).tolist())
        for run in runs:
            values += filled([next(fetched) for _ in range(len(run))])
        found.update(group)
    return Ends(
        names=list(found),
        sizes=[piece.size for piece in found.values()],
        whole_sizes=[math.prod(piece.place.shape or [0]) for piece in found.values()],
        values=pack(values),
    )


class WeightEnds(Listener):
    """Records the ends of the model's weights before the first update, and at saves."""

    name = "ends"

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._written_after: int | None = None

    def after_backward(self) -> None:
        """A trainer that updates its weights by hand has no other moment before its first update."""
        if self._written_after is None:
            self._write()

    def before_update(self, update: int) -> None:
        self.after_backward()

    def on_save(self) -> None:
        if self._written_after is None:
            return
        tracker, stop = self.tracker, self.tracker.options.stop
        steps = self._steps()
        is_near_the_end = stop is not None and abs(tracker.updates - stop) <= _LAST_UPDATES
        # Earlier weights resemble later ones, so a long run needs only a few such records.
        if steps > self._written_after and (is_near_the_end or steps >= 1.5 * self._written_after):
            self._write()

    def _steps(self) -> int:
        return self.tracker.updates or self.tracker.backwards

    def _write(self) -> None:
        tracker = self.tracker
        tensors = [each for each in tracker.model.tensors() if each.root is not None]
        ends = ends_of({each.name: each.weight() or each.master() for each in tensors})
        tracker.records.write(schema.ModelEnds(ends))
        self._written_after = 0 if self._written_after is None else self._steps()
