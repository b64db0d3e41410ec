"""When the trainings of a commit and of its parents prove that the commit brought the failure."""

from dataclasses import dataclass
from math import comb

from seatrial.releases.bisect.search import Mark
from seatrial.text import counted

LEAST_TRAININGS = 2
"""The culprit and each parent are trained this often. One training may fail, or pass, by chance."""
MOST_TRAININGS = 5
"""For one commit. It takes five trainings of each to prove a culprit whose parent has failed once."""
SIGNIFICANCE = 0.05
"""The largest p-value that proves that a commit brought a flaky failure."""


@dataclass(frozen=True)
class Tally:
    """The marks of all trainings of one commit, in the order in which they were made."""

    marks: tuple[Mark, ...]

    def __str__(self) -> str:
        return f"failed this way in {self.bad} of {counted(len(self.marks), 'training')}"

    @property
    def bad(self) -> int:
        return self.marks.count("bad")

    @property
    def good(self) -> int:
        return self.marks.count("good")

    @property
    def conclusive(self) -> int:
        """The number of trainings that say whether the commit has the failure."""
        return self.bad + self.good

    @property
    def is_flaky(self) -> bool:
        return self.bad > 0 and self.good > 0

    @property
    def is_tied(self) -> bool:
        return self.is_flaky and self.bad == self.good

    @property
    def mark(self) -> Mark:
        """The mark of most trainings. In a tie, the first training's stands."""
        if self.bad == self.good:
            return self.marks[0]
        return "bad" if self.bad > self.good else "good"


def is_proof(culprit: Tally, parent: Tally, *, flaky: bool) -> bool:
    """Tell whether the culprit has the failure and its parent does not.

    Two trainings of each are enough until the failure has been seen to be `flaky`, at any commit.
    """
    if min(culprit.conclusive, parent.conclusive) < LEAST_TRAININGS:
        return False
    return not flaky or _p_value(culprit, parent) <= SIGNIFICANCE


def _p_value(culprit: Tally, parent: Tally) -> float:
    """Return the one-sided p-value of Fisher's exact test that the culprit fails more often."""
    failures = culprit.bad + parent.bad
    as_uneven = sum(
        comb(culprit.conclusive, in_culprit) * comb(parent.conclusive, failures - in_culprit)
        for in_culprit in range(culprit.bad, failures + 1)
    )
    return as_uneven / comb(culprit.conclusive + parent.conclusive, failures)


def next_to_train(tallies: dict[str, Tally]) -> str | None:
    """Choose the commit whose next training tells most: one in a tie, or else the one trained least."""
    allowed = [commit for commit, tally in tallies.items() if len(tally.marks) < MOST_TRAININGS]
    return min(allowed, key=lambda each: (not tallies[each].is_tied, tallies[each].conclusive), default=None)
