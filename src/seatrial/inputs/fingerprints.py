"""Digests of the files that a trainer reads where they lie, outside all that Seatrial stages."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from seatrial.files import stamp_of, value_digest
from seatrial.probe.reads import suffix_of
from seatrial.records import Frozen
from seatrial.secrets import hide, is_secret

_HASHED_WHOLE = 64 << 20
"""Bytes. A larger file is known by its size and by blocks from all over it, so that `status` stays quick."""
_HASHED_OF_A_DATASET = 1 << 30
_BLOCK = 64 << 10
_FEWEST_BLOCKS = 3
_DIGITS = 20
_WITH_ASSIGNMENTS = (".env", ".sh", ".bash", ".sbatch", ".slurm")
_ASSIGNMENT = re.compile(r"(?m)^([ \t]*(?:export +)?(\w+)=)(\S+)")


class FileState(Frozen):
    digest: str
    stamp: list[int] = []
    """Size and times. While they are the same, the file is not hashed again."""


ABSENT = FileState(digest="absent")
PRESENT = FileState(digest="present")
"""For a file of which the trainer only asked whether it exists."""
UNKNOWN = FileState(digest="changed while it was read")


def file_state(path: str, known: FileState | None = None) -> FileState:
    """Return a file's present state. Links are followed, and what is no readable file counts as absent."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for each module of a trainer)
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if known and known.stamp == stamp:
            return known
        if stat.S_ISREG(status.st_mode):
            if known == PRESENT:
                return PRESENT
            return FileState(digest=_digest(path, tuple(stamp), _HASHED_WHOLE), stamp=stamp)
    except (OSError, ValueError):
        pass
    return ABSENT


@lru_cache(maxsize=100_000)
def _digest(path: str, stamp: tuple[int, ...], most_bytes: int) -> str:
    size = stamp[0]
    hasher = hashlib.sha256()
    with Path(path).open("rb") as file:
        if size <= most_bytes:
            content = file.read()
            is_script = path.endswith(_WITH_ASSIGNMENTS) or "/.env." in path
            hasher.update(_without_secrets(content) if is_script else content)
        else:
            hasher.update(b"%d" % size)
            blocks = most_bytes // _BLOCK
            for index in range(blocks):
                hasher.update(os.pread(file.fileno(), _BLOCK, index * (size - _BLOCK) // (blocks - 1)))
    return hasher.hexdigest()[:_DIGITS]


def _without_secrets(script: bytes) -> bytes:
    """Drop the value of each secret that a script or a `.env` file sets: a new token is no new code."""

    def masked(match: re.Match[str]) -> str:
        name, value = match[2], match[3].strip("'\"")
        if not is_secret(name) and (hidden := hide(value)) != value:  # as with a password in a URL
            return match[1] + hidden
        return match[1] if is_secret(name, value) else match[0]

    return _ASSIGNMENT.sub(masked, script.decode(errors="surrogateescape")).encode(errors="surrogateescape")


class DataState(Frozen):
    """A data file, or the files of a data folder.

    Trainers write indexes and locks beside their data. So a new file counts only if its extension is one of
    `suffixes`, and none counts that is hidden or has "cache" in its path.
    """

    suffixes: list[str]
    left_out: list[str] = []
    """The files in it that the trainer itself wrote, such as statistics."""
    stamps: str
    digest: str


def data_state(path: Path) -> DataState:
    """Return the present state of a data file or folder."""
    return _state_of(path, dict(_data_files(path)), None)


def data_after_the_run(path: Path, before: DataState, since: float, written: set[str]) -> DataState | None:
    """Return the state of data that a run has added to or written in, or None if that is not what happened.

    `since` is when `before` was taken, and `written` are the names that the trainer was seen to write.
    """
    stamps = {name: stamp for name, stamp in _data_files(path) if name not in written}
    older = {name: stamp for name, stamp in stamps.items() if stamp[2] / 1e9 <= since}
    only_written = bool(written) and older == stamps
    only_added = older != stamps and _state_of(path, older, before).digest == before.digest
    if only_written or only_added:
        return _state_of(path, stamps, None).model_copy(update={"left_out": sorted(written)})
    return None


def _state_of(path: Path, stamps: dict[str, list[int]], known: DataState | None) -> DataState:
    if known and known.left_out:
        left_out = set(known.left_out)
        stamps = {name: stamp for name, stamp in stamps.items() if name not in left_out}
    if known and known.suffixes:
        stamps = {name: stamp for name, stamp in stamps.items() if _suffix(name) in known.suffixes}
    if known and known.stamps == value_digest(stamps):
        return known
    share = max(_HASHED_OF_A_DATASET // max(len(stamps), 1), _FEWEST_BLOCKS * _BLOCK)
    digests = {}
    for name, stamp in stamps.items():
        with suppress(OSError):
            digests[name] = _digest(str(path / name), tuple(stamp), min(share, _HASHED_WHOLE))
    return DataState(
        suffixes=sorted({_suffix(name) for name in stamps}),
        stamps=value_digest(stamps),
        digest=value_digest(digests),
    )


def _data_files(path: Path) -> Iterator[tuple[str, list[int]]]:
    """Yield each file's name inside `path` with its stamp. The name is empty if `path` is itself a file."""
    if path.is_file():
        yield "", stamp_of(path)
    visited = set()
    for parent, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(_is_data, folders))
        inside = parent.removeprefix(str(path)).lstrip("/")
        for name in filter(_is_data, names):
            with suppress(OSError):
                yield f"{inside}/{name}" if inside else name, stamp_of(f"{parent}/{name}")


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1]  # noqa: PTH122 (called for each of 100,000 files)


def _is_data(name: str) -> bool:
    return not (name.startswith(".") or "cache" in name.lower() or name.endswith((".lock", ".log")))


class UnstagedFiles:
    """Today's states, for comparing with many attempts: the disk is asked about each path once."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], FileState] = {}
        self._listings: dict[Path, dict[str, list[int]]] = {}
        self._data: dict[tuple[Path, str, str], DataState] = {}

    def file(self, path: str, known: FileState) -> FileState:
        if (path, known.digest) not in self._files:
            self._files[path, known.digest] = file_state(path, known)
        return self._files[path, known.digest]

    def data(self, path: Path, known: DataState) -> DataState:
        if path not in self._listings:
            self._listings[path] = dict(_data_files(path))
        key = (path, known.stamps, known.digest)
        if key not in self._data:
            self._data[key] = _state_of(path, self._listings[path], known)
        return self._data[key]


def names_in(folder: str, suffixes: Collection[str]) -> list[str]:
    """Return the names in a folder that have one of these extensions, without hidden ones."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []
    return sorted(
        name for name in names if suffix_of(name) in suffixes and not name.startswith((".", "__py"))
    )


def modules_in(folder: str, names: set[str]) -> dict[str, str]:
    """Map each of these modules that a folder provides to its file or folder there, such as `util.py`."""
    found = {}
    with suppress(OSError, ValueError):
        # In this order, a file takes the place of a folder of the same name, as it does for Python.
        for entry in sorted(os.listdir(folder)):  # noqa: PTH208
            module = entry.partition(".")[0]
            if module in names and (provider := _provider(Path(folder, entry))):
                found[module] = provider
    return found


def _provider(path: Path) -> str | None:
    if "." in path.name:
        return path.name if path.suffix == ".so" or path.suffixes == [".py"] else None
    if (path / "__init__.py").exists():
        return f"{path.name}/__init__.py"
    # Any folder is a namespace package to Python, also one of outputs or an empty submodule.
    return f"{path.name}/" if any(path.glob("*.py")) or any(path.glob("*/*.py")) else None
