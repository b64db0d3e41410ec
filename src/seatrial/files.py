"""Digests of files, and what a failed file operation means. Writing is for `owned.py`."""

import errno
import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

GIT_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
"""How a file starts whose content was never pulled."""
_LONGEST_POINTER = 1024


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


def is_lfs_pointer(path: Path) -> bool:
    """Tell whether a file is git-LFS's stand-in for content that was not fetched."""
    try:
        is_small = path.is_file() and path.stat().st_size < _LONGEST_POINTER
        return is_small and path.read_bytes().startswith(GIT_LFS_POINTER)
    except OSError:
        return False
