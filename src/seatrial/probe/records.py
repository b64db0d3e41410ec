"""Writing this process's file of records, with one JSON object on each line."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import schema

_LONGEST_MESSAGE = 300


def _fields(record: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None}


def _line(record: schema.Event) -> bytes:
    fields = {"event": record.kind, **_fields(record), "time": round(time.time(), 4)}
    return json.dumps(fields, separators=(",", ":"), default=_fields).encode() + b"\n"


def _file_behind(descriptor: int) -> str | None:
    """Unlike fstat, this makes NFS send nothing."""
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115 (it runs for every record)
    except OSError:
        return None


def _number_in(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None


class Records:
    """The file is made by the first record, so that processes that never train leave none."""

    def __init__(self, folder: Path, suffix: str = ".jsonl") -> None:
        self.folder, self._suffix = folder, suffix
        self._program = os.urandom(6).hex()
        self._begin_file()
        os.register_at_fork(after_in_child=self._begin_file)

    def _begin_file(self) -> None:
        self._path = self.folder / f"{os.getpid()}-{os.urandom(3).hex()}{self._suffix}"
        self._opened: tuple[int, str | None] | None = None
        """The descriptor, and what it led to when it was opened."""
        self._unsent = b""
        """What a full disk has refused. It is sent before the next record, so that the file has no gap."""

    def _descriptor(self) -> int:
        """A trainer may close every descriptor, and then open a file of its own under the same number."""
        if self._opened is None or _file_behind(self._opened[0]) != self._opened[1]:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self._opened = (descriptor, _file_behind(descriptor))
        return self._opened[0]

    def write(self, record: schema.Event) -> None:
        data = _line(record)
        if self._opened is None and not self._unsent:
            node, rank, world = os.environ.get("SEATRIAL_NODE"), _number_in("RANK"), _number_in("WORLD_SIZE")
            data = _line(schema.Header(schema.FORMAT, node, rank, world, self._program)) + data
        data, self._unsent, sent = self._unsent + data, b"", 0
        with suppress(OSError):
            sent = os.write(self._descriptor(), data)
        self._unsent += data[sent:]

    def write_fault(self, message: str) -> None:
        self.write(schema.Fault(message[:_LONGEST_MESSAGE]))

    def write_exit(self) -> None:
        if self._opened is not None:
            self.write(schema.Exited())

    def publish(self) -> None:
        """Let other nodes see the records so far. NFS sends a file's data when any descriptor is closed."""
        if self._opened is not None:
            with suppress(OSError):
                os.close(os.dup(self._descriptor()))
