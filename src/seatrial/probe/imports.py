"""Running code just after a module is imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatch:
    """A finder that leaves the finding to the others, and acts once the module has been run."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action, self.asking = name, action, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.asking:
            return None
        self.asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def seatrial_hook(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    with suppress(Exception):
                        self.action(module)

            spec.loader.exec_module = seatrial_hook  # type: ignore[method-assign]
        return spec


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module once it is there. A fault in the action is dropped."""
    if name in sys.modules:
        with suppress(Exception):
            action(sys.modules[name])
    else:
        sys.meta_path.insert(0, ImportWatch(name, action))
