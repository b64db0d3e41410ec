"""Scratch space that a killed process cannot leak for good, and what to say when a disk refuses."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from seatrial import owned
from seatrial.errors import InputError
from seatrial.files import is_disk_full

ABANDONED_AFTER_SECONDS = 2 * 24 * 3600


@contextmanager
def scratch(place: Path) -> Iterator[Path]:
    """Yield a folder for half-written files in `place`, after removing those of dead processes."""
    parent = owned.make_folder(owned.usable_place(place), mark_beside=True)
    host = socket.gethostname()
    with FileLock(parent / "sweep.lock"):
        for other in parent.glob("*@*"):
            _remove_if_abandoned(other, host)
        folder = parent / f"{os.urandom(6).hex()}@{host}"
        folder.mkdir()
        lock = FileLock(folder / "lock")
        lock.acquire()
    try:
        yield folder
    finally:
        lock.release()
        owned.discard(folder)


def _remove_if_abandoned(folder: Path, host: str) -> None:
    with suppress(Timeout, OSError):
        # Some cluster file systems keep locks for each host, so another host's lock proves nothing.
        is_old = time.time() - folder.stat().st_mtime > ABANDONED_AFTER_SECONDS
        if is_old or folder.name.endswith(f"@{host}"):
            with FileLock(folder / "lock", timeout=0):
                pass
            owned.discard(folder)


def is_link(file: Path) -> bool:
    """Tell whether writing to a file would change another, through a symbolic or a hard link."""
    return file.is_symlink() or file.stat().st_nlink > 1


def refuse_overlap(source: Path, output: Path) -> None:
    if output.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"{output} lies inside the dataset {source}, which is never written to. Put it elsewhere."
        )


@contextmanager
def explaining(folder: Path) -> Iterator[None]:
    """Turn the system's errors, while writing under `folder`, into ones that say what to do."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            problem = f"The disk is full under {folder} ({error.strerror})"
            remedy = "Free some space or use another folder"
        else:
            problem = f"{error.filename or folder}: {error.strerror}"
            remedy = "Check the path, its permissions and the disk"
        raise InputError(f"{problem}. {remedy}, then run this again; finished videos are kept.") from None
