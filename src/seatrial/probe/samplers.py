"""What can be learnt of a DataLoader's sampler without drawing from it."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from torch.utils import data

from . import signals

_DEEPEST_WRAPPING = 8
_ARITHMETIC = frozenset({"len", "range", "int", "min", "max", "sum", "divmod", "math", "ceil", "floor"})
_NEVER_REPEAT = (data.DistributedSampler, data.SequentialSampler, data.SubsetRandomSampler)


def _attributes(sampler: Any) -> dict[str, Any]:
    return getattr(sampler, "__dict__", {})


def _wrapped(sampler: Any) -> Iterator[Any]:
    """Yield a sampler, and in turn each one that it wraps."""
    for _ in range(_DEEPEST_WRAPPING):
        if sampler is None:
            return
        yield sampler
        sampler = _attributes(sampler).get("batch_sampler", _attributes(sampler).get("sampler"))


def _only_calculates_its_length(sampler: Any) -> bool:
    """A sampler of the trainer's own may shuffle and pack its batches in order to count them."""
    method: Any = getattr(type(sampler), "__len__", None)
    if not hasattr(method, "__code__"):
        return method is not None
    if method.__module__.startswith(("torch.", "torchdata.")):
        return True
    values = {name for name, value in _attributes(sampler).items() if not callable(value)}
    return set(method.__code__.co_names) <= values | _ARITHMETIC


def dataset_size(dataset: Any) -> int:
    """Return the length, or 0 if it has none."""
    try:
        return len(dataset)
    except Exception as error:
        signals.pass_on(error)
        return 0


def length(sampler: Any) -> int:
    """Return the batches in an epoch, or 0 where asking might change the sampler."""
    return dataset_size(sampler) if all(map(_only_calculates_its_length, _wrapped(sampler))) else 0


def replacement(sampler: Any) -> bool | None:
    """Tell whether it draws with replacement, if it says so."""
    *_, innermost = _wrapped(sampler)
    if type(innermost) in _NEVER_REPEAT:
        return False
    declared = _attributes(innermost).get("replacement")
    return declared if isinstance(declared, bool) else None


def as_indices(drawn: Any) -> list[int] | None:
    """Return what a sampler has drawn for one batch, unless it is something other than whole numbers."""
    if hasattr(drawn, "tolist"):
        drawn = drawn.tolist()
    try:
        return [operator.index(each) for each in (drawn if isinstance(drawn, (list, range)) else [drawn])]
    except TypeError:
        return None
