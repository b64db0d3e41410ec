"""The observer: it notes what each Python process of a trial is given, reads, writes and imports.

The job's own hook, which starts the probe, comes before this on the path and runs it. Like the probe, it
needs only the standard library and runs on Python 3.9. `observations.py` reads what it writes.
"""

from __future__ import annotations

import _thread
import atexit
import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from .imports import after_import

OPTIONS = json.loads(os.environ["SEATRIAL_OBSERVER"])
COPY, ORIGINAL = OPTIONS["copy"] + "/", OPTIONS["original"] + "/"
_SECRET = re.compile(r"(?i)TOKEN($|_)|SECRET|PASSW|(API|ACCESS)_?KEY|CREDENTIAL")
_SCALARS = (str, int, float, bool, type(None), os.PathLike)
_MOST_NOTES, _MOST_VALUES, _DEEPEST = 5000, 600, 4
_WRITING = os.O_WRONLY | os.O_RDWR
_CHANGES = {"os.mkdir": 0, "os.remove": 0, "os.rmdir": 0, "shutil.rmtree": 0}
_CHANGES |= {"os.rename": 1, "os.symlink": 1, "os.link": 1}
"""For each audit event, which of its arguments is the path that changes."""

_file = os.open(f"{OPTIONS['folder']}/{os.getpid()}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
_main_thread, _preloaded = _thread.get_ident(), set(sys.modules)
_noted: defaultdict[str, set[str]] = defaultdict(set)
_looking = _thread.allocate_lock()
_modules: set[str] = set()
_written: set[str] = set()


def note(event: str, **fields: Any) -> None:
    """Write a record, unless the same has been written before."""
    line = json.dumps({"event": event, **fields}, default=str) + "\n"
    if line not in _noted[event] and len(_noted[event]) < _MOST_NOTES:
        _noted[event].add(line)
        with suppress(OSError):
            os.write(_file, line.encode())


def _is_own_code(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    in_release = file.startswith(COPY) and "-packages/" not in file
    return in_release or frame.f_globals.get("__name__") == "__main__"


def _flattened(value: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the numbers and texts in a config of any kind, by dotted name."""
    kind = type(value)
    if kind.__name__ == "DictConfig":
        value = sys.modules["omegaconf"].OmegaConf.to_container(value)
    elif not issubclass(kind, Mapping):
        is_config = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "model_fields")
        is_config |= bool(re.search(r"Namespace|Config|Arg|Opt(s|ions)|Settings|Params", kind.__name__))
        value = getattr(value, "__dict__", {}) if is_config else {}
    for key, item in list(value.items())[:_MOST_VALUES] if depth < _DEEPEST else []:
        if isinstance(key, str) and not key.startswith("_") and not _SECRET.search(key):
            if not issubclass(type(item), _SCALARS):
                yield from _flattened(item, f"{prefix}{key}.", depth + 1)
            elif len(str(item)) < 500:
                yield prefix + key, item


def _look_around() -> None:
    """Note the settings that the trainer's own functions hold, and the modules that it has loaded."""
    with suppress(Exception):
        scopes, frame = {"globals": vars(sys.modules["__main__"])}, sys._current_frames().get(_main_thread)
        while frame:
            if _is_own_code(frame) and frame.f_code.co_name != "<module>":
                scopes[frame.f_code.co_name] = frame.f_locals
            frame = frame.f_back
        for scope, variables in scopes.items():
            named = {name: value for name, value in list(variables.items()) if not name.startswith("_")}
            own = {name: value for name, value in named.items() if issubclass(type(value), _SCALARS)}
            for name, value in [("", own), *named.items()]:
                with suppress(Exception):
                    if values := dict(_flattened(value)):
                        note("scope", name=f"{scope}.{name}", values=values)
    with suppress(Exception):
        modules = [each for name, each in list(sys.modules.items()) if name not in _preloaded]
        # Asking a lazy module for an attribute would load it.
        contents = [
            object.__getattribute__(each, "__dict__")
            for each in modules
            if issubclass(type(each), ModuleType)
        ]
        files = {file for each in contents if isinstance(file := each.get("__file__"), str)} - _modules
        _modules.update(files)
        note("modules", files=sorted(file for file in files if not file.startswith(tuple(OPTIONS["hooks"]))))
    with suppress(Exception):
        note("gpu", used=sys.modules["torch"].cuda.is_initialized())


def _keep_looking() -> None:
    while True:
        time.sleep(0.5)
        with _looking:
            _look_around()


def _last_look() -> None:
    """Stop the thread for good, since one that frees a tensor while Python shuts down aborts the process."""
    _looking.acquire(timeout=2)
    _look_around()


def _before_change(given: Any, event: str) -> None:
    """Note a write, and keep it from going through a link into the user's own release."""
    path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
    real = os.path.realpath(path)
    if event != "open" and os.path.islink(path):  # noqa: PTH114 (the link itself is what changes)
        real = os.path.join(os.path.realpath(os.path.dirname(path)), "link")  # noqa: PTH118, PTH120
    if real.startswith(ORIGINAL) and not real.startswith(OPTIONS["scratch"]):
        if event == "os.mkdir" and Path(real).is_dir():
            return
        if not (path.startswith(COPY) and Path(path).is_symlink() and Path(real).is_file()):
            note("refused", path=real)
            raise PermissionError(13, "Seatrial's trial may not write into the release", real)
        Path(path).unlink()
        importlib.import_module("shutil").copyfile(real, path)
    removed = event in ("os.remove", "os.rmdir", "shutil.rmtree")
    if not (removed or "__pycache__" in path or ".pyc" in path or path.startswith(tuple(OPTIONS["ignored"]))):
        if len(_written) < 3:  # a short training may be over before the next look
            _look_around()
        _written.add(path)
        logged = Path(OPTIONS["log"]).stat().st_size
        note("write", path=path, time=time.time(), logged=logged, folder=event == "os.mkdir")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        if (arguments[2] or 0) & _WRITING:
            _before_change(path, event)
        elif not ("/lib/python3" in path or path.endswith(".pyc") or path in _written):
            note("read", path=path)
    # A last argument of 0 or more is the folder that the path starts from.
    elif event in _CHANGES and arguments[-1] in (-1, None):
        _before_change(arguments[_CHANGES[event]], event)


def _watch_saves(module: ModuleType, name: str) -> None:
    """Wrap a function that writes its second argument from compiled code, where Python audits nothing."""
    original = getattr(module, name)

    @functools.wraps(original)
    def save(*arguments: Any, **keywords: Any) -> Any:
        target = arguments[1] if len(arguments) > 1 else keywords.get("f", keywords.get("filename"))
        if isinstance(target, (str, os.PathLike)):
            _before_change(target, "open")
        return original(*arguments, **keywords)

    setattr(module, name, save)


def _watch_argparse(module: ModuleType) -> None:
    original = module.ArgumentParser._parse_known_args

    def parse(parser: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(parser, *arguments, **keywords)
        for action in parser._actions:
            with suppress(Exception):
                value = getattr(result[0], action.dest, None)
                value = getattr(value, "value", value)  # of an enum
                shown = None if _SECRET.search(action.dest) else value
                note("option", flags=action.option_strings, dest=action.dest, nargs=action.nargs, value=shown)
        return result

    module.ArgumentParser._parse_known_args = parse


def _watch_hydra(module: ModuleType) -> None:
    original = module.HydraConfig.set_config

    def set_config(self: Any, config: Any) -> None:
        original(self, config)
        with suppress(Exception):
            values = {key: value for key, value in _flattened(config) if not key.startswith("hydra.")}
            note("hydra", values=values | {"hydra.run.dir": config.hydra.run.dir})

    module.HydraConfig.set_config = set_config


def _watch_variables() -> None:
    kind, original = type(os.environ), type(os.environ).__getitem__

    def read(environment: Any, name: str) -> Any:
        with suppress(Exception):
            frame, default = sys._getframe(1), None
            while frame.f_back and frame.f_code.co_name in ("get", "getenv", "__contains__"):
                frame, default = frame.f_back, frame.f_locals.get("default")
            # Code that copies all the variables does not name them.
            if _is_own_code(frame) and name in frame.f_code.co_consts and not _SECRET.search(name):
                note("variable", name=name, default=default)
        return original(environment, name)

    kind.__getitem__ = read  # type: ignore[method-assign]


def _start() -> None:
    # An editable install leads to the release itself.
    sys.path[:] = [
        entry.replace(ORIGINAL[:-1], COPY[:-1], 1)
        if f"{entry}/".startswith(ORIGINAL) and "/lib/python3" not in entry
        else entry
        for entry in sys.path
    ]
    words = getattr(sys, "orig_argv", None) or Path("/proc/self/cmdline").read_text().split("\0")[:-1]
    note(
        "start",
        pid=os.getpid(),
        parent=os.getppid(),
        time=time.time(),
        words=words,
        folder=Path.cwd(),
        python=sys.executable,
        version="{}.{}".format(*sys.version_info),
        path=sys.path,
        variables={name: value for name, value in os.environ.items() if not _SECRET.search(name)},
    )
    after_import("argparse", _watch_argparse)
    after_import("hydra.core.hydra_config", _watch_hydra)
    after_import("torch", lambda module: _watch_saves(module, "save"))
    after_import("safetensors.torch", lambda module: _watch_saves(module, "save_file"))
    _watch_variables()
    sys.addaudithook(_audit)
    atexit.register(_last_look)
    _thread.start_new_thread(_keep_looking, ())


def _run_the_one_that_this_hides() -> None:
    others = [entry for entry in sys.path if entry not in OPTIONS["hooks"]]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_start()
_run_the_one_that_this_hides()
