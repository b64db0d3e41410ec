"""Reading the lines of a log as it grows."""

import os
import re
from pathlib import Path

_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 16


class Follower:
    def __init__(self, path: Path, from_end: bool = False) -> None:
        self._file = path.open("rb", buffering=0)
        self._file.seek(0, os.SEEK_END if from_end else os.SEEK_SET)
        self._rest = b""
        self.behind = False

    def lines(self) -> list[str]:
        """Return the lines finished since the last call, a block at most. Bars end theirs with \\r."""
        block = self._file.read(_BLOCK)
        self.behind = len(block) == _BLOCK
        *lines, rest = re.split(rb"[\r\n]+", self._rest + block)
        self._rest = rest[:_LONGEST_LINE]
        return [line[:_LONGEST_LINE].decode(errors="replace") for line in lines if line]

    def close(self) -> None:
        self._file.close()
