"""The trainer's own part of a stack, and the variables in it that hold a faked answer."""

from __future__ import annotations

import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ..frames import is_probe_file

_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_MOST_ITEMS = 256
"""Of a container, only so many are looked at."""


class Place(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


Stack = tuple[Place, ...]
"""Innermost first."""


class Holders(NamedTuple):
    """The variables of one frame, and the attributes of their objects."""

    variables: set[str]
    attributes: set[str]


def torch_path(file: str) -> str | None:
    """Return a file's path inside torch, or None if it is not torch's."""
    origin = getattr(sys.modules.get("torch"), "__file__", None) or "?/"
    folder = origin.rpartition("/")[0]
    return file[len(folder) :] if file.startswith(folder + "/") else None


def is_trainers(file: str) -> bool:
    """Tell the code of the trainer and of its frameworks from torch's, Python's and ours."""
    is_pythons = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    if is_pythons or file.startswith("<") or is_probe_file(file) or torch_path(file):
        return False
    return Path(file).name != "typing_extensions.py"


def frames_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def place_of(frame: FrameType, line: int | None = None) -> Place:
    return Place(frame.f_code.co_filename, line or frame.f_lineno or 0, frame.f_code.co_name)


@contextmanager
def variables_of(frame: FrameType) -> Iterator[Any]:
    """Before Python 3.13 a function keeps the copy that is made here, and with it every tensor in it."""
    variables, code = frame.f_locals, frame.f_code
    yield variables
    if isinstance(variables, dict) and code.co_flags & inspect.CO_OPTIMIZED and "locals" not in code.co_names:
        variables.clear()


def _identity(value: Any) -> int:
    """Return the same number for tensors that share memory."""
    if type(value) in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter):
        try:
            return int(value.untyped_storage().data_ptr()) or id(value)
        except (RuntimeError, NotImplementedError):  # sparse, for one
            pass
    return id(value)


def _items(value: Any) -> Iterable[Any]:
    items = dict.values(value) if issubclass(type(value), dict) else value
    return list(items)[:_MOST_ITEMS] if issubclass(type(value), (list, tuple, dict)) else ()


def _attributes(value: Any) -> dict[str, Any]:
    if issubclass(type(value), (ModuleType, type)):
        return {}
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return {**own, **own.get("_buffers", {})}


def holders_in(frame: FrameType, answers: Sequence[Any]) -> Holders:
    """Find what holds these tensors or lists, which a collective is filling."""
    wanted = set(map(_identity, answers))

    def holds(value: Any) -> bool:
        return any(_identity(each) in wanted for each in (value, *_items(value)))

    found = Holders(set(), set())
    with variables_of(frame) as variables:
        for name, value in list(variables.items()):
            if holds(value):
                found.variables.add(name)
            found.attributes.update(key for key, each in _attributes(value).items() if holds(each))
    return found
