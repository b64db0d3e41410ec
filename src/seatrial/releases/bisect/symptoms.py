"""How the bad commit fails, and whether another commit fails in the same way."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.curves import QUANTITIES, Quantity, Tolerance, change, from_noise
from seatrial.checks.metric_changes import METRIC, metric_difference, metric_tolerance
from seatrial.checks.regression import curve_difference, time_difference, tolerance_for
from seatrial.checks.repeatability import comparable
from seatrial.config.outputs import Tolerances
from seatrial.releases.bisect.search import Mark
from seatrial.runs.comparison import Difference
from seatrial.runs.report import RunResult
from seatrial.runs.state import RunState

_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception|Exit|Interrupt)\b.*")
_VARYING = re.compile(r", at \S+:\d+ in .*|\S*/\S*|0x[0-9a-f]+|\b[0-9a-f]{12,}\b|\d[\d.e+-]*")
# These say too little for two failures to be taken for one without a look at their messages.
_BROAD_CAUSES = ("exception", "import_error", "config_error")
_PLAINLY_SLOWER = 1.5
"""Times the good step time. A slowdown beyond it is searched for before a small change in a curve."""


@dataclass(frozen=True)
class Outcome:
    """What became of one training of one commit."""

    commit: str
    cause: str | None
    """None if it passed."""
    summary: str
    evidence: list[str] = field(default_factory=list)
    state: RunState | None = None
    """None if it never came to training."""

    @cached_property
    def result(self) -> RunResult:
        assert self.state
        return comparable(self.state)

    @property
    def message(self) -> str:
        """The error's own words, without the paths and numbers that differ from commit to commit."""
        raised = [match[0] for line in self.evidence if (match := _EXCEPTION.search(line))]
        return _VARYING.sub("", raised[-1] if raised else self.summary.partition(": ")[2]).strip()


class Marking(NamedTuple):
    """How an outcome counts in the search, and why."""

    mark: Mark
    why: str


class Symptom(ABC):
    """What is wrong with the bad commit."""

    cause: str

    @abstractmethod
    def find_in(self, outcome: Outcome) -> Marking:
        """Tell whether an outcome shows this symptom (bad), lacks it (good), or cannot say (skip)."""


class SameFailure(Symptom):
    """A crash, a failed check, or a commit that never comes to training."""

    def __init__(self, bad: Outcome) -> None:
        assert bad.cause
        self.bad, self.cause = bad, bad.cause
        checks = bad.state.checks if bad.state else []
        self.check = next(
            (each.name for each in checks if each.status == "fail" and each.cause == bad.cause), None
        )

    def find_in(self, outcome: Outcome) -> Marking:
        checks = outcome.state.checks if outcome.state else []
        check = next((each for each in checks if each.name == self.check), None)
        if check and check.status == "fail" and check.cause == self.cause:
            return Marking("bad", check.detail)
        if outcome.cause is None:
            if self.check and (check is None or check.status == "not_measured"):
                return Marking("skip", f"its {self.check} check was not measured")
            return Marking("good", outcome.summary)
        alike = outcome.cause == self.cause and (outcome.state is None) == (self.bad.state is None)
        if alike and (self.cause not in _BROAD_CAUSES or outcome.message == self.bad.message):
            return Marking("bad", outcome.summary)
        return Marking("skip", outcome.summary)


class Regression(Symptom):
    """A run that passes, yet differs from the good commit's."""

    cause = "regression"

    def __init__(self, good: Outcome, bad: Outcome, rule: Tolerances) -> None:
        self.good, self.bad, self.rule = good, bad, rule

    @abstractmethod
    def difference(self, outcome: Outcome) -> Difference | None:
        """Compare an outcome with the good commit's. Return None if either lacks the quantity."""

    @property
    def is_shown(self) -> bool:
        """Whether the bad commit has this regression."""
        return self.find_in(self.bad).mark == "bad"

    def find_in(self, outcome: Outcome) -> Marking:
        if outcome.cause:
            return Marking("skip", outcome.summary)
        if (difference := self.difference(outcome)) is None:
            return Marking("skip", "its log has nothing to compare")
        return Marking("bad" if difference.beyond else "good", difference.text)


