"""A rank's piece of a logical tensor: its values, and where they lie in the whole.

A logical tensor is what one process would hold if nothing were split. To put it together from the ranks'
pieces, take one piece for each `Place.position`, and add up their values, times `Place.scale`, at their
`indices`. Pieces at one position that disagree are drifted copies if they have the same `Place.copies`.
Otherwise the trainer may have split the tensor by hand, and where they lie is unknown.
"""

from __future__ import annotations

import functools
import math
import weakref
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

Runs = tuple[range, ...]
"""Indices along one dimension, in the order in which a rank keeps them."""

_meshes: weakref.WeakKeyDictionary[Any, tuple[int, list[tuple[int, int]]]] = weakref.WeakKeyDictionary()
"""Each device mesh's key, and along each of its dimensions the number of ranks and this rank's place."""


def key_of(*facts: Any) -> int:
    """Return a number that is the same in every process that has the same facts."""
    return zlib.crc32(repr(facts).encode())


@dataclass(frozen=True)
class Place:
    """Where a piece's values lie in the whole tensor, and who else holds them."""

    shape: tuple[int, ...] | None = None
    """Of the whole tensor, if that is known."""
    block: tuple[Runs, ...] | None = None
    """For each dimension, the indices that this rank's block spans. None if the position is unknown."""
    start: int = 0
    """The piece is the block's values in row-major order from this one on, as far as it has values."""
    copies: int | None = None
    """The same on the ranks that must hold the same values. None if the trainer does not declare it."""
    presumed: bool = False
    """`copies` rests on the absence of a mark, so it holds only for ranks that start with the same values."""
    addend: tuple[int, ...] = ()
    """If the values are a partial sum: which of the sum's terms they are."""
    scale: float = 1.0
    """What the values count for in the whole: 1/n for one of n terms that are yet to be averaged."""

    @classmethod
    def whole(cls, shape: Sequence[int], copies: int | None = None) -> Place:
        return cls(tuple(shape), tuple((range(length),) for length in shape), copies=copies)

    @property
    def is_partial(self) -> bool:
        return bool(self.addend)

    @property
    def position(self) -> int | None:
        """A number that is the same for pieces that stand for the same values. None if it is unknown."""
        return None if self.block is None else key_of(self.block, self.start, self.addend)

    @property
    def block_shape(self) -> tuple[int, ...] | None:
        return None if self.block is None else tuple(sum(map(len, runs)) for runs in self.block)

    def from_value(self, start: int) -> Place:
        """Return the place of the values from `start` on."""
        if not start:
            return self
        copies = None if self.copies is None else key_of(self.copies, start)
        return replace(self, start=self.start + start, copies=copies)


class Piece(NamedTuple):
    """It holds the trainer's memory: read it at once, never write to it, and do not keep it."""

    tensor: Tensor
    """A plain, detached, real tensor with at least one value, in any shape and with any strides."""
    place: Place

    @property
    def size(self) -> int:
        return int(self.tensor.numel())

    @property
    def values(self) -> Tensor:
        """The values in row-major order, flat. This copies them only if they are not contiguous."""
        return self.tensor.reshape(-1)

    def indices(self, begin: int = 0, end: int | None = None) -> Tensor | None:
        """Return the row-major index in the whole of each of `values[begin:end]`, or None if unknown.

        It takes 8 bytes for each value, on the values' device, so go through a large piece in slices.
        """
        place, device = self.place, self.tensor.device
        if place.shape is None or place.block is None:
            return None
        end = self.size if end is None else min(end, self.size)
        rest = torch.arange(place.start + begin, place.start + end, device=device)
        if place.block_shape == place.shape:
            return rest
        found, stride = torch.zeros_like(rest), 1
        for length, runs in zip(reversed(place.shape), reversed(place.block)):
            held = torch.cat([torch.arange(run.start, run.stop, device=device) for run in runs])
            found += held[rest % len(held)] * stride
            rest, stride = rest // len(held), stride * length
        return found


class Span(NamedTuple):
    """Where in the trainer's memory a piece is kept: all of a tensor's local values, or a run of them."""

    tensor: Tensor
    place: Place
    within: range | None = None

    def read(self, like: Any) -> Piece | None:
        """Return the piece of a tensor that is laid out like `tensor`: itself, its gradient or a moment."""
        if (values := local_tensor(like)) is None:
            return None
        if like.is_sparse:
            return Piece(values, Place(copies=self.place.copies))
        if like is not self.tensor and is_dtensor(like) and self.within is None:
            place = place_of_dtensor(like)
            is_known = self.place.block is not None
            return piece_at(values, place if is_known else Place(copies=place.copies))
        own = values if like is self.tensor else local_tensor(self.tensor)
        if own is not None and values.numel() != own.numel():
            return None
        if self.within is None:
            return piece_at(values, self.place)
        return piece_at(values.reshape(-1)[self.within.start : self.within.stop], self.place)


