"""Running a command, and all that it starts, so that it can write only where it is allowed to.

The kernel enforces this, by Landlock and by read-only mounts in a namespace, or by the one that it offers.
Landlock alone lets a file's mode and times change. This file is also the program that confines itself and
then becomes the command, so it imports only the standard library.
"""

import ctypes
import errno
import os
import re
import signal
import struct
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, get_args

Method = Literal["both", "landlock", "namespace"]

_ALWAYS_WRITABLE = ("/dev", "/proc")
"""Devices and shared memory. CUDA also names its threads by writing in /proc."""
_CANNOT_CONFINE, _CANNOT_RUN = 125, 127

# From linux/landlock.h. These system calls have the same numbers on all processors.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION, _PATH_BENEATH = 1, 1
_LEAST_LANDLOCK_VERSION = 3
"""Earlier versions cannot forbid truncating a file."""
_CHANGE_A_FILE = 1 << 1 | 1 << 14
"""To write to a file, and to truncate it."""
_CHANGE_A_FOLDER = sum(1 << bit for bit in range(4, 14))
"""To remove, create, link and rename entries of every kind."""
_SET_NO_NEW_PRIVILEGES = 38

# From linux/sched.h and linux/mount.h.
_NEW_MOUNT_NAMESPACE, _NEW_USER_NAMESPACE = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 0x20, 0x1000, 0x4000
_IGNORE_LATER_MOUNTS, _RECEIVE_LATER_MOUNTS = 0x40000, 0x80000
_FLAGS_TO_KEEP = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
"""A remount in a user namespace may not drop these. `statvfs` and `mount` number them alike."""
_UNREACHABLE = (errno.EACCES, errno.ENOENT, errno.EINVAL, errno.ELOOP, errno.ESTALE, errno.ENOTCONN)
"""The errors of a mount that is closed to this user, hidden under another or dead, and so not writable."""
_DROP_FROM_BOUNDING_SET, _CAP_SYS_ADMIN = 24, 21


@cache
def available_method() -> Method | None:
    """Return the first method that works on this machine, for this user."""
    methods: tuple[Method, ...] = get_args(Method)
    for method in methods:
        doing_nothing = confined([sys.executable, "-I", "-S", "-c", ""], [], method)
        if subprocess.run(doing_nothing, capture_output=True).returncode == 0:
            return method
    return None


def confined(command: Sequence[str], writable: Iterable[Path], method: Method) -> list[str]:
    """Return a command that runs `command`, in the same process, with only these paths writable.

    The paths must exist. Devices and shared memory stay writable, as do descriptors that are already open. A
    link gives no right to write to what it leads to. Programs such as sudo gain no privileges.
    """
    return [sys.executable, "-I", "-S", __file__, method, *map(str, writable), "--", *command]


def _call(function: str, *arguments: int | bytes | None) -> int:
    """Call the C library, and raise OSError if that fails."""
    typed = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*typed)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _use_landlock(writable: list[Path]) -> None:
    if _call("syscall", _CREATE_RULESET, None, 0, _ASK_FOR_VERSION) < _LEAST_LANDLOCK_VERSION:
        raise OSError("this kernel's Landlock is too old")
    forbidden = struct.pack("=Q", _CHANGE_A_FILE | _CHANGE_A_FOLDER)
    ruleset = _call("syscall", _CREATE_RULESET, forbidden, len(forbidden), 0)
    for path in writable:
        allowed = _CHANGE_A_FILE | _CHANGE_A_FOLDER if path.is_dir() else _CHANGE_A_FILE
        rule = struct.pack("=Qi", allowed, os.open(path, os.O_PATH))
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _mount_points() -> list[Path]:
    fields = [line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    unescaped = (re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), each) for each in fields)
    return [Path(os.fsdecode(each)) for each in unescaped]


def _enter_namespaces() -> None:
    # In a user namespace, root could no longer read the files of other users.
    with suppress(OSError):
        _call("unshare", _NEW_MOUNT_NAMESPACE)
        return
    user, group = os.getuid(), os.getgid()
    _call("unshare", _NEW_USER_NAMESPACE | _NEW_MOUNT_NAMESPACE)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        os.write(os.open(f"/proc/self/{name}", os.O_WRONLY), text.encode())


def _make_read_only(point: Path) -> None:
    try:
        kept = os.statvfs(point).f_flag & _FLAGS_TO_KEEP
        _call("mount", None, bytes(point), None, _REMOUNT | _BIND | _READ_ONLY | kept, None)
    except OSError as error:
        if error.errno not in _UNREACHABLE or point == Path("/"):
            raise


def _use_read_only_mounts(writable: list[Path], propagation: int) -> None:
    folder = Path.cwd()
    _enter_namespaces()
    _call("mount", None, b"/", None, _RECURSIVE | propagation, None)
    for path in writable:
        _call("mount", bytes(path), bytes(path), None, _BIND | _RECURSIVE, None)
    for point in _mount_points():
        if not any(point.is_relative_to(path) for path in writable):
            _make_read_only(point)
    os.chdir(folder)  # it may lie under one of the new mounts
    # Root would otherwise keep the right to mount them writable again.
    _call("prctl", _DROP_FROM_BOUNDING_SET, _CAP_SYS_ADMIN, 0, 0, 0)


def _main(method: str, *words: str) -> int:
    end = words.index("--")
    writable, command = [Path(word).resolve() for word in (*_ALWAYS_WRITABLE, *words[:end])], words[end + 1 :]
    try:
        _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        if method != "landlock":
            # What an automounter adds later is writable, so it may appear only where Landlock guards it.
            propagation = _RECEIVE_LATER_MOUNTS if method == "both" else _IGNORE_LATER_MOUNTS
            _use_read_only_mounts(writable, propagation)
        if method != "namespace":
            _use_landlock(writable)
    except OSError as error:
        print(f"The command could not be confined: {error}", file=sys.stderr)
        return _CANNOT_CONFINE
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]} cannot be run: {error.strerror}", file=sys.stderr)
        return _CANNOT_RUN


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
