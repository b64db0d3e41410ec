"""Looking through what a dataset holds, without running any of its code."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .batches import is_plain

_MOST_OBJECTS = 2000
_DEEPEST = 6
_ITEMS_OF_A_LIST = 16
_MOST_ATTRIBUTES = 64
_LONGEST_TEXT = 1024
_PLAIN = (str, bytes, int, float, PurePath)


def _is(value: Any, kinds: Any) -> bool:
    """Unlike isinstance, this asks a proxy nothing."""
    return issubclass(type(value), kinds)


def _is_array(value: Any) -> bool:
    is_readable = is_plain(value) or type(value).__name__ in ("ndarray", "memmap")
    return is_readable and value.ndim > 0 and 0 not in value.shape


def _spread(length: int) -> slice:
    return slice(None, None, length // _ITEMS_OF_A_LIST + 1)


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if type(value) in (list, tuple):
        return [(place, value[place]) for place in range(len(value))[_spread(len(value))]]
    if _is(value, dict):
        return list(islice(dict.items(value), _MOST_ATTRIBUTES))
    if _is(value, MethodType):
        return [("__self__", value.__self__)]
    if _is(value, (*_PLAIN, type, ModuleType, FunctionType)):
        return []
    try:
        return _parts(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return []


def held(root: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield an object and what it holds, the nearest first, each with its path. Long lists are sampled."""
    waiting, seen = deque([(name, root, 0)]), set()
    for _ in range(_MOST_OBJECTS):
        if not waiting:
            return
        path, value, depth = waiting.popleft()
        yield path, value
        if depth < _DEEPEST and id(value) not in seen:
            seen.add(id(value))
            waiting += [(f"{path}.{key}", part, depth + 1) for key, part in _parts(value)]


def contents_digest(dataset: Any, size: int) -> int:
    """Return a number that is the same on ranks whose datasets hold the same samples in the same order.

    Lists and arrays with an entry for each sample say that best, since the rest may include the rank.
    """
    tables = [
        value
        for _, value in held(dataset)
        if (type(value) in (list, tuple) or _is_array(value)) and len(value) == size
    ]
    facts: list[Any] = []
    for _, value in held(tables or dataset):
        if type(value) in (str, bytes):
            facts.append((len(value), value[:_LONGEST_TEXT]))
        elif _is(value, _PLAIN):
            facts.append(value)
        elif _is_array(value):
            facts.append(_some_values(value[_spread(len(value))]))
    return zlib.crc32(repr(facts).encode())


def _some_values(rows: Any) -> Any:
    """Return a few values of each row of an array, which may be a file too large to read."""
    while rows.ndim > 2:
        rows = rows[:, rows.shape[1] // 2]
    return (rows[:, :_ITEMS_OF_A_LIST] if rows.ndim == 2 else rows).tolist()
