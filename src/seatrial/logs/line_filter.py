"""Finds the lines that some pattern could match, by searching for the patterns' fixed phrases all at once.

No pattern can match a line that has none of its phrases, so leaving such lines out loses nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from ahocorasick_rs import BytesAhoCorasick, Implementation

from seatrial.logs.blocks import OVERLAP
from seatrial.logs.literals import required_phrases

LONGEST_LINE = 8192
"""In bytes. A longer line is read in overlapping pieces."""


class LineFilter:
    """Patterns come in groups. A line's *mask* has bit N set if a pattern of group N could match it."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        masks: defaultdict[bytes, int] = defaultdict(int)
        for index, patterns in enumerate(groups):
            for pattern in patterns:
                for phrase in required_phrases(pattern):
                    masks[phrase.encode()] |= 1 << index
        self._mask_of_every_line = masks.pop(b"", 0)
        self._masks = list(masks.values())
        self._search = BytesAhoCorasick(list(masks), implementation=Implementation.DFA)

    def lines(
        self, blocks: Iterable[bytes], wants_next: Callable[[], bool]
    ) -> Iterator[tuple[int, str, int]]:
        """Yield the offset, text and mask of each line that could match.

        While `wants_next` returns True, as it does inside a traceback, every line is yielded.
        """
        offset = 0
        for block in blocks:
            for start, text, mask in self._lines_in(block, wants_next):
                yield offset + start, text, mask
            offset += len(block)

    def _lines_in(self, block: bytes, wants_next: Callable[[], bool]) -> Iterator[tuple[int, str, int]]:
        # Each hit is the index, start and end of a phrase. They are ordered by their ends.
        hits = self._search.find_matches_as_indexes(block.lower(), overlapping=True)
        start = first_hit = 0
        while start < len(block):
            if not (self._mask_of_every_line or wants_next()):
                if first_hit == len(hits):
                    return
                start = _start_of_line(block, start, hits[first_hit][1])
            end, next_start = _end_of_line(block, start)
            mask, last_hit = self._mask_of_every_line, first_hit
            while last_hit < len(hits) and hits[last_hit][2] <= end:
                mask |= self._masks[hits[last_hit][0]]
                last_hit += 1
            # A hit in the overlap of two pieces belongs to both.
            while first_hit < last_hit and hits[first_hit][1] < next_start:
                first_hit += 1
            yield start, block[start:end].decode(errors="replace"), mask
            start = next_start


def _start_of_line(block: bytes, earliest: int, hit: int) -> int:
    """Return where the line with a hit begins or, in a long line, a piece that has the hit in its middle."""
    return max(earliest, block.rfind(b"\n", earliest, hit) + 1, hit - LONGEST_LINE // 2)


def _end_of_line(block: bytes, start: int) -> tuple[int, int]:
    """Return where a line or a piece of one ends, and where the next begins."""
    end = block.find(b"\n", start, start + LONGEST_LINE)
    if end >= 0:
        return end, end + 1
    return start + LONGEST_LINE, start + LONGEST_LINE - OVERLAP
