"""Watching the calls of modules that run eagerly, in a way that torch.compile never sees.

Torch's global hooks would be traced into compiled graphs. Instead `Module.__call__` is wrapped, only while
something watches, and the wrapper is taken away whenever compiled code runs or is being made.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, Protocol

import torch
from torch.nn import Module

from . import wrapping
from .imports import after_import


class Watcher(Protocol):
    """Its methods run inside the trainer's calls, in any thread, so they must go through the gate."""

    def call_begins(self, module: Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None: ...

    def call_ends(self, module: Module, output: Any) -> None:
        """`output` is None if the call has raised."""

    def compiled_code_ran(self) -> None: ...


compiled_values: set[tuple[str, str]] = set()
"""The device type and the dtype of each kind of tensor in the graphs that have been compiled."""
_watchers: list[Watcher] = []
_reasons_to_hide: list[object] = []
_plain_call = Module.__call__
is_compiling = torch.compiler.is_compiling


def seatrial_hook(module: Module, /, *arguments: Any, **keywords: Any) -> Any:
    watchers, output = () if is_compiling() else tuple(_watchers), None
    for watcher in watchers:
        watcher.call_begins(module, arguments, keywords)
    try:
        output = _plain_call(module, *arguments, **keywords)
        return output
    finally:
        for watcher in watchers:
            watcher.call_ends(module, output)


_watched_call = seatrial_hook


def _refresh() -> None:
    wanted = _watched_call if _watchers and not _reasons_to_hide else _plain_call
    # Another's wrapper, such as that of torch.fx while it traces, stays where it is.
    if Module.__call__ is not wanted and Module.__call__ in (_plain_call, _watched_call):
        Module.__call__ = wanted


def watch(watcher: Watcher) -> None:
    """Begin only once an optimizer has been made: that imports Dynamo, which notes `Module.__call__`."""
    if watcher not in _watchers:
        _watchers.append(watcher)
        _refresh()


def unwatch(watcher: Watcher) -> None:
    if watcher in _watchers:
        _watchers.remove(watcher)
        _refresh()


def _hide() -> Callable[[], None]:
    _reasons_to_hide.append(None)
    _refresh()
    return _show


def _show() -> None:
    _reasons_to_hide.pop()
    _refresh()


def _enter_compiled_code() -> Callable[[], None]:
    _hide()
    return _leave_compiled_code


def _leave_compiled_code() -> None:
    _show()
    for watcher in tuple(_watchers):
        watcher.compiled_code_ran()


def _hide_while_running(context: Any) -> None:
    initialize = context.__init__

    def seatrial_hook(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        if hasattr(self, "enter_exit_hooks"):
            self.enter_exit_hooks.append(_enter_compiled_code)
        else:  # this torch gives no way to tell when compiled code runs
            _enter_compiled_code()

    wrapping.replace(context, "__init__", seatrial_hook)


def _hide_while_wrapping(context: Any) -> None:
    """torch.compile(module) keeps the `__call__` that the module has at that moment."""
    wrap = context.__call__

    def seatrial_hook(self: Any, *arguments: Any, **keywords: Any) -> Any:
        _hide()
        try:
            return wrap(self, *arguments, **keywords)
        finally:
            _show()

    wrapping.replace(context, "__call__", seatrial_hook)


def _hide_from_dynamo(eval_frame: ModuleType) -> None:
    _hide_while_running(eval_frame.OptimizeContext)
    _hide_while_wrapping(eval_frame.OptimizeContext)


def _note_compiled_values(output_graph: ModuleType) -> None:
    call_compiler = output_graph.OutputGraph.call_user_compiler

    def seatrial_hook(self: Any, traced: Any, *arguments: Any, **keywords: Any) -> Any:
        with suppress(AttributeError):
            values = (node.meta.get("example_value") for node in traced.graph.nodes)
            compiled_values.update(
                (each.device.type, str(each.dtype)) for each in values if torch.is_tensor(each)
            )
        return call_compiler(self, traced, *arguments, **keywords)

    wrapping.replace(output_graph.OutputGraph, "call_user_compiler", seatrial_hook)


def _forget_watchers() -> None:
    _watchers.clear()
    _refresh()


wrapping.keep_uncompiled(_watched_call, _refresh, _hide, _show, _enter_compiled_code, _leave_compiled_code)
after_import("torch._dynamo.eval_frame", _hide_from_dynamo)
after_import("torch._dynamo.output_graph", _note_compiled_values)
os.register_at_fork(after_in_child=_forget_watchers)
