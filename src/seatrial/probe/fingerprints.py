"""Fingerprints: a few numbers that stand for a tensor, whichever way it is split over ranks.

Seen as a matrix W, a tensor has the projections u^T W v, where the signs in u and v are hashed from the row's
and the column's index in the whole tensor. So they depend on the order of the values, add up over shards and
partial sums, and use no random generator. The mean square of the differences between two tensors'
projections estimates the square of the distance between the tensors.

All is computed in float64, which neither autocast nor TF32 touches, and in which an update does not vanish
beside the weight. Stored fingerprints are compared with new ones, so the signs must never change.
"""

from __future__ import annotations

import base64
import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .pieces import Piece, Place, Runs
from .trace_schema import PROJECTIONS, UNORDERED, Fingerprints

_VALUES_AT_ONCE, _ROWS_AT_ONCE = 1 << 22, 1 << 15
"""So much of a tensor is converted at a time, which takes 32 MB."""
_FOLD = 4096
"""A tensor of one dimension is seen as a matrix with rows of this length."""
_ROWS, _COLUMNS = 0x51ED27, 0x7F4A7C15
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85)
_SIGN_TABLES = 128


class Fingerprint(NamedTuple):
    """One piece's entry in `Fingerprints`."""

    numbers: Tensor
    """The projections and then the sum of the squares, still on the piece's device."""
    size: int
    shape: str = ""
    position: int = 0


class _Axis(NamedTuple):
    """The rows or the columns of a matrix, which may stand for several dimensions of the tensor."""

    block: tuple[Runs, ...]
    strides: tuple[int, ...]
    salt: int
    unsigned: int = 0
    """So many of the first projections give every index the same sign."""

    @classmethod
    def of(cls, shape: Sequence[int], block: Sequence[Runs], salt: int) -> _Axis:
        strides = (math.prod(shape[dimension + 1 :]) for dimension in range(len(shape)))
        return cls(tuple(block), tuple(strides), salt)

    @classmethod
    def along(cls, indices: range, salt: int) -> _Axis:
        return cls(((indices,),), (1,), salt)

    @property
    def length(self) -> int:
        return math.prod(sum(map(len, runs)) for runs in self.block)


def _signs(axis: _Axis, begin: int, end: int, device: Any) -> Tensor:
    """Return 1 or -1 for each projection, for each of an axis's indices from `begin` to `end`."""
    rest = torch.arange(begin, end, device=device)
    bits = torch.full_like(rest, axis.salt)
    for runs, stride in zip(reversed(axis.block), reversed(axis.strides)):
        held = torch.cat([torch.arange(run.start, run.stop, device=device) for run in runs])
        bits, rest = bits + held[rest % len(held)] * stride, rest // len(held)
    for multiplier in _MULTIPLIERS:
        bits = bits * multiplier
        bits = bits ^ (bits >> 32 & 0xFFFFFFFF)
    bits = bits >> axis.unsigned << axis.unsigned
    chosen = bits[:, None] >> torch.arange(PROJECTIONS, device=device) & 1
    return (1 - 2 * chosen).to(torch.int8)


