"""Scratch space that a killed process cannot leak for good, links, and the message for a full disk."""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from seatrial.errors import InputError
from seatrial.files import is_disk_full

ABANDONED_AFTER_SECONDS = 2 * 24 * 3600


@contextmanager
def scratch(parent: Path, *, keep: bool = True) -> Iterator[Path]:
    """Yield a folder for half-written files in `parent`, after clearing those of dead processes."""
    parent.mkdir(parents=True, exist_ok=True)
    host = socket.gethostname()
    with FileLock(parent / "sweep.lock"):
        for other in parent.glob("*@*"):
            _sweep(other, host)
        folder = parent / f"{os.urandom(6).hex()}@{host}"
        folder.mkdir()
        lock = FileLock(folder / "lock")
        lock.acquire()
    try:
        yield folder
    finally:
        lock.release()
        shutil.rmtree(folder if keep else parent, ignore_errors=True)


def _sweep(folder: Path, host: str) -> None:
    with suppress(Timeout, OSError):
        # Some cluster file systems keep locks for each host, so another host's lock proves nothing.
        old = time.time() - folder.stat().st_mtime > ABANDONED_AFTER_SECONDS
        if old or folder.name.endswith(f"@{host}"):
            with FileLock(folder / "lock", timeout=0):
                pass
            shutil.rmtree(folder)


def link(source: Path, target: Path) -> None:
    """Make a hard link, which survives moves and container mounts; else a symbolic one; else a copy."""
    real = source.resolve(strict=True) if source.is_symlink() else source
    try:
        os.link(real, target)
    except OSError:
        try:
            target.symlink_to(real.resolve(strict=True))
        except OSError:
            shutil.copyfile(real, target)


def move(partial: Path, target: Path) -> None:
    try:
        partial.replace(target)
    except FileNotFoundError:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(target)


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
            problem = (
                f"The disk is full under {folder} ({error.strerror}). Free some space or use another folder"
            )
        else:
            problem = (
                f"{error.filename or folder}: {error.strerror}. Check the path, its permissions and the disk"
            )
        raise InputError(f"{problem}, then run this again; finished files are kept.") from None
