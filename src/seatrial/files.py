"""Atomic writes and content digests."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

GIT_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
"""How a file starts whose content was never pulled."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write; it takes the place of `path` only if the block succeeds."""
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


def write_atomic(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with (
        replacing(path) as partial,
        os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT, mode), "wb") as file,
    ):
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def is_disk_full(error: Exception) -> bool:
    """Tell whether a write met the end of the disk, a quota or a limit on file size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def explain(error: OSError) -> str:
    """Say in a sentence what the system refused, where, and what to do."""
    if is_disk_full(error):
        remedy = "Free some space there"
    elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
        remedy = "Make it writable, or choose another folder in the config"
    else:
        remedy = "Check the path and the disk"
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}. {remedy}, and run again."


def refresh(folder: Path) -> None:
    """List a folder, which makes a network file system show what other hosts have put there."""
    with suppress(OSError):
        os.listdir(folder)  # noqa: PTH208 (iterdir is lazy)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: object) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def stamp_of(path: str | Path) -> list[int]:
    """Return size and times. While they stay the same, a file need not be hashed again."""
    status = os.stat(path)  # noqa: PTH116 (called for each of 100,000 files)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


@cache
def source_digest(*packages: str) -> str:
    """Return a digest of these packages of Seatrial: their code, tables and templates."""
    root = Path(__file__).parent
    files = [path for name in packages for path in (root / name).rglob("*.*") if path.suffix != ".pyc"]
    return value_digest({str(path.relative_to(root)): file_digest(path) for path in files if path.is_file()})
