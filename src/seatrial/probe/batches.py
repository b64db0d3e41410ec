"""Digests of batches, by which ranks and shapes can be seen to read the same samples."""

from __future__ import annotations

import ctypes
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor

# Limits on what is read of one batch. Changing one changes the digests, which are compared with stored runs.
_MOST_FIELDS = 32
_MOST_ROWS = 4096
_MOST_VALUES_IN_A_ROW = 4096
_DEEPEST_NESTING = 4
_MOST_AVERAGED_FIELDS = 6


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=5).digest(), "big")


def is_plain(tensor: Any) -> bool:
    """Tell whether it is a tensor that can be sliced and read like an array."""
    if type(tensor) is not Tensor or tensor.layout != torch.strided:
        return False
    return not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)


def named_fields(batch: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yield the tensors and the lists of texts or numbers in a batch of any structure, each with its name.

    A name is the keys and places that lead to the field, such as `0.labels`, and is empty for a bare tensor.
    An array comes as a float64 tensor with one row for each sample.
    """
    name = ".".join(path)
    if isinstance(batch, Tensor):
        if is_plain(batch) and batch.numel():
            yield name, batch
    elif type(batch).__name__ == "ndarray":
        if batch.dtype.kind in "biuf" and batch.size:
            rows = batch.reshape(len(batch) if batch.ndim else 1, -1)[:, :_MOST_VALUES_IN_A_ROW]
            yield name, torch.from_numpy(rows.astype("float64"))
    elif isinstance(batch, (str, bytes)):
        yield name, [batch]
    elif _is_column(batch):
        yield name, batch
    elif len(path) < _DEEPEST_NESTING:
        for key, part in islice(_parts(batch), _MOST_FIELDS):
            yield from named_fields(part, (*path, str(key)))


def fields(batch: Any) -> Iterator[Any]:
    return (field for _, field in named_fields(batch))


def _is_column(batch: Any) -> bool:
    """Tell whether this is a list with one text or number for each sample."""
    if not isinstance(batch, (list, tuple)) or not batch:
        return False
    return all(isinstance(each, (str, bytes, int)) for each in batch)


def _parts(batch: Any) -> Iterable[tuple[Any, Any]]:
    if dataclasses.is_dataclass(batch):
        batch = getattr(batch, "__dict__", ())
    if isinstance(batch, Mapping):
        return batch.items()
    if isinstance(batch, (list, tuple)):
        return zip(getattr(batch, "_fields", range(len(batch))), batch)
    return ()


def _thinned(rows: Tensor) -> Tensor:
    """The steps depend on a sample's size alone, so that it is read alike in a batch of any size."""
    while rows[0].numel() > _MOST_VALUES_IN_A_ROW:
        axis = max(range(1, rows.dim()), key=rows.size)
        rows = rows[(slice(None),) * axis + (slice(None, None, 3),)]
    return rows


def row_digests(field: Any) -> list[int]:
    """Return a digest of each sample of one field. A long sample is read at even steps."""
    if not isinstance(field, Tensor):
        return [_digest(repr(each).encode()) for each in field[:_MOST_ROWS]]
    rows = _thinned(torch.atleast_1d(field.detach())[:_MOST_ROWS]).cpu().contiguous()
    data = ctypes.string_at(rows.data_ptr(), rows.numel() * rows.element_size())
    size = len(data) // len(rows)
    return [_digest(data[start : start + size]) for start in range(0, len(data), size)]


def sample_digests(batch: Any) -> list[int]:
    """Return a digest of each sample, over all fields. If their lengths differ, all is one sample."""
    columns = [row_digests(field) for field in islice(fields(batch), _MOST_FIELDS)]
    if len({len(column) for column in columns}) > 1:
        return [_digest(repr([sorted(column) for column in columns]).encode())]
    return [_digest(repr(row).encode()) for row in zip(*columns)]


def digest_of(samples: list[int]) -> int:
    """Return a batch's digest, in which the order of its samples plays no part."""
    return _digest(repr(sorted(samples)).encode())


def _rows(field: Any) -> int:
    return len(torch.atleast_1d(field) if isinstance(field, Tensor) else field)


def row_count(batch: Any) -> int | None:
    """Return the number of samples, if all fields agree on it."""
    counts = {_rows(field) for field in islice(fields(batch), _MOST_FIELDS)}
    return counts.pop() if len(counts) == 1 else None


def row_means(batch: Any, rows: int, most: int) -> dict[str, list[float]]:
    """Return each sample's mean in the fields that have so many rows. Augmentation changes it but little.

    A text's mean is a number that depends on it alone. Only the `most` first samples are read.
    """
    fitting = ((name, field) for name, field in named_fields(batch) if _rows(field) == rows)
    found = {}
    for name, field in islice(fitting, _MOST_AVERAGED_FIELDS):
        if not isinstance(field, Tensor):
            found[name] = [
                float(each if isinstance(each, int) else _digest(repr(each).encode()) % 1000)
                for each in field[:most]
            ]
        elif not field.is_complex():
            means = _thinned(torch.atleast_1d(field.detach())[:most]).float().reshape(min(rows, most), -1)
            found[name] = [float(f"{mean:.6g}") for mean in means.mean(1).nan_to_num().tolist()]
    return found
