"""What all trainings of a bisect say about its answer, and which commit must be trained again."""

from dataclasses import dataclass

from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.releases.bisect.proof import LEAST_TRAININGS, Tally, is_proof, next_to_train
from seatrial.releases.bisect.symptoms import CurveChange, Outcome, Symptom


class UnprovedError(Exception):
    """No commit can be shown to have brought the failure, however long the search went on."""


@dataclass(frozen=True)
class Confirmation:
    range: CommitRange
    symptom: Symptom
    first: dict[str, Outcome]
    """The first training of each commit that was tried."""
    later: dict[str, list[Outcome]]

    def trainings(self, commit: str) -> list[Outcome]:
        return [self.first[commit], *self.later.get(commit, [])] if commit in self.first else []

    def tally(self, commit: str) -> Tally:
        return Tally(tuple(self.symptom.find_in(outcome).mark for outcome in self.trainings(commit)))

    @property
    def flaky(self) -> dict[str, Tally]:
        tallies = {commit: self.tally(commit) for commit in self.later}
        return {commit: tally for commit, tally in tallies.items() if tally.is_flaky}

    def next_commit(self, candidates: list[str]) -> str | None:
        """Return the commit to train again, or None once the search's candidates need no more proof.

        Raises UnprovedError.
        """
        for end, expected in ((self.range.bad, "bad"), (self.range.good, "good")):
            if (tally := self.tally(end)).mark != expected:
                raise UnprovedError(f"The failure is flaky: the {expected} ref {tally}.")
        culprit = candidates[0]
        if self._repeats_exactly(culprit):
            return None
        suspect, flaky = self.tally(culprit), bool(self.flaky)
        parents = self._parents(culprit) if len(candidates) == 1 else {}
        proofs = [is_proof(suspect, parent, flaky=flaky) for parent in parents.values()]
        if all(proofs) and suspect.bad >= LEAST_TRAININGS:
            return None
        tallies = {culprit: suspect} | parents
        if commit := next_to_train(tallies):
            return commit
        found = "; ".join(f"{commit[:12]} {tally}" for commit, tally in tallies.items())
        if flaky:
            raise UnprovedError(f"The failure is flaky, and no commit is shown to have brought it: {found}.")
        raise UnprovedError(f"The answer is not confirmed, since the repeats failed in other ways: {found}.")

    def _parents(self, commit: str) -> dict[str, Tally]:
        """Return the tallies of a commit's parents. A skipped one is vouched for by a good descendant."""
        tallies = {parent: self.tally(parent) for parent in self.range.parents[commit]}
        return {parent: tally for parent, tally in tallies.items() if tally.marks[:1] != ("skip",)}

    def _repeats_exactly(self, culprit: str) -> bool:
        """Tell whether equal curves confirm a changed curve. They never show that a failure would recur."""
        symptom, outcomes = self.symptom, self.first.values()
        if not isinstance(symptom, CurveChange) or self.flaky:
            return False
        if culprit == self.range.bad:
            return any(map(symptom.repeats_an_end, outcomes))
        return any(symptom.have_one_curve(self.first[culprit], other) for other in outcomes)
