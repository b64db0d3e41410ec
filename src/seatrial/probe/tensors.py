"""Small summaries of large tensors, made on their device and fetched together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .pieces import local_tensor

SAMPLES = 6
"""The values of each tensor that are written out."""
_ROW = 4096
_SCATTER = 1540483477
"""An odd number with no pattern in its bits."""
_MOST_CONVERTED = 1 << 20
"""Of a tensor that must be copied to get its norm, only so many values are read."""


def local_values(tensor: Any) -> Tensor | None:
    """Return this rank's values as a flat view in the order of memory, or None if they cannot be read."""
    if (local := local_tensor(tensor)) is None:
        return None
    values: Tensor = torch.view_as_real(local.resolve_conj()) if local.is_complex() else local
    if not values.is_contiguous():
        values = values.permute(sorted(range(values.dim()), key=lambda axis: -values.stride(axis)))
    return values.reshape(-1)


def _checksum(values: Tensor) -> Tensor:
    """Add up the bits as 32-bit words, each weighted by its place, wrapping around.

    Large tensors are first summed by rows and by columns, so that they are not copied.
    """
    size = values.element_size()
    if values.numel() * size % 4 or values.storage_offset() * size % 4:
        unaligned = values.view(torch.uint8)
        values = unaligned.new_zeros(len(unaligned) + -len(unaligned) % 4)
        values[: len(unaligned)] = unaligned
    words = values.view(torch.int32)
    if (in_rows := len(words) - len(words) % _ROW) > _ROW:
        table = words[:in_rows].view(-1, _ROW)
        words = torch.cat([*(table.sum(axis, dtype=torch.int32) for axis in (0, 1)), words[in_rows:]])
    weights = torch.arange(1, len(words) + 1, dtype=torch.int32, device=words.device) * _SCATTER
    return (words * ((weights ^ (weights >> 15)) * _SCATTER | 1)).sum(dtype=torch.int32)


def _norm(values: Tensor) -> Tensor:
    if values.dtype in (torch.float16, torch.bfloat16, torch.float32):
        return torch.linalg.vector_norm(values, dtype=torch.float32)
    return torch.linalg.vector_norm(values[:_MOST_CONVERTED].float())


def _sample(values: Tensor) -> Tensor:
    picked = values[:: max((values.numel() - 1) // (SAMPLES - 1), 1)][:SAMPLES].float()
    return picked if len(picked) == SAMPLES else picked.repeat(SAMPLES)[:SAMPLES]


def _fetch(summarise: Callable[[Tensor], Tensor], views: Sequence[Tensor | None]) -> list[Any]:
    """Summarise each view that is not None, and wait for each device only once."""
    by_device: dict[Any, dict[int, Tensor]] = defaultdict(dict)
    found: list[Any] = [None] * len(views)
    for index, values in enumerate(views):
        if values is not None:
            by_device[values.device][index] = summarise(values)
    for summaries in by_device.values():
        for index, value in zip(summaries, torch.stack(list(summaries.values())).tolist()):
            found[index] = value
    return found


def _short(value: float) -> float:
    """Keep the nine digits that tell one float32 from another."""
    return float(f"{value:.9g}")


def checksums(views: Sequence[Tensor | None]) -> list[int | None]:
    return _fetch(_checksum, views)


def norms(views: Sequence[Tensor | None]) -> list[float | None]:
    return [None if norm is None else _short(norm) for norm in _fetch(_norm, views)]


def samples(views: Sequence[Tensor | None], through: Any = torch.float32) -> list[list[float] | None]:
    """Return a few values of each view, rounded to the type `through`."""
    fetched = _fetch(lambda values: _sample(values).to(through).float(), views)
    return [None if found is None else [*map(_short, found)] for found in fetched]