def piece_at(values: Tensor, place: Place) -> Piece | None:
    """Return None if the values do not fit the place, as when a shard has been swapped for the whole."""
    block_shape = place.block_shape
    if not values.numel() or (block_shape and place.start + values.numel() > math.prod(block_shape)):
        return None
    if not values.is_complex():
        return Piece(values, place)
    if place.shape is not None and place.block is not None:
        place = replace(
            place, shape=(*place.shape, 2), block=(*place.block, (range(2),)), start=2 * place.start
        )
    return Piece(torch.view_as_real(values.resolve_conj()), place)


def piece_of(tensor: Any) -> Piece | None:
    """Return the piece of any tensor, such as a buffer or a module's output, from what it says of itself."""
    if (values := local_tensor(tensor)) is None:
        return None
    if is_dtensor(tensor):
        return piece_at(values, place_of_dtensor(tensor))
    return piece_at(values, Place() if tensor.is_sparse else Place.whole(values.shape))


def is_dtensor(tensor: Any) -> bool:
    return hasattr(tensor, "placements") and hasattr(tensor, "_local_tensor")


def local_tensor(tensor: Any) -> Tensor | None:
    """Return this rank's values as a plain tensor, or None if it has none that can safely be read."""
    if not isinstance(tensor, Tensor) or isinstance(tensor, torch.nn.UninitializedParameter):
        return None
    if is_dtensor(tensor):
        return local_tensor(tensor._local_tensor)
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return local_tensor(_wrapped_by(tensor))
    with torch._C.DisableTorchFunctionSubclass():
        values = tensor.data._values() if tensor.is_sparse else tensor.data
    if values.is_meta or values.is_quantized or values.is_nested or values.layout != torch.strided:
        return None
    # FSDP frees the memory behind a parameter and leaves its shape.
    return values if values.numel() and values.untyped_storage().size() else None


def _wrapped_by(tensor: Any) -> Tensor | None:
    """Return the tensor in which a subclass keeps its values, unless it keeps them quantized."""
    if hasattr(tensor, "trigger_wait"):  # the result of a collective, which its next use would wait for
        return tensor.trigger_wait()
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else []
    inner = [getattr(tensor, name) for name in names]
    alike = [
        each
        for each in inner
        if isinstance(each, Tensor) and (each.shape, each.dtype) == (tensor.shape, tensor.dtype)
    ]
    return alike[0] if len(alike) == 1 else None


class _Axis(NamedTuple):
    """One dimension of a device mesh, and what a DTensor's placement does along it."""

    ranks: int
    at: int
    kind: str
    dim: int
    stride: int


def place_of_dtensor(tensor: Any) -> Place:
    """Work out the place from the placements alone, so that no collective is made."""
    mesh = tensor.device_mesh
    if mesh not in _meshes:
        _meshes[mesh] = key_of(mesh.mesh.tolist()), list(zip(mesh.shape, mesh.get_coordinate() or ()))
    mesh_key, coordinates = _meshes[mesh]
    axes = tuple(
        _Axis(ranks, at, _kind_of(each), getattr(each, "dim", 0), int(getattr(each, "split_factor", 1)))
        for (ranks, at), each in zip(coordinates, tensor.placements)
    )
    return _place_on_mesh(mesh_key, axes, tuple(tensor.shape), tuple(tensor._local_tensor.shape))


def _kind_of(placement: Any) -> str:
    kind = type(placement).__name__
    return str(placement.reduce_op) if kind == "Partial" else kind


@functools.lru_cache(maxsize=1024)
def _place_on_mesh(
    mesh: int, axes: tuple[_Axis, ...], shape: tuple[int, ...], local: tuple[int, ...]
) -> Place:
    block: list[Runs] = [(range(length),) for length in shape]
    addend, scale, is_known = [], 1.0, True
    for axis in axes:
        if axis.kind in ("Shard", "_StridedShard"):
            block[axis.dim] = shard_of(block[axis.dim], axis.ranks, axis.at, axis.stride)
        elif axis.kind in ("sum", "avg"):
            addend.append(axis.at)
            scale /= axis.ranks if axis.kind == "avg" else 1
        elif axis.kind != "Replicate":
            is_known = False
    copies = key_of(mesh, [None if axis.kind == "Replicate" else axis.at for axis in axes])
    place = Place(shape, tuple(block), copies=copies, addend=tuple(addend), scale=scale)
    return place if is_known and place.block_shape == local else replace(place, block=None)


def shard_of(runs: Runs, shards: int, number: int, stride: int = 1) -> Runs:
    """Split as torch.chunk does: first into `stride` parts, and then each part into shards."""
    parts = (_chunk(runs, stride, part) for part in range(stride))
    joined: list[range] = []
    for run in (run for part in parts for run in _chunk(part, shards, number)):
        if joined and joined[-1].stop == run.start:
            joined[-1] = range(joined[-1].start, run.stop)
        else:
            joined.append(run)
    return tuple(joined)


def _chunk(runs: Runs, chunks: int, number: int) -> Runs:
    length = math.ceil(sum(map(len, runs)) / chunks)
    begin, found = number * length, []
    for run in runs:
        found.append(run[max(begin, 0) : max(begin + length, 0)])
        begin -= len(run)
    return tuple(run for run in found if run)
