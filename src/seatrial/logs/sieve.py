"""Picks the few lines that matter out of gigabytes, by the fixed phrases in the patterns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from ahocorasick_rs import BytesAhoCorasick, Implementation

from seatrial.logs.blocks import OVERLAP
from seatrial.logs.literals import required_phrases
from seatrial.logs.pace import Pace

LONGEST_LINE = 8192
"""A longer line is read in overlapping pieces."""
_FLOOD = 64
"""In a hurry, a phrase that is found this often is a flood."""
_HURRIED_EXTRA = 2048
"""In a hurry, so many bytes of a block are read although they have no phrase."""

Hit = tuple[int, int, int]
"""The index of a phrase, its start and its end."""


class Reader(Protocol):
    def wants_next(self) -> bool:
        """Tell whether the next line is wanted even if it has no phrase."""

    def can_spare(self) -> int:
        """Return the mask of the groups whose further lines cannot change whether the job failed."""


class Sieve:
    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        masks: dict[bytes, int] = {}
        for index, patterns in enumerate(groups):
            for phrase in frozenset().union(*map(required_phrases, patterns)):
                masks[phrase.encode()] = masks.get(phrase.encode(), 0) | 1 << index
        self._always = masks.pop(b"", 0)
        self._masks = masks

    def lines(self, blocks: Iterable[bytes], reader: Reader, pace: Pace) -> Iterator[tuple[int, str, int]]:
        """Yield each line that may match: its offset, its text, and a bit for each group in question."""
        phrases, counts = tuple(self._masks), Counter[bytes]()
        for offset, block in pace.blocks(blocks):
            if pace.hurried:
                spare = -1 if pace.in_long_line else reader.can_spare()
                floods = {each for each, n in counts.items() if n > _FLOOD and not self._masks[each] & ~spare}
                phrases = tuple(each for each in self._masks if each not in floods)
                pace.skimmed |= bool(floods)
            else:
                phrases = tuple(self._masks) if counts else phrases
                counts.clear()
            hits = _automaton(phrases).find_matches_as_indexes(block.lower(), overlapping=True)
            if pace.hurried:
                counts.update({phrases[index]: n for index, n in Counter(hit[0] for hit in hits).items()})
            for start, text, mask in self._pick(block, hits, phrases, reader, pace.hurried):
                pace.spend(len(text), 1 + bool(mask))
                yield offset + start, text, mask

    def _pick(
        self, block: bytes, hits: list[Hit], phrases: tuple[bytes, ...], reader: Reader, hurried: bool
    ) -> Iterator[tuple[int, str, int]]:
        start = taken = extra = 0
        while start < len(block):
            if not (self._always or (reader.wants_next() and not (hurried and extra > _HURRIED_EXTRA))):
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
                mask |= self._masks[phrases[hits[seen][0]]]
                seen += 1
            while taken < seen and hits[taken][1] < following:
                taken += 1
            extra += 0 if mask else end - start
            yield start, block[start:end].decode(errors="replace"), mask
            start = following


@lru_cache(maxsize=4)
def _automaton(phrases: tuple[bytes, ...]) -> BytesAhoCorasick:
    return BytesAhoCorasick(list(phrases), implementation=Implementation.DFA)
