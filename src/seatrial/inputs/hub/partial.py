"""A file on its way from the hub: written in pieces, hashed as it grows, and taken up again after a kill.

Each process writes a file of its own, since `flock` succeeds for every caller on some cluster file systems.
"""

import os
import socket
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from seatrial import owned
from seatrial.inputs.hub.assets import hasher_for

_SUFFIX = ".incomplete"
PATTERN = f"*.*@*{_SUFFIX}"
"""Matches the names that `own_name` gives, and not those of the hub client's own partial files."""
HEARTBEAT_SECONDS = 1.0
"""How often a running download touches its files, to show that they are not abandoned."""
_SILENT_BEATS = 5
_COUNT = struct.Struct("<q")
_READ = 4 << 20


def own_name(blob: Path) -> Path:
    return blob.with_name(f"{blob.name}.{os.getpid()}@{socket.gethostname()}{_SUFFIX}")


def take_over(others: Iterable[Path], own: Path) -> None:
    """Take over the fullest of the files that dead processes left, and remove the rest of them."""
    with suppress(FileNotFoundError):  # another process was quicker
        for abandoned in sorted(filter(_is_abandoned, others), key=lambda path: path.stat().st_blocks):
            _mark(abandoned)
            owned.move(abandoned, own)


def _mark(path: Path) -> None:
    """Mark a partial file in a folder that is not ours. Its name shows which process of ours made it."""
    if not owned.is_ours(path):
        owned.adopt(path)


def _is_abandoned(path: Path) -> bool:
    process, _, host = path.name.removesuffix(_SUFFIX).partition(".")[2].partition("@")
    if host == socket.gethostname() and process.isdecimal() and not _is_another_process(int(process)):
        return True
    first = _modified(path)
    for _ in range(_SILENT_BEATS):
        time.sleep(HEARTBEAT_SECONDS)
        if _modified(path) != first:
            return False
    return True


def _is_another_process(pid: int) -> bool:
    return pid != os.getpid() and psutil.pid_exists(pid)


def _modified(path: Path) -> int:
    with path.open("rb") as file:  # opening makes NFS ask its server
        return os.fstat(file.fileno()).st_mtime_ns


class Partial:
    """With one piece, the file's length says what has arrived. With more, a table behind the data does."""

    def __init__(self, path: Path, size: int, expected: str, piece_size: int) -> None:
        self.size, self.expected = size, expected
        self.pieces = [range(start, min(size, start + piece_size)) for start in range(0, size, piece_size)]
        self._table = _COUNT.size * len(self.pieces) if len(self.pieces) > 1 else 0
        with suppress(FileExistsError):
            path.open("x").close()
        _mark(path)
        self._stream = owned.open_to_edit(path)
        self._file = self._stream.fileno()
        self._hasher, self._hashed = hasher_for(expected, size), 0
        self.received = self._found()
        """How many bytes of each piece are in the file."""

    def _found(self) -> list[int]:
        length = os.fstat(self._file).st_size
        if length == self.size + self._table and self._table:
            table = os.pread(self._file, self._table, self.size)
            counts = [count for (count,) in _COUNT.iter_unpack(table)]
        elif length <= self.size:
            counts = [length - piece.start for piece in self.pieces]
        else:
            os.ftruncate(self._file, 0)
            counts = [0] * len(self.pieces)
        return [min(max(0, count), len(piece)) for count, piece in zip(counts, self.pieces, strict=True)]

    def begin(self) -> None:
        """Write the table. This must come before any `append`."""
        if self._table:
            self._write(b"".join(map(_COUNT.pack, self.received)), self.size)

    def missing(self, index: int) -> range:
        return self.pieces[index][self.received[index] :]

    def append(self, index: int, data: bytes) -> None:
        wanted = self.missing(index)
        data = data[: len(wanted)]
        self._write(data, wanted.start)
        self.received[index] += len(data)
        if self._table:
            self._write(_COUNT.pack(self.received[index]), self.size + index * _COUNT.size)

    def _write(self, data: bytes, offset: int) -> None:
        while data:
            written = os.pwrite(self._file, data, offset)
            data, offset = data[written:], offset + written

    def start_over(self) -> None:
        os.ftruncate(self._file, 0)
        self.received = [0] * len(self.pieces)
        self._hasher, self._hashed = hasher_for(self.expected, self.size), 0
        self.begin()

    def hash_arrived(self) -> None:
        """Hash up to the first gap. The bytes were just written, so they come from memory."""
        while self._hashed < self.size:
            ready = self.missing(index := self._hashed // len(self.pieces[0]))
            end = self.pieces[index].stop - len(ready)
            if not (data := os.pread(self._file, min(_READ, end - self._hashed), self._hashed)):
                return
            self._hasher.update(data)
            self._hashed += len(data)

    def flush(self) -> None:
        os.fsync(self._file)

    def finish(self) -> bool:
        """Return whether the file has the hub's size and hash. If so, it is now on disk, less the table."""
        self.hash_arrived()
        if self._hashed != self.size or self._hasher.hexdigest() != self.expected:
            return False
        if self._table:
            os.ftruncate(self._file, self.size)
        self.flush()
        return True

    def close(self) -> None:
        self._stream.close()