class Slowdown(Regression):
    def difference(self, outcome: Outcome) -> Difference | None:
        """Count a commit as slow from halfway to the bad one's step time, so that a chance delay does not."""
        good, tolerance = self.good.result, self.rule.time_tolerance
        if whole := time_difference(self.bad.result, good, tolerance):
            tolerance = max(tolerance, round(math.sqrt(whole.value / whole.baseline_value) - 1, 2))
        return time_difference(outcome.result, good, tolerance)


class CurveChange(Regression):
    def __init__(self, good: Outcome, bad: Outcome, rule: Tolerances, quantity: Quantity) -> None:
        super().__init__(good, bad, rule)
        self.quantity = quantity
        self.gap = quantity.distance(quantity.of(bad.result), quantity.of(good.result)) or 0

    @property
    def knows_its_noise(self) -> bool:
        known = tolerance_for(self.quantity, self.bad.result, self.good.result, self.rule)
        return bool(known.basis) or self.rule.loss_tolerance is not None

    def difference(self, outcome: Outcome) -> Difference | None:
        """Compare the curves. Until the noise is known, the trainer is taken to repeat exactly.

        A change that is small beside the bad commit's, as from arithmetic in another order, is tolerated.
        """
        tolerance = tolerance_for(self.quantity, self.bad.result, self.good.result, self.rule)
        tolerance = tolerance if self.knows_its_noise else from_noise(self.quantity, 0)
        halfway = min(self.gap / 2, self.quantity.default_tolerance)
        if self.rule.loss_tolerance is None and halfway > tolerance.share:
            tolerance = Tolerance(float(f"{halfway:.2g}"))
        return curve_difference(self.quantity, outcome.result, self.good.result, tolerance)

    def have_one_curve(self, one: Outcome, other: Outcome) -> bool:
        """Tell whether two commits gave the very same curve, which shows that the trainer repeats exactly."""
        if one.commit == other.commit or one.cause or other.cause:
            return False
        return self.quantity.of(one.result) == self.quantity.of(other.result)

    def repeats_an_end(self, outcome: Outcome) -> bool:
        return self.have_one_curve(outcome, self.good) or self.have_one_curve(outcome, self.bad)


class MetricChange(Regression):
    """A metric that has become worse."""

    def __init__(self, good: Outcome, bad: Outcome, rule: Tolerances, name: str) -> None:
        super().__init__(good, bad, rule)
        self.name = name
        self.tolerance = metric_tolerance(name, bad.result, good.result)
        self.has_own_tolerance = bad.result.metric_curves[name].tolerance is not None

    @property
    def knows_its_noise(self) -> bool:
        return self.has_own_tolerance or bool(self.tolerance.basis)

    def difference(self, outcome: Outcome) -> Difference | None:
        """Tolerate a change that is small beside the bad commit's, unless the recipe has a tolerance."""
        tolerance, whole = self.tolerance, metric_difference(self.name, self.bad.result, self.good.result)
        if whole and not self.has_own_tolerance:
            halfway = min(abs(change(whole.value, whole.baseline_value)) / 2, METRIC.default_tolerance)
            tolerance = max(tolerance, Tolerance(float(f"{halfway:.2g}")))
        return metric_difference(self.name, outcome.result, self.good.result, tolerance)


def regressions(good: Outcome, bad: Outcome, rule: Tolerances) -> list[Regression]:
    """Return the ways in which the bad commit seems worse: its metrics first, and then the plainest."""
    curves, slowdown = [CurveChange(good, bad, rule, each) for each in QUANTITIES], Slowdown(good, bad, rule)
    large = [each for each in curves if each.gap > each.quantity.default_tolerance]
    small = [each for each in curves if each not in large]
    time = slowdown.difference(bad)
    much_slower = time is not None and time.value > _PLAINLY_SLOWER * time.baseline_value
    ordered = [*large, slowdown, *small] if much_slower else [*large, *small, slowdown]
    metrics = [MetricChange(good, bad, rule, name) for name in bad.result.metric_curves]
    return [each for each in (*metrics, *ordered) if each.is_shown]
