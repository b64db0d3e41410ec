"""Matching the tensors in a checkpoint, and in the files beside it, with the trainer's live tensors.

They are matched by their values, so a trainer may rename, fuse, cast or average what it saves. What is not
recognised is held against nobody: a fault needs a stored tensor that is a live one in part.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seatrial.checks.live_tensors import HEAD, TAIL, LivePiece, LiveTensor, is_constant, unpack
from seatrial.probe.ends_schema import END
from seatrial.runs.tensor_outlines import Outline, Outlines

_MOST_PIECES = 8
"""Where one rank's part is saved for all, it is one of the first ranks'."""
_ROUNDING = {"F64": 0, "F32": 0, "F16": 2**-10, "BF16": 2**-7}
"""The share of a value by which a cast to this kind can change it. For float8 it is `_COARSEST`."""
_COARSEST = 0.25


class PartSaved(NamedTuple):
    stored: Outline
    live: LiveTensor
    rank: int
    """The rank whose part is there."""
    is_zero_elsewhere: bool
    """Otherwise the rest is absent."""


class SavedTensors:
    def __init__(self, outlines: Outlines) -> None:
        self._outlines, self._own = outlines.own + outlines.beside, len(outlines.own)
        self._ends = np.concatenate([np.zeros((0, 2, END)), *(unpack(each.ends) for each in self._outlines)])
        self._by_size: defaultdict[int, list[int]] = defaultdict(list)
        for number, outline in enumerate(self._outlines):
            self._by_size[outline.size].append(number)

    def _beginning_as(self, piece: LivePiece, numbers: list[int]) -> list[int]:
        """Return those of these outlines that begin as a piece does."""
        found = piece.resembles(self._ends[numbers])[:, HEAD]
        return [numbers[at] for at in np.flatnonzero(found)]

    def holds(self, tensor: LiveTensor) -> bool:
        """Tell whether one of the checkpoint's tensors begins as this one does, or ends so."""
        own = self._ends[: self._own]
        return any(piece.resembles(own).any() for piece in (tensor.pieces[0], tensor.pieces[-1]))

    def has_only_the_start_of(self, tensor: LiveTensor) -> bool | None:
        """Tell whether the checkpoint has a tensor only as it started. None if that cannot be told."""
        piece = tensor.pieces[0]
        start, saved = piece.start[HEAD], piece.saved[HEAD]
        if is_constant(start) or np.array_equal(start, saved):
            return None
        numbers = [number for size in {piece.size, tensor.size} for number in self._by_size[size]]
        found = self._beginning_as(piece, [number for number in numbers if number < self._own])
        for number in found:
            rounding = _ROUNDING.get(self._outlines[number].kind, _COARSEST) * np.abs(start)
            if (np.abs(saved - start) <= rounding).all():
                return None
        return bool(found) and all(np.array_equal(self._ends[number, HEAD], start) for number in found)

    def saved_in_part(self, tensors: list[LiveTensor]) -> Iterator[PartSaved]:
        for tensor in tensors:
            for piece in tensor.pieces[:_MOST_PIECES]:
                for number in self._beginning_as(piece, self._by_size[tensor.size]):
                    if self._ends_in_zeros(number, tensor):
                        yield PartSaved(self._outlines[number], tensor, piece.rank.rank, True)
                for number in self._beginning_as(piece, self._by_size[piece.size]):
                    if piece.size < tensor.size and self._lacks_another_piece(number, piece, tensor):
                        yield PartSaved(self._outlines[number], tensor, piece.rank.rank, False)

    def _ends_in_zeros(self, number: int, tensor: LiveTensor) -> bool:
        """A live tensor may end in zeros too, as a padded vocabulary does."""
        if self._ends[number, TAIL].any():
            return False
        # What starts at zero may still be zero in an earlier save, or in a moving average.
        return all(piece.saved[TAIL].any() and piece.start[TAIL].any() for piece in tensor.pieces)

    def _lacks_another_piece(self, number: int, piece: LivePiece, tensor: LiveTensor) -> bool:
        stored = self._outlines[number]
        if stored.is_shard or not piece.resembles(self._ends[number])[TAIL]:
            return False
        with_the_piece = set(self._beginning_as(piece, list(range(len(self._outlines)))))
        # Other values under the same name may be the other pieces, changed beyond recognition.
        alike = [self._outlines[each] for each in self._by_size[stored.size] if each not in with_the_piece]
        namesakes = sum((each.family, each.name) == (stored.family, stored.name) for each in alike)
        if namesakes >= len(tensor.pieces) - 1:
            return False
        # Other files that also hold this piece are a copy of their own, and do not complete this one.
        copies = {self._outlines[each].family for each in with_the_piece} - {stored.family}
        rest = self._ends[[each.family not in copies for each in self._outlines]]
        others = [each for each in tensor.pieces if each is not piece and each.size >= END]
        return any(not (is_constant(each.saved).all() or each.resembles(rest).any()) for each in others)
