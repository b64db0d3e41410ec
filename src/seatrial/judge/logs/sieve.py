"""Picks the few lines that matter out of gigabytes, by the fixed phrases in the patterns."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ahocorasick_rs import BytesAhoCorasick, Implementation

from seatrial.judge.logs.blocks import OVERLAP
from seatrial.judge.logs.literals import required_phrases

LONGEST_LINE = 8192
"""A longer line is read in overlapping pieces."""


class Sieve:
    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        masks: dict[str, int] = {}
        for index, patterns in enumerate(groups):
            for phrase in frozenset().union(*map(required_phrases, patterns)):
                masks[phrase] = masks.get(phrase, 0) | 1 << index
        self._always = masks.pop("", 0)
        self._masks = list(masks.values())
        self._search = BytesAhoCorasick(
            [phrase.encode() for phrase in masks], implementation=Implementation.DFA
        )

    def lines(self, blocks: Iterable[bytes], wants_next: Callable[[], bool]) -> Iterator[tuple[str, int]]:
        """Each line that may match, with a bit set for each group of patterns that it may match.

        While `wants_next` is true, no line is skipped.
        """
        for block in blocks:
            hits = self._search.find_matches_as_indexes(block.lower(), overlapping=True)
            start = taken = 0
            while start < len(block):
                if not (self._always or wants_next()):
                    if taken == len(hits):
                        break
                    hit = hits[taken][1]
                    start = max(start, block.rfind(b"\n", start, hit) + 1, hit - LONGEST_LINE // 2)
                end = block.find(b"\n", start, start + LONGEST_LINE)
                end, following = (
                    (end, end + 1) if end >= 0 else (start + LONGEST_LINE, start + LONGEST_LINE - OVERLAP)
                )
                mask, seen = self._always, taken
                while seen < len(hits) and hits[seen][2] <= end:
                    mask |= self._masks[hits[seen][0]]
                    seen += 1
                while taken < seen and hits[taken][1] < following:
                    taken += 1
                yield block[start:end].decode(errors="replace"), mask
                start = following
