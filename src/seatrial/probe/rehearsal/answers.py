"""The values of faked collectives: what they would be if every peer had this rank's input.

All is done in place, so that the peak memory is that of a real rank.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import torch

_MOST_READ_VALUES = 64
"""More floating-point values than this are weights, gradients or activations, and no basis for a decision."""
_MOST_DIGESTED_VALUES = 4096
_MOST_KEPT_BYTES = 16 << 20
_MOST_KEPT_FLOAT_BYTES = 1 << 20


def size_of(tensors: Sequence[Any]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def described(tensors: Sequence[Any]) -> str:
    count = sum(tensor.numel() for tensor in tensors)
    return f"of {count:,} {str(tensors[0].dtype).removeprefix('torch.')} value{'' if count == 1 else 's'}"


def are_numbers(tensors: Sequence[Any]) -> bool:
    return all(each.is_floating_point() and each.numel() > _MOST_READ_VALUES for each in tensors)


def _can_be_read(tensors: Sequence[Any]) -> bool:
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return not is_capturing and all(each.layout == torch.strided and not each.is_meta for each in tensors)


def digest_of(tensors: Sequence[Any]) -> str | None:
    if not _can_be_read(tensors) or sum(each.numel() for each in tensors) > _MOST_DIGESTED_VALUES:
        return None
    return short_digest(repr([each.tolist() for each in tensors]).encode())


def short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def copies_of(tensors: Sequence[Any]) -> list[Any] | None:
    """Return tensors as a message, or None if they are too large to keep."""
    most = _MOST_KEPT_FLOAT_BYTES if are_numbers(tensors) else _MOST_KEPT_BYTES
    if size_of(tensors) > most or not _can_be_read(tensors):
        return None
    return [each.detach().to("cpu", copy=True) for each in tensors]


def fits(copy: Any, tensor: Any) -> bool:
    return bool(copy.numel() == tensor.numel() and copy.dtype == tensor.dtype)


def reduce(tensor: Any, operation: Any, ranks: int) -> None:
    """A mean, a minimum or a maximum of equal values is that value."""
    kinds = torch.distributed.ReduceOp
    if operation == kinds.SUM and tensor.dtype != torch.bool:
        tensor.mul_(ranks)
    elif operation == kinds.PRODUCT and tensor.dtype != torch.bool:
        tensor.pow_(ranks)
    elif operation == kinds.BXOR and ranks % 2 == 0:
        tensor.zero_()


def fill(target: Any, source: Any) -> None:
    """Copy a tensor, repeated or cut to the size of `target`."""
    if target.numel() == source.numel():
        if target.data_ptr() != source.data_ptr():
            target.copy_(source.reshape(target.shape))
    elif not source.numel():
        target.zero_()
    elif target.numel():
        for part in target.view(-1).split(source.numel()):
            part.copy_(source.reshape(-1)[: part.numel()])


def gather(whole: Any, own: Any, rank: int, ranks: int) -> None:
    """`own` may be this rank's part of `whole` already, as under FSDP."""
    rows = whole.view(ranks, own.numel())
    fill(rows[rank], own)
    rows[:rank].copy_(rows[rank])
    rows[rank + 1 :].copy_(rows[rank])


def keep_as_it_is(tensor: Any) -> None:
    """A peer's weights are like this rank's, but the tensor may also be memory that was never written."""
    if tensor.is_floating_point() and tensor.element_size() > 1:
        tensor.nan_to_num_(0, 0, 0)
