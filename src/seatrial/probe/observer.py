"""The observer, for `recipe new`: it notes what each Python process is given, reads, writes and imports."""

from __future__ import annotations

import atexit
import os
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from . import HOOK, background, observed_files, schema
from .observed_settings import SettingsWatch
from .records import Records

_MOST_OF_A_KIND = 5000
_LOOK_SECONDS = 0.5


class _Observer:
    def __init__(self, records: Records, copy: str) -> None:
        self._records = records
        self._noted: defaultdict[str, set[str]] = defaultdict(set)
        self._preloaded = set(sys.modules)
        self._module_files: set[str] = set()
        self.settings = SettingsWatch(self.note, copy)

    def note(self, record: schema.Event) -> None:
        """Write a record, unless the same has been written before."""
        noted, text = self._noted[record.kind], repr(record)
        if text not in noted and len(noted) < _MOST_OF_A_KIND:
            noted.add(text)
            self._records.write(record)

    def look_around(self) -> None:
        for look in (self.settings.note_scopes, self._note_modules, self._note_gpu):
            with suppress(Exception):
                look()

    def look_for_the_last_time(self) -> None:
        background.pause()
        self.look_around()

    def _note_modules(self) -> None:
        files = set()
        for name, module in list(sys.modules.items()):
            if name not in self._preloaded and issubclass(type(module), ModuleType):
                # Asking a lazy module for an attribute would load it.
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str) and not file.startswith(str(HOOK.parent)):
                    files.add(file)
        self.note(schema.ModulesLoaded(sorted(files - self._module_files)))
        self._module_files |= files

    def _note_gpu(self) -> None:
        if sys.modules["torch"].cuda.is_initialized():
            self.note(schema.GpuUsed())


def _import_from_the_copy(options: schema.ObserverOptions) -> None:
    """An editable install leads to the release itself. An environment inside the release stays as it is."""
    for index, entry in enumerate(sys.path):
        if Path(entry).is_relative_to(options.release) and "/lib/python3" not in entry:
            sys.path[index] = entry.replace(options.release, options.copy, 1)


def _command_line() -> list[str]:
    """Python 3.9 has no sys.orig_argv."""
    return (
        getattr(sys, "orig_argv", None)
        or os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]
    )


def start(records: Records, options: schema.ObserverOptions) -> None:
    _import_from_the_copy(options)
    observer = _Observer(records, options.copy)
    started = schema.ProgramStarted(
        pid=os.getpid(),
        parent=os.getppid(),
        words=_command_line(),
        folder=str(Path.cwd()),
        python=sys.executable,
        version="{}.{}".format(*sys.version_info),
        search_path=sys.path,
        variables=dict(os.environ),
    )
    observer.note(started)
    observer.settings.watch()
    observed_files.watch(observer.note, observer.look_around, options)
    atexit.register(observer.look_for_the_last_time)
    background.repeat(observer.look_around, _LOOK_SECONDS)
