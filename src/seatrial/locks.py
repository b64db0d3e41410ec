"""File locks. The kernel releases one when its holder dies, so none goes stale."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def try_lock(path: Path) -> BaseFileLock | None:
    """Take the lock, or return None if another holder has it. It is held until released or dropped."""
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def is_held(path: Path) -> bool:
    return path.exists() and try_lock(path) is None
