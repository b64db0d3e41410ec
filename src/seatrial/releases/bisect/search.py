"""Which commits to try next. This knows the commit graph, and nothing of git or of training."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Literal

Mark = Literal["good", "bad", "skip"]


class Search:
    """The search over a commit graph.

    For speed, a set of commits is an integer with one bit for each commit. A commit's bit is higher than the
    bits of its ancestors.
    """

    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """`parents` maps the commits to search to their parents, in topological order, newest first."""
        self._commits = list(reversed(list(parents)))
        self._index = {commit: index for index, commit in enumerate(self._commits)}
        self._ancestry: list[int] = []
        """For each commit, the set of it and its ancestors."""
        for index, commit in enumerate(self._commits):
            self._ancestry.append(1 << index)
            for parent in parents[commit]:
                if parent in self._index:
                    self._ancestry[index] |= self._ancestry[self._index[parent]]
        self.marks: dict[str, Mark] = {}
        """Each tried commit's mark, in the order of trying. A mark may be changed later."""

    @property
    def candidates(self) -> list[str]:
        """The commits that may yet be the first bad one, newest first. The newest is known to be bad."""
        return [self._commits[index] for index in reversed(_members(self._suspects()))]

    def next(self, ways: int, among: Collection[str] | None = None) -> list[str]:
        """Return up to `ways` commits to try at once, ancestors first; none once the search has ended."""
        suspects = self._suspects()
        untried = [index for index in _members(suspects)[:-1] if self._commits[index] not in self.marks]
        choices = [index for index in untried if among is None or self._commits[index] in among]
        skipped = [self._index[commit] for commit, mark in self.marks.items() if mark == "skip"]
        return [self._commits[index] for index in self._choose(suspects, choices, ways, skipped)]

    def most_tries(self, ways: int) -> int:
        """Count the commits that are tried at worst, if none is skipped."""

        @cache
        def worst(suspects: int) -> int:
            members = _members(suspects)
            chosen = self._choose(suspects, members[:-1], ways, [])
            possible_marks = {
                tuple(self._ancestry[index] >> culprit & 1 for index in chosen) for culprit in members
            }
            outcomes = set()
            for marks in possible_marks:
                left = suspects
                for index, is_bad in zip(chosen, marks, strict=True):
                    left = self._narrowed(left, index, bool(is_bad))
                outcomes.add(left)
            return len(chosen) + max(map(worst, outcomes)) if chosen else 0

        return worst(self._suspects())

    def _suspects(self) -> int:
        suspects = self._ancestry[-1]
        for commit, mark in self.marks.items():
            if mark != "skip":
                suspects = self._narrowed(suspects, self._index[commit], mark == "bad")
        return suspects

    def _narrowed(self, suspects: int, index: int, is_bad: bool) -> int:
        if not suspects >> index & 1:
            return suspects
        return suspects & (self._ancestry[index] if is_bad else ~self._ancestry[index])

    def _choose(self, suspects: int, choices: list[int], ways: int, skipped: list[int]) -> list[int]:
        """Cut the suspects into parts that are as even as the graph allows."""
        chosen, rest = [], suspects
        for parts in range(ways + 1, 1, -1):
            size = rest.bit_count()
            below = {
                index: (self._ancestry[index] & rest).bit_count() for index in choices if rest >> index & 1
            }
            if not below:
                break
            evenest = sorted(below, key=lambda index: abs(below[index] * parts - size))
            broken = [index for index in skipped if suspects >> index & 1]
            best = self._away_from(broken, evenest, below, size) if broken and parts == 2 else evenest[0]
            chosen.append(best)
            rest &= ~self._ancestry[best]
        return sorted(chosen)

    def _away_from(self, broken: list[int], evenest: list[int], below: dict[int, int], size: int) -> int:
        """Choose a commit far from the skipped ones, whose neighbours tend to be broken too.

        It is as far away as is possible with no extra round of trainings. With each skipped commit, the least
        distance doubles, even if that costs a round.
        """
        distance = {
            index: min((self._ancestry[index] ^ self._ancestry[other]).bit_count() for other in broken)
            for index in evenest
        }
        half = 1 << ((size - 1).bit_length() - 1)  # the most that may be left with no extra round
        free = [distance[index] for index in evenest if size - half <= below[index] <= half]
        wanted = min(max([2 ** len(broken) // 4, *free]), max(distance.values()))
        return next(index for index in evenest if distance[index] >= wanted)


def _members(commits: int) -> list[int]:
    """Return the indices of the commits in a set, oldest first."""
    lowest = max((commits & -commits).bit_length() - 1, 0)
    return [lowest + index for index, bit in enumerate(reversed(f"{commits >> lowest:b}")) if bit == "1"]
