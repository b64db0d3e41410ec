"""File locks. The kernel releases one when its holder dies, so none goes stale."""

import fcntl
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def try_lock(path: Path, wait_seconds: float = 0) -> BaseFileLock | None:
    """Take the lock, or return None if another holder keeps it. It is held until released or dropped."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        return None
    return lock


def is_held(path: Path) -> bool:
    """Tell whether anyone holds the lock. This writes nothing."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