@contextmanager
def unseen() -> Iterator[None]:
    """Hide our operations from autograd and from the trainer's modes, such as selective checkpointing's."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


class Fingerprinter:
    """Makes fingerprints without waiting for the GPU. It keeps tables of signs there until it is dropped."""

    def __init__(self) -> None:
        self._signs = lru_cache(_SIGN_TABLES)(_signs)

    def of_piece(self, piece: Piece) -> Fingerprint:
        place = piece.place
        with unseen():
            parts = [part for matrix in _matrices(piece) for part in self._project(*matrix)]
            numbers = _total(parts)
            if place.scale != 1 or place.is_partial:
                # The norms of a sum's terms say nothing of the norm of the sum.
                squares = numbers[-1:] * (math.nan if place.is_partial else place.scale**2)
                numbers = torch.cat([numbers[:-1] * place.scale, squares])
        if place.shape is None or place.position is None:
            return Fingerprint(numbers, piece.size)
        return Fingerprint(numbers, piece.size, str(list(place.shape)), place.position)

    def of_pieces(self, pieces: Mapping[str, Piece | None]) -> dict[str, Fingerprint]:
        return {name: self.of_piece(piece) for name, piece in pieces.items() if piece is not None}

    def of_activation(self, values: Tensor, as_directions: bool = False) -> Fingerprint:
        """Add up over the first dimension, so that the samples may be split and ordered in any way.

        The `UNORDERED` projections add up over all dimensions but the last, whose vectors they take as a
        set. With `as_directions` all projections do, and each vector is first scaled to a length of 1.
        """
        *outer, width = values.shape if values.dim() > 1 else (*values.shape, 1)
        rows = _Axis.of(outer, [(range(length),) for length in outer], _ROWS)
        rows = rows._replace(
            strides=(0, *rows.strides[1:]), unsigned=PROJECTIONS if as_directions else UNORDERED
        )
        with unseen():
            flat, columns = values.detach().reshape(-1), _Axis.along(range(width), _COLUMNS)
            numbers = _total(list(self._project(flat, 0, rows, columns, as_directions)))
        return Fingerprint(numbers, rows.length, str([width]), hash(tuple(outer[1:])) % (1 << 31))

    def _project(
        self, values: Tensor, start: int, rows: _Axis, columns: _Axis, as_directions: bool = False
    ) -> Iterator[Tensor]:
        """Yield the numbers of each part of the values, which fill a matrix's rows from `start` on."""
        width, done = columns.length, 0
        column_signs = self._signs(columns, 0, width, values.device).double()
        most_rows = max(min(_VALUES_AT_ONCE // width, _ROWS_AT_ONCE), 1)
        while left := len(values) - done:
            row, column = divmod(start + done, width)
            length = min(width - column, left)
            count = min(left // width, most_rows) if length == width else 1
            part = values[done : done + count * length].double().view(count, length)
            if as_directions:
                part = torch.nn.functional.normalize(part, dim=1, eps=1e-300)
            row_signs = self._signs(rows, row, row + count, values.device)
            projections = (part @ column_signs[column : column + length] * row_signs).sum(0)
            yield torch.cat([projections, torch.linalg.vector_norm(part).square().view(1)])
            done += count * length


def _total(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.stack(parts).sum(0)


def _matrices(piece: Piece) -> Iterator[tuple[Tensor, int, _Axis, _Axis]]:
    """Yield runs of the piece's values, each with its start in a matrix and that one's rows and columns."""
    values, place = piece.values, piece.place
    if not place.shape or not place.block:
        place = Place.whole(values.shape)
    shape, block, skipped = place.shape or (), place.block or (), place.start
    if len(shape) > 1:
        cut = min(range(1, len(shape)), key=lambda at: max(math.prod(shape[:at]), math.prod(shape[at:])))
        rows, columns = (
            _Axis.of(shape[:cut], block[:cut], _ROWS),
            _Axis.of(shape[cut:], block[cut:], _COLUMNS),
        )
        yield values, skipped, rows, columns
        return
    width = min(shape[0], _FOLD)
    for run in block[0]:
        held, skipped = run[skipped:][: len(values)], max(skipped - len(run), 0)
        if held:
            rows = _Axis.along(range(held[0] // width, held[-1] // width + 1), _ROWS)
            yield values[: len(held)], held[0] % width, rows, _Axis.along(range(width), _COLUMNS)
            values = values[len(held) :]


def fetched(fingerprints: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    """Bring the numbers to the CPU, waiting for each device only once."""
    by_device = defaultdict(list)
    for name, each in fingerprints.items():
        by_device[each.numbers.device].append(name)
    numbers: dict[str, Tensor] = {}
    with unseen():
        for names in by_device.values():
            numbers.update(zip(names, torch.stack([fingerprints[name].numbers for name in names]).cpu()))
    return {name: each._replace(numbers=numbers[name]) for name, each in fingerprints.items()}


def as_record(fingerprints: Mapping[str, Fingerprint], factor: float = 1) -> Fingerprints:
    entries, packed = fetched(fingerprints).values(), array("f")
    for each in entries:
        *projections, squares = each.numbers.tolist()
        packed.extend(number * factor for number in (*projections, math.sqrt(squares)))
    return Fingerprints(
        names=list(fingerprints),
        numbers=base64.b64encode(packed.tobytes()).decode(),
        sizes=[each.size for each in entries],
        shapes=[each.shape for each in entries],
        positions=[each.position for each in entries],
    )


def fingerprints_of(pieces: Mapping[str, Piece | None]) -> Fingerprints:
    """Return the record of those pieces that are not None, under the same names."""
    return as_record(Fingerprinter().of_pieces(pieces))
