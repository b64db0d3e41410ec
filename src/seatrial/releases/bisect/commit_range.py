"""The commits that a bisect searches."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from seatrial.errors import InputError
from seatrial.plan.matrix import Plan
from seatrial.refs.commits import Commit, commits
from seatrial.refs.git import ask_git

MOST_COMMITS = 20_000


@dataclass(frozen=True)
class CommitRange:
    """The commits that the bad ref has and the good one lacks."""

    good: str
    bad: str
    commits: dict[str, Commit]
    """Maps each commit's id to the commit, in topological order, newest first."""
    folder: Path
    """A repository in which git can read them."""

    @classmethod
    def between(cls, plan: Plan, good_ref: str, bad_ref: str) -> Self:
        repository = plan.refs.repository
        good, bad = repository.resolve(good_ref), repository.resolve(bad_ref)
        if good == bad:
            raise InputError(f"{good_ref} and {bad_ref} are the same commit. Name an earlier one as good.")
        folder = repository.history_of(good, bad)
        found = commits(folder, f"--max-count={MOST_COMMITS + 1}", bad, f"^{good}")
        if repository.shallow_remedy and any(not commit.parents for commit in found):
            raise InputError(f"The history of {bad_ref} is cut short. {repository.shallow_remedy}")
        if (base := ask_git(folder, "merge-base", good, bad)) != good:
            if base == bad:
                remedy = "It comes after it: swap them."
            elif repository.shallow_remedy:
                remedy = repository.shallow_remedy
            elif base:
                remedy = f"Their common ancestor is {base[:12]}: try it as --good."
            else:
                remedy = "They share none."
            raise InputError(f"The good ref {good_ref} is not an ancestor of the bad ref {bad_ref}. {remedy}")
        if len(found) > MOST_COMMITS:
            raise InputError(f"Over {MOST_COMMITS:,} commits lie between the refs. Name a later good one.")
        return cls(good, bad, {commit.id: commit for commit in found}, folder)

    @property
    def parents(self) -> dict[str, list[str]]:
        """Map each commit to those of its parents that are in the range, or are the good commit."""
        return {
            commit.id: [parent for parent in commit.parents if parent in self.commits or parent == self.good]
            for commit in self.commits.values()
        }
