"""Notes the code and config files that this process reads, in a log on the node's own disk.

Each line is written at once, so a killed process loses nothing. No descriptor, lock or thread is held, so a
fork inherits none. `job/reads.py` reads the log, and takes the files' digests outside the trainer.
"""

# pathlib would be slower, and would run Python frames that torch.compile could try to trace.
# ruff: noqa: PTH109, PTH116, PTH120

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, TypedDict

from . import signals
from .wrapping import keep_uncompiled, replace

VARIABLE = "SEATRIAL_READS"
# The kinds of line. Its fields, separated by tabs, are the kind, a path, and a stamp or a module's name.
READ, WRITTEN, EXECUTED = "read", "written", "executed"
TESTED = "tested"
"""Whether a file of the release exists."""
MISSED = "missed"
"""Any other file that was asked for and is not there."""
LOOKED_UP = "looked up"
"""A folder, for a module."""
TINY = "tiny"
"""A data file of the release that is small enough to be a git-LFS pointer."""
LISTED = "listed"
RESOLVED = "resolved"
"""A path that leads through a link."""

SHELL_SUFFIXES = frozenset((".sh", ".bash", ".zsh", ".sbatch", ".slurm"))
CODE_SUFFIXES = SHELL_SUFFIXES | {
    *(".py", ".pyc", ".pyx", ".so", ".zip", ".egg", ".whl", ".pyz"),
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cubin"),
}
DATA_SUFFIXES = frozenset(
    (
        *(".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".exr", ".dcm", ".ply"),
        *(".mp4", ".avi", ".mkv", ".mov", ".webm", ".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a"),
        *(".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".distcp", ".npy", ".npz", ".h5", ".hdf5", ".idx"),
        *(".parquet", ".arrow", ".tfrecord", ".mds", ".tar", ".gz", ".zst", ".log", ".out", ".err", ".lock"),
    )
)
"""Media, tensors and logs. Any other small file may be a config."""
_MOST_LINES = 5000
"""Of each kind in one process, code aside. More than this are a dataset, such as a caption for each clip."""
_LARGEST_LOG = 16 << 20
"""Bytes. Beyond it only code is noted, since each epoch's loader workers would note that dataset again."""
_LONGEST_POINTER = 1024
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_LISTING = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", "import", "ctypes.dlopen", "os.rename", "subprocess.Popen", *_LISTING))


class Options(TypedDict):
    """The JSON in the variable. All but `log` are lists of folders."""

    log: str
    inside: list[str]
    left_out: list[str]
    release: list[str]
    """Here a test for a file's existence is noted too."""
    not_imported: list[str]
    """These hold another copy of the release's code."""


def suffix_of(path: str) -> str:
    """Return a file's extension in lower case. A shared library's version, as in `.so.2`, is dropped."""
    name = path.rpartition("/")[2].lower()
    if ".so." in name:
        return ".so"
    return "." + name.rpartition(".")[2] if "." in name else ""


class _Recorder:
    """Its methods run inside the trainer's own calls, so they use only functions that are written in C."""

    def __init__(self, options: Options) -> None:
        self._log = options["log"]
        self._inside = _prefixes(options["inside"])
        self._left_out = _prefixes(options["left_out"])
        self._release = _prefixes(options["release"])
        self._standard_library = os.path.dirname(os.__file__) + "/"
        self._noted = {(WRITTEN, self._log, "")}
        self._lines_left = dict.fromkeys(
            (READ, WRITTEN, EXECUTED, TESTED, MISSED, TINY, LISTED, RESOLVED), _MOST_LINES
        )

    def is_watched(self, path: str) -> bool:
        if path.startswith(self._standard_library) and "-packages/" not in path:
            return False
        return path.startswith(self._inside) and not path.startswith(self._left_out)

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self.note_open(arguments[0], flags=arguments[2])
        elif event == "import":  # it names a file only for an extension module
            self.note(READ, arguments[1])
        elif event == "os.rename":
            self.note(WRITTEN, arguments[1])
        elif event == "subprocess.Popen":
            self.note_command(arguments[1])
        elif event in _LISTING:
            # Python's own search for modules and packages lists folders too. `find_spec` covers that.
            caller = sys._getframe(2).f_code.co_filename
            if "importlib" not in caller and "pkg_resources" not in caller:
                self.note(LISTED, arguments[0] or ".")
        elif "/" in str(arguments[0]):
            self.note(READ, str(arguments[0]))

    def note_open(self, name: Any, flags: int) -> None:
        if flags & _WRITING:
            self.note(WRITTEN, name)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self.note(READ, name)

    def note_command(self, words: list[Any]) -> None:
        if "/" in str(words[0]):
            self.note(EXECUTED, words[0])
        for word in " ".join(map(str, words)).split():
            if suffix_of(word) in SHELL_SUFFIXES:
                self.note(EXECUTED, word)

    def note_test(self, name: Any, exists: bool) -> None:
        """Note that the trainer has asked whether a file exists."""
        if _absolute(os.fspath(name)).startswith(self._release):
            self.note(TESTED, name)
        elif not exists:
            self.note(MISSED, name)

    def note_resolved(self, name: Any, real_path: str) -> None:
        if _absolute(os.fspath(name)) != real_path:
            self.note(RESOLVED, name)

    def note(self, kind: str, name: Any) -> None:
        if name is None or isinstance(name, int):
            return
        name = os.fspath(name)
        path = _absolute(name.decode(errors="surrogateescape") if isinstance(name, bytes) else name)
        suffix = suffix_of(path)
        if kind == READ and suffix in DATA_SUFFIXES:
            self._note_if_tiny(path)
            kind = MISSED  # the stamp will tell whether it was
        if (kind, path, "") in self._noted or "/__pycache__/" in path or not self.is_watched(path):
            return
        if suffix not in CODE_SUFFIXES:
            if self._lines_left[kind] <= 0:
                return
            self._lines_left[kind] -= 1
        self._noted.add((kind, path, ""))
        stamp = _stamp(path) if kind in (READ, TESTED, MISSED) else ""
        if not (kind == MISSED and stamp):
            self.write(kind, path, stamp)

    def _note_if_tiny(self, path: str) -> None:
        if self._lines_left[TINY] > 0 and path.startswith(self._release):
            self._lines_left[TINY] -= 1
            if 0 < int(_stamp(path).partition(" ")[0] or 0) < _LONGEST_POINTER:
                self.write(TINY, path, "")

    def find_spec(self, name: str, path: Iterable[str] | None = None, target: object = None) -> None:
        """Note where a module is looked for, and leave the finding to Python's own finders."""
        try:
            module = name.rpartition(".")[2]
            for entry in sys.path if path is None else path:
                line = (LOOKED_UP, _absolute(os.fspath(entry)), module)
                if line not in self._noted and self.is_watched(line[1] + "/"):
                    self._noted.add(line)
                    self.write(*line)
        except Exception as error:
            signals.pass_on(error)

    def write(self, kind: str, path: str, detail: str) -> None:
        line = f"{kind}\t{path}\t{detail}\n".encode(errors="surrogateescape")
        file = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.write(file, line)
            if os.fstat(file).st_size > _LARGEST_LOG:
                self._lines_left = dict.fromkeys(self._lines_left, 0)
        finally:
            os.close(file)

    def source_stats(self, path: str) -> dict[str, float]:
        """Return what cached bytecode must agree with, with the ctime in place of the modification time.

        Archives and copies set the modification time, so two versions of a file can share it. A package's
        file keeps Python's own rule if its time was not set, or if hard links make its ctime meaningless.
        """
        status = os.stat(path)
        time_is_enough = status.st_nlink > 1 or int(status.st_ctime) == int(status.st_mtime)
        if (time_is_enough and "-packages/" in path) or not self.is_watched(_absolute(path)):
            return {"mtime": status.st_mtime, "size": status.st_size}
        return {"mtime": status.st_ctime_ns & 0xFFFFFFFF, "size": status.st_size}


def _prefixes(folders: list[str]) -> tuple[str, ...]:
    return tuple(folder.rstrip("/") + "/" for folder in folders)


def _absolute(path: str) -> str:
    return path if path.startswith("/") else f"{os.getcwd()}/{path}"


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError as error:
        signals.pass_on(error)
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _watch(owner: object, name: str, note: Callable[[Any, Any], None]) -> None:
    """Have a function's path and result noted, where Python has no audit event for it."""
    original = getattr(owner, name)

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        try:
            note(arguments[0], result)
        except Exception as error:
            signals.pass_on(error)
        return result

    replace(owner, name, seatrial_hook)


def start(settings: str) -> None:
    """Begin to record. `settings` is `Options` as JSON."""
    options: Options = json.loads(settings)
    recorder = _Recorder(options)
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) not in options["not_imported"]]

    def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            try:
                recorder.on_event(event, arguments)
            except Exception as error:  # it would be raised in the trainer's own call
                signals.pass_on(error)

    def path_stats(loader: SourceFileLoader, path: str) -> dict[str, float]:
        on_audit_event("import", ("", path))  # with cached bytecode, the source is never opened
        return recorder.source_stats(path)

    methods = [method for method in vars(_Recorder).values() if callable(method)]
    keep_uncompiled(on_audit_event, path_stats, suffix_of, _absolute, _stamp, signals.pass_on, *methods)
    SourceFileLoader.path_stats = path_stats  # type: ignore[assignment]
    for owner, name in ((os.path, "exists"), (os.path, "isfile"), (Path, "exists"), (Path, "is_file")):
        _watch(owner, name, recorder.note_test)
    _watch(os.path, "realpath", recorder.note_resolved)
    sys.meta_path.insert(0, recorder)
    sys.addaudithook(on_audit_event)
