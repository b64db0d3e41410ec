"""Locks that the kernel releases when their holder dies, so that none is ever stale."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

from seatrial.errors import InputError


def try_lock(path: Path) -> BinaryIO | None:
    """The open lock file, held until it is closed; None if another process holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+b", buffering=0)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            return None
        raise InputError(
            f"{path.parent} cannot hold a lock ({error.strerror}). Use a file system with flock support."
        ) from None
    return file


def lock(path: Path) -> BinaryIO:
    while (file := try_lock(path)) is None:
        time.sleep(0.1)
    return file


def is_held(path: Path) -> bool:
    if not path.exists():
        return False
    file = try_lock(path)
    if file:
        file.close()
    return file is None
