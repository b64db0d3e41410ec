"""A regression that only the traces show, and where one commit parts from another."""

from seatrial.checks.traces.between_runs import as_difference, compare_runs
from seatrial.releases.bisect.symptoms import Marking, Outcome, Regression
from seatrial.runs.comparison import Difference
from seatrial.runs.divergence import Divergence


def divergence_between(outcome: Outcome, other: Outcome | None, against: str) -> Divergence | None:
    if not (outcome.state and other and other.state):
        return None
    return compare_runs(outcome.result, other.result, against).divergence


class TraceChange(Regression):
    """The first updates part from the good commit's, although the curves agree."""

    def _divergence(self, outcome: Outcome) -> Divergence | None:
        return divergence_between(outcome, self.good, "the good commit")

    def difference(self, outcome: Outcome) -> Difference | None:
        return as_difference(found) if (found := self._divergence(outcome)) else None

    def find_in(self, outcome: Outcome) -> Marking:
        if outcome.cause:
            return Marking("skip", outcome.summary)
        if not (outcome.result.trace and self.good.result.trace):
            return Marking("skip", "it has no trace")
        found, wanted = self._divergence(outcome), self._divergence(self.bad)
        if not (found and wanted) or found.moment > wanted.moment:
            return Marking("good", "its trace agrees there with the good commit's")
        is_same = (found.moment, found.where) == (wanted.moment, wanted.where)
        return Marking("bad" if is_same else "skip", found.sentence)
