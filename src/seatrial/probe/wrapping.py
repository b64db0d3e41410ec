"""Putting a wrapper of ours in the place of a function that the trainer calls."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from .imports import ImportWatch, after_import

_DYNAMO = "torch._dynamo.eval_frame"
_waiting_for_dynamo: list[CodeType] = []


def replace(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Put `wrapper` in the place of a module's function or a class's method, under that one's name."""
    functools.update_wrapper(wrapper, getattr(owner, name))
    if isinstance(owner, ModuleType):
        # pickle finds a function by these two, as when torch.save is handed to another process.
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    keep_uncompiled(wrapper)
    setattr(owner, name, wrapper)


def keep_uncompiled(*functions: Callable[..., Any]) -> None:
    """Make torch.compile run these functions as they are."""
    _waiting_for_dynamo.extend(function.__code__ for function in functions)
    if hasattr(sys.modules.get(_DYNAMO), "skip_code"):
        _tell_dynamo(sys.modules[_DYNAMO])


def _tell_dynamo(eval_frame: ModuleType) -> None:
    while _waiting_for_dynamo:
        eval_frame.skip_code(_waiting_for_dynamo.pop())


keep_uncompiled(ImportWatch.find_spec)
after_import(_DYNAMO, _tell_dynamo)
