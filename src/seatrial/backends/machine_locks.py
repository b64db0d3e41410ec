"""Locks on a machine's GPUs, which hold among all of its Unix users. The local and ssh back ends share them.

A lock is a name bound in Linux's abstract socket namespace. Unlike a file, it has no owner or permissions,
does not depend on TMPDIR, and cannot be deleted while it is held. It ends with the last process that has it.
"""

import errno
import socket
from collections.abc import Iterable


def gpu_lock(uuid: str) -> str:
    """Name a GPU's lock by its UUID, since its index differs from one container or cgroup to the next."""
    return f"gpu/{uuid}"


def take_locks(names: Iterable[str], count: int) -> dict[str, socket.socket] | None:
    """Take the first `count` locks that are free, or else none. Closing a socket releases its lock."""
    taken: dict[str, socket.socket] = {}
    for name in names:
        if len(taken) < count and (lock := _take(name)):
            taken[name] = lock
    if len(taken) == count:
        return taken
    for lock in taken.values():
        lock.close()
    return None


def is_locked(name: str) -> bool:
    """Tell whether a lock is held, without taking it even for a moment."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller:
        return caller.connect_ex(_address(name)) == 0


def _take(name: str) -> socket.socket | None:
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        lock.bind(_address(name))
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return lock


def _address(name: str) -> bytes:
    return b"\0seatrial/" + name.encode()
