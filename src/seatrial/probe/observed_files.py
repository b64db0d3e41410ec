"""The files that a test start reads and changes.

The kernel confines the start. Python's own changes are also refused here, which tells `recipe new` the path.
"""

# pathlib would follow links, and would raise on some of the names that a trainer may try.
# ruff: noqa: PTH100, PTH119, PTH120, PTH202

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import schema, wrapping
from .imports import after_import

_OF_THE_SYSTEM = ("/dev/", "/proc/")
_CHANGES: dict[str, dict[int, schema.FileAction]] = {
    "os.mkdir": {0: "mkdir"},
    "os.remove": {0: "remove"},
    "os.rmdir": {0: "remove"},
    "shutil.rmtree": {0: "remove"},
    "os.rename": {0: "remove", 1: "write"},
    "os.symlink": {1: "write"},
    "os.link": {1: "write"},
    "os.chmod": {0: "update"},
    "os.utime": {0: "update"},
}
"""For each audit event: the places of the paths among its arguments, and what happens to each."""
_FOLLOWS_A_LINK = ("open", "shutil.rmtree", "os.chmod", "os.utime")
_EARLY_WRITES = 3
"""A short training may be over before the observer's next look, so it also looks at so many first writes."""


def _is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


def _is_bytecode(path: str) -> bool:
    return "/__pycache__" in path or ".pyc" in os.path.basename(path)


class _FileWatch:
    def __init__(
        self,
        note: Callable[[schema.Event], None],
        look_around: Callable[[], None],
        options: schema.ObserverOptions,
    ) -> None:
        self._note, self._look_around, self._options = note, look_around, options
        self._ignored = (*_OF_THE_SYSTEM, *(folder + "/" for folder in options.ignored))
        self._written: set[str] = set()

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _is_path(arguments[0]):
            self._before_open(arguments[0], arguments[2] or 0)
        # A last argument of 0 or more is a folder from which the path starts.
        elif event in _CHANGES and (len(arguments) == 1 or arguments[-1] in (-1, None)):
            for place, action in _CHANGES[event].items():
                self._before_change(arguments[place], action, event)

    def _before_open(self, given: Any, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._before_change(given, "write" if flags & os.O_TRUNC else "update", "open")
            return
        path = os.path.abspath(os.fsdecode(given))
        is_of_python = "/lib/python3" in path or _is_bytecode(path)
        if not (is_of_python or path.startswith(self._ignored) or path in self._written):
            self._note(schema.FileOpened(path))

    def _leads_outside(self, path: str, event: str) -> bool:
        real = os.path.realpath(path if event in _FOLLOWS_A_LINK else os.path.dirname(path))
        return not (real + "/").startswith((self._options.scratch + "/", *_OF_THE_SYSTEM))

    def _before_change(self, given: Any, action: schema.FileAction, event: str) -> None:
        if not _is_path(given):
            return
        path = os.path.abspath(os.fsdecode(given))
        if path.startswith(_OF_THE_SYSTEM):
            return
        exists = os.path.lexists(path)
        changes_nothing = (action == "mkdir" and exists) or (action == "remove" and not exists)
        refused = not changes_nothing and self._leads_outside(path, event)
        is_output = action != "remove" and event not in ("os.chmod", "os.utime")
        if (refused or is_output) and not (path.startswith(self._ignored) or _is_bytecode(path)):
            if len(self._written) < _EARLY_WRITES:
                self._look_around()
            self._written.add(path)
            self._note(
                schema.FileChanged(path, action, os.path.getsize(self._options.log), refused, time.time())
            )
        if refused:
            raise PermissionError(errno.EACCES, "A test start of Seatrial's may not change this", path)

    def watch_saves(self, module: ModuleType, name: str) -> None:
        """Wrap a function that writes to its second argument in compiled code, with no audit event."""
        original = getattr(module, name)

        def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
            target = arguments[1] if len(arguments) > 1 else keywords.get("f", keywords.get("filename"))
            self._before_change(target, "write", "open")
            return original(*arguments, **keywords)

        wrapping.replace(module, name, seatrial_hook)


def watch(
    note: Callable[[schema.Event], None], look_around: Callable[[], None], options: schema.ObserverOptions
) -> None:
    files = _FileWatch(note, look_around, options)
    after_import("torch", lambda module: files.watch_saves(module, "save"))
    after_import("safetensors.torch", lambda module: files.watch_saves(module, "save_file"))
    wrapping.keep_uncompiled(_FileWatch.on_audit_event)
    sys.addaudithook(files.on_audit_event)
