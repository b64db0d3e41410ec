"""Keeps the time for a log in proportion to its size, however many of its lines look as if they matter."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from seatrial.logs.blocks import BLOCK
from seatrial.runs.markers import PREFIX

ALLOWANCE = 100_000
"""The work that any log may take. Searching one short line for a few patterns costs 1."""
_BYTES_A_UNIT = 2048
_CALM_BLOCKS = 2
_KEPT_TAIL = 1024
_MOST_SHAPES = 200_000
# Digits, and what pads them or draws a progress bar.
_NO_PART_OF_SHAPE = b"0123456789 #\xe2\x96" + bytes(range(0x88, 0x90))
_ZERO = re.compile(rb"0(?<![\d.]0)(?:\.0+)?(?=['\",}\s])")


class Pace:
    """Once the allowance is spent, reading is hurried until more of the log has earned it back.

    A hurried block whose lines differ from earlier ones only in their digits is cut down to its last lines.
    The end of a log is never hurried.
    """

    def __init__(self, zero_matters: bool = False) -> None:
        self.hurried = self.in_long_line = self.skimmed = False
        self.size = 0
        self._left, self._zero_matters = ALLOWANCE, zero_matters
        self._spent = False
        self._shapes: set[int] = set()

    def spend(self, length: int, searches: int) -> None:
        self._left -= (1 + length // 256) * searches

    def blocks(self, blocks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        """Yield what is to be read of each block, with its offset."""
        ahead: deque[bytes] = deque()
        for block in blocks:
            ahead.append(block)
            if len(ahead) > _CALM_BLOCKS:
                yield self._take(ahead.popleft(), may_hurry=True)
        for block in ahead:
            yield self._take(block, may_hurry=False)

    def _take(self, block: bytes, may_hurry: bool) -> tuple[int, bytes]:
        offset, self.size = self.size, self.size + len(block)
        self._left = min(max(self._left, -ALLOWANCE) + len(block) // _BYTES_A_UNIT, ALLOWANCE)
        self._spent = self._left < (ALLOWANCE // 10 if self._spent else BLOCK // 1024)
        self.in_long_line = block.find(b"\n") >= BLOCK
        self.hurried = may_hurry and (self._spent or self.in_long_line)
        if not self.hurried or self.in_long_line or not self._repeats(block):
            return offset, block
        self.skimmed = True
        start = block.rfind(b"\n", 0, -_KEPT_TAIL) + 1
        return offset + start, block[start:]

    def _repeats(self, block: bytes) -> bool:
        marked = _ZERO.sub(b"zero", block) if self._zero_matters else block
        shapes = set(map(hash, set(marked.translate(None, _NO_PART_OF_SHAPE).split(b"\n"))))
        if shapes <= self._shapes:
            return PREFIX.encode() not in block
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
        self._shapes |= shapes
        return False
