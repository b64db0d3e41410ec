"""Reading the lines of a log as it grows."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from seatrial.runs.scrubbing import Scrubber

_BLOCK = 1 << 20
_LONGEST_LINE = 1 << 16


def last_words(lines: list[str]) -> str:
    """Return the end of what a failed command said, short enough for a message."""
    return "\n".join(lines[-6:])[-1500:]


class Follower:
    def __init__(self, path: Path, from_end: bool = False) -> None:
        self._file = path.open("rb", buffering=0)
        self._file.seek(0, os.SEEK_END if from_end else os.SEEK_SET)
        self._rest = b""
        self.behind = False
        """Whether more was waiting than `lines` last returned."""

    def lines(self) -> list[str]:
        """Return the lines finished since the last call, a block at most. Progress bars end with \\r."""
        *lines, rest = re.split(rb"[\r\n]+", self._rest + self._read_block())
        self._rest = rest[:_LONGEST_LINE]
        return [line[:_LONGEST_LINE].decode(errors="replace") for line in lines if line]

    def _read_block(self) -> bytes:
        block = self._file.read(_BLOCK)
        self.behind = len(block) == _BLOCK
        return block

    def close(self) -> None:
        self._file.close()


class ScrubbingFollower(Follower):
    """Overwrites each secret in the log as soon as its line is finished, and returns none."""

    def __init__(self, path: Path, secrets: Collection[str]) -> None:
        super().__init__(path)
        self._path, self._scrubber = path, Scrubber(secrets)

    def _read_block(self) -> bytes:
        start = self._file.tell()
        block = super()._read_block()
        # An unfinished line may end in the middle of a secret, so it is read again with its rest.
        taken = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if taken or not self.behind:
            block, until = block[:taken], taken
        else:  # one line fills the block, so only its end is read again
            taken, until = _BLOCK - 2 * _LONGEST_LINE, _BLOCK - _LONGEST_LINE
        self._file.seek(start + taken)
        return self._scrubber.scrub_block(self._path, start, block, until)[:taken]
