"""The fields of an update's batches, in a form that adds up however the samples are split."""

from __future__ import annotations

import inspect
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.nn import Module

from .batches import named_fields, row_digests
from .pieces import key_of
from .trace_schema import BatchField

_MOST_FIELDS, _MOST_SHAPES = 32, 16
_MOST_BATCHES = 512


class BatchFields:
    def __init__(self) -> None:
        self.fields: dict[str, BatchField] = {}
        self._batches = 0

    def add(self, batch: Any) -> int:
        """Return a digest of the batch. Results of the model's own work are no part of it."""
        self._batches += 1
        digest = 0
        for name, field in named_fields(batch) if self._batches <= _MOST_BATCHES else ():
            is_data = not isinstance(field, Tensor) or (field.dim() and not field.requires_grad)
            if is_data and (name in self.fields or len(self.fields) < _MOST_FIELDS):
                rows = row_digests(field)
                self.fields[name] = _with_rows(self.fields.get(name, BatchField()), field, rows)
                digest += key_of(rows)
        return digest


def _with_rows(earlier: BatchField, field: Any, rows: list[int]) -> BatchField:
    shape = list(field.shape) if isinstance(field, Tensor) else [len(field)]
    is_new_shape = shape not in earlier.shapes and len(earlier.shapes) < _MOST_SHAPES
    return BatchField(
        total=earlier.total + sum(rows),
        rows=earlier.rows + len(rows),
        order=key_of(earlier.order, rows),
        groups=earlier.groups + key_of(sorted(rows)),
        varies=earlier.varies or len(set(rows)) > 1 or earlier.total != earlier.rows * rows[0],
        is_float=isinstance(field, Tensor) and field.is_floating_point(),
        shapes=[*earlier.shapes, shape] if is_new_shape else earlier.shapes,
    )


def named_arguments(module: Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Name a call's arguments as the module's `forward` does, looking through wrappers that pass all on."""
    names: list[str] = []
    while not names:
        with suppress(TypeError, ValueError):
            parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
            names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
        if len(module._modules) != 1 or (inner := next(iter(module._modules.values()))) is None:
            break
        module = inner
    names += [str(place) for place in range(len(names), len(arguments))]
    return {**dict(zip(names, arguments)), **keywords}
