"""The one place that deletes, moves and overwrites. It does so only to what Seatrial has marked as its own.

A *mark* is a small file. One inside a folder, `.seatrial-owned`, covers that folder or some names in it. One
beside a file or folder, `.NAME.seatrial-owned`, covers that alone, and suits a folder that a trainer lists.
A mark covers all that lies below, but never what a link leads to.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from seatrial.errors import InputError

MARK = ".seatrial-owned"
_WHOLE_FOLDER = "."


class NotOursError(InputError):
    """Something lies where Seatrial wants to write or delete, and nothing shows that Seatrial made it."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is in the way, and Seatrial did not make it, so it is left as it is. "
            "Move it, or choose another folder."
        )


def is_marked(path: Path) -> bool:
    """Tell whether `path` has a mark of its own. Ask this of whatever was found by listing a folder."""
    if _mark_beside(path).exists() or path.name in _names_marked_in(path.parent):
        return True
    return not path.is_symlink() and _WHOLE_FOLDER in _names_marked_in(path)


def is_ours(path: Path) -> bool:
    """Tell whether a mark covers `path` itself, or a folder in which it really lies."""
    real = path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()
    return any(is_marked(place) for place in (real, *real.parents) if place.name)


def is_free(path: Path) -> bool:
    """Tell whether nothing can be lost at `path`: it is absent, or holds only empty folders."""
    if path.is_dir() and not path.is_symlink():
        return all(is_free(entry) for entry in path.iterdir())
    return not os.path.lexists(path)


def require(path: Path) -> None:
    """Raise NotOursError unless Seatrial may change `path`. Call this before a tool changes it for us."""
    if not (is_ours(path) or is_free(path)):
        raise NotOursError(path)


def make_folder(path: Path, *, mark_beside: bool = False) -> Path:
    """Create and mark a folder, or accept one that is already ours."""
    require(path)
    path.mkdir(parents=True, exist_ok=True)
    if not is_ours(path):
        adopt(path, mark_beside=mark_beside)
    return path


def adopt(path: Path, *, mark_beside: bool = False) -> None:
    """Mark something as ours. The caller must have read a record which shows that Seatrial made it."""
    if mark_beside or path.is_symlink() or not path.is_dir():
        _write_mark(_mark_beside(path), [path.name])
    else:
        _write_mark(path / MARK, [_WHOLE_FOLDER])


def reserve(folder: Path, names: Iterable[str], *, on_record: bool = False) -> None:
    """Mark some names in a folder of the user's, such as the results folder.

    A name that is already in use is refused, unless a record has shown that Seatrial made it (`on_record`).
    """
    marked = _names_marked_in(folder)
    new = sorted(set(names) - set(marked))
    if not on_record:
        for name in new:
            require(folder / name)
    if new:
        _write_mark(folder / MARK, [*marked, *new])


def usable_place(path: Path) -> Path:
    """Return `path` if Seatrial may use it, and otherwise the first of `path-2`, `path-3`... that it may.

    This is for folders in the cache: one that has lost its mark to a purge is left alone and stops nothing.
    """
    places = (path if number == 1 else path.with_name(f"{path.name}-{number}") for number in count(1))
    return next(place for place in places if is_ours(place) or is_free(place))


def remove(path: Path) -> None:
    """Delete a file, link or folder of ours, if it exists. Its mark goes last, so a kill loses no proof."""
    require(path)
    if path.is_dir() and not path.is_symlink():
        for entry in sorted(path.iterdir(), key=lambda entry: entry.name == MARK):
            _delete(entry)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)
    _mark_beside(path).unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Delete leftovers of ours as far as the system allows. What is not ours stays, without an error."""
    with suppress(OSError, NotOursError):
        remove(path)


def move(source: Path, target: Path) -> None:
    """Rename something of ours in one step. It may replace a file of ours, or an empty folder."""
    require(source)
    require(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    carries_its_mark = not source.is_symlink() and _WHOLE_FOLDER in _names_marked_in(source)
    if not (carries_its_mark or is_ours(target)):
        adopt(target, mark_beside=True)
    source.replace(target)
    _mark_beside(source).unlink(missing_ok=True)


def hand_over(source: Path, target: Path) -> None:
    """Move something of ours to a place where nothing can be lost. It gets no mark: it is the user's now."""
    require(source)
    if not is_free(target):
        raise NotOursError(target)
    for empty_folder in target.iterdir() if target.is_dir() else []:
        _delete(empty_folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
    _mark_beside(source).unlink(missing_ok=True)


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a new private folder of ours, and delete it afterwards."""
    folder = Path(tempfile.mkdtemp(prefix="seatrial.", dir=parent))
    try:
        yield make_folder(folder)
    finally:
        discard(folder)


@contextmanager
def replacing(path: Path, *, requested: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling to write. It takes the place of `path` only if the block succeeds.

    `requested` is for a file that the user has named as a command's output. That file is theirs: it gets no
    mark, and may be written over.
    """
    if not requested:
        _mark_for_writing(path)
    with _partial_file(path) as partial:
        yield partial


def write(path: Path, content: str | bytes, mode: int = 0o666, *, requested: bool = False) -> None:
    """Write a file atomically and durably."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with replacing(path, requested=requested) as partial:
        _write_new(partial, data, mode)


def copy(source: Path, target: Path) -> None:
    """Copy a file's content. A link at `target`, hard or symbolic, is replaced and never written through."""
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def open_in_place(path: Path, *, truncate: bool = False) -> BinaryIO:
    """Open a file of ours, such as a log, for unbuffered appending. A link is not followed."""
    _mark_for_writing(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | (os.O_TRUNC if truncate else 0)
    return os.fdopen(os.open(path, flags, 0o666), "ab", buffering=0)


def open_to_edit(path: Path) -> BinaryIO:
    """Open an existing file of ours, to change bytes in place. A link is not followed."""
    require(path)
    return os.fdopen(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0)


def _mark_for_writing(path: Path) -> None:
    """Make sure that a mark covers a file that is about to be written."""
    if not is_ours(path):
        require(path)
        adopt(path, mark_beside=True)
    path.parent.mkdir(parents=True, exist_ok=True)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _mark_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:200]}{MARK}")


def _names_marked_in(folder: Path) -> list[str]:
    try:
        return list(json.loads((folder / MARK).read_bytes())["names"])
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _write_mark(file: Path, names: list[str]) -> None:
    with _partial_file(file) as partial:
        _write_new(partial, json.dumps({"format": 1, "names": names}).encode() + b"\n", 0o666)


@contextmanager
def _partial_file(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.urandom(6).hex()}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial), partial):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _write_new(path: Path, data: bytes, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
