"""This process's file of records, with one JSON object on each line."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any


class Records:
    """The file is made by the first record, so that processes that never train leave none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._name_file()
        os.register_at_fork(after_in_child=self._name_file)

    def _name_file(self) -> None:
        self.path = self.folder / f"{os.getpid()}-{os.urandom(3).hex()}.jsonl"
        self._file: int | None = None

    def write(self, event: str, **fields: Any) -> None:
        with suppress(OSError):
            if self._file is None:
                self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
                rank, world = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
                self.write(
                    "process",
                    format=1,
                    node=os.environ.get("SEATRIAL_NODE"),
                    rank=int(rank) if rank.isdecimal() else None,
                    world=int(world) if world.isdecimal() else None,
                )
            record = {"event": event, "time": round(time.time(), 4), **fields}
            os.write(self._file, json.dumps(record, separators=(",", ":")).encode() + b"\n")

    def publish(self) -> None:
        """Let other nodes see the records so far. NFS sends a file's data when any descriptor is closed."""
        with suppress(OSError):
            if self._file is not None:
                os.close(os.dup(self._file))

    def write_exit(self) -> None:
        if self._file is not None:
            self.write("exit")
