"""The settings of a test start: argparse's, Hydra's, environment variables and Python variables."""

from __future__ import annotations

import _thread
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from . import schema, wrapping
from .imports import after_import

_SCALARS = (str, int, float, bool, type(None), os.PathLike)
_CONFIG_CLASS = re.compile(r"Namespace|Config|Arg|Opt(s|ions)|Settings|Params")
_MOST_VALUES = 600
_DEEPEST_NESTING = 4
_LONGEST_VALUE = 500


def _plain(value: Any) -> schema.Scalar:
    return value if value is None or type(value) in (str, int, float, bool) else str(value)


def _entries(config: Any) -> Mapping[Any, Any]:
    """Return what a config of any kind holds, or nothing for an object that is no config."""
    kind = type(config)
    entries: Mapping[Any, Any] = {}
    if kind.__name__ == "DictConfig":
        entries = sys.modules["omegaconf"].OmegaConf.to_container(config)
    elif issubclass(kind, Mapping):
        entries = config
    elif (
        hasattr(kind, "__dataclass_fields__")
        or hasattr(kind, "model_fields")
        or _CONFIG_CLASS.search(kind.__name__)
    ):
        entries = getattr(config, "__dict__", {})
    return entries


def _flattened(config: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, schema.Scalar]]:
    """Yield the numbers and texts in a config, by dotted name."""
    if depth == _DEEPEST_NESTING:
        return
    for key, value in list(_entries(config).items())[:_MOST_VALUES]:
        if not isinstance(key, str) or key.startswith("_"):
            continue
        if not issubclass(type(value), _SCALARS):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)
        elif len(str(value)) < _LONGEST_VALUE:
            yield prefix + key, _plain(value)


class SettingsWatch:
    def __init__(self, note: Callable[[schema.Event], None], copy: str) -> None:
        self._note, self._copy = note, copy
        self._main_thread = _thread.get_ident()

    def watch(self) -> None:
        after_import("argparse", self._watch_argparse)
        after_import("hydra.core.hydra_config", self._watch_hydra)
        self._watch_environment()

    def _is_own_code(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        in_release = file.startswith(self._copy + "/") and "-packages/" not in file
        return in_release or frame.f_globals.get("__name__") == "__main__"

    def note_scopes(self) -> None:
        """Note the values that the script and its running functions hold."""
        scopes = {"globals": dict(vars(sys.modules["__main__"]))}
        frame = sys._current_frames().get(self._main_thread)
        while frame:
            if self._is_own_code(frame) and frame.f_code.co_name != "<module>":
                scopes[frame.f_code.co_name] = dict(frame.f_locals)
            frame = frame.f_back
        for scope, variables in scopes.items():
            public = {name: value for name, value in variables.items() if not name.startswith("_")}
            scalars = {name: value for name, value in public.items() if issubclass(type(value), _SCALARS)}
            for name, config in [("", scalars), *public.items()]:
                with suppress(Exception):
                    if values := dict(_flattened(config)):
                        self._note(schema.Scope(f"{scope}.{name}", values))

    def _watch_argparse(self, argparse: ModuleType) -> None:
        parse = argparse.ArgumentParser._parse_known_args

        def seatrial_hook(parser: Any, *arguments: Any, **keywords: Any) -> Any:
            result = parse(parser, *arguments, **keywords)
            for action in parser._actions:
                with suppress(Exception):
                    value = getattr(result[0], action.dest, None)
                    value = _plain(getattr(value, "value", value))  # of an enum
                    self._note(
                        schema.ArgparseOption([*action.option_strings], action.dest, action.nargs, value)
                    )
            return result

        wrapping.replace(argparse.ArgumentParser, "_parse_known_args", seatrial_hook)

    def _watch_hydra(self, module: ModuleType) -> None:
        set_config = module.HydraConfig.set_config

        def seatrial_hook(hydra_config: Any, config: Any) -> None:
            set_config(hydra_config, config)
            with suppress(Exception):
                values = {key: value for key, value in _flattened(config) if not key.startswith("hydra.")}
                self._note(schema.HydraSettings(values | {"hydra.run.dir": str(config.hydra.run.dir)}))

        wrapping.replace(module.HydraConfig, "set_config", seatrial_hook)

    def _watch_environment(self) -> None:
        get = type(os.environ).__getitem__

        def seatrial_hook(environment: Any, name: str) -> Any:
            with suppress(Exception):
                self._note_variable(name, sys._getframe(1))
            return get(environment, name)

        wrapping.replace(type(os.environ), "__getitem__", seatrial_hook)

    def _note_variable(self, name: str, caller: FrameType) -> None:
        default = None
        while caller.f_back and caller.f_code.co_name in ("get", "getenv", "__contains__"):
            caller, default = caller.f_back, caller.f_locals.get("default")
        # Code that copies all the variables does not name them.
        if self._is_own_code(caller) and name in caller.f_code.co_consts:
            self._note(schema.VariableRead(name, _plain(default)))
