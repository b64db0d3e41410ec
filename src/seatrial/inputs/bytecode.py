"""Keeps a Python process from running bytecode that was compiled from another version of a file.

Python trusts cached bytecode while its source has the same size and modification time, and archives set that
time. Where the probe runs, it uses the ctime instead. This is for the processes that it does not reach.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.inputs.caches import bytecode_folder
from seatrial.refs.git import enclosing_repository

_HEADER = struct.Struct("<4sIII")
"""A .pyc file's magic number and flags, and its source's modification time and size."""


def drop_doubtful_bytecode(cache: Path, release: Path) -> None:
    """Delete the cache's bytecode of a release's own code, where it rests on a modification time."""
    for folder in {release, enclosing_repository(release) or release.resolve()}:
        mirror = bytecode_folder(cache) / folder.relative_to("/")
        for parent, inside, names in os.walk(mirror):
            inside[:] = [name for name in inside if not name.endswith("-packages")]
            sources = folder / Path(parent).relative_to(mirror)
            for name in names:
                if _rests_on_the_time(Path(parent, name), sources / f"{name.partition('.')[0]}.py"):
                    _discard(Path(parent, name))


def _rests_on_the_time(bytecode: Path, source: Path) -> bool:
    try:
        with bytecode.open("rb") as file:
            _, _, modified, _ = _HEADER.unpack(file.read(_HEADER.size))
        return bytecode.suffix == ".pyc" and bool(modified == int(source.stat().st_mtime) & 0xFFFFFFFF)
    except (OSError, struct.error):
        return False


def _discard(bytecode: Path) -> None:
    """Its place and its header show that a trainer of ours wrote it, also in a cache that has no mark."""
    with suppress(OSError):
        if not owned.is_ours(bytecode):
            owned.adopt(bytecode)
        owned.discard(bytecode)
