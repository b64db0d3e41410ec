"""The interface that every check has: gather facts, say what they cover, and decide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from seatrial.checks.coverage import Coverage
from seatrial.checks.evidence import AttemptEvidence
from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.plan.matrix import Plan
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult

Facts = TypeVar("Facts")


@dataclass(frozen=True)
class FinishedRun:
    """A run whose logs have been judged, with all that a check may read of it."""

    state: RunState
    judged: JudgedAttempt
    evidence: AttemptEvidence
    further: list[RunState] = field(default_factory=list)
    """The runs that this check has asked for. They may not have been trained yet."""


class Check(ABC, Generic[Facts]):
    """One judgement on a finished run. A check needs `name`, `gather` and `decide`, and writes nothing.

    `checks/applying.py` does the rest: `off` and `warn`, caching, lost evidence, and errors in the check.
    """

    name: ClassVar[str]
    needs_passing_logs: ClassVar[bool] = True
    cached: ClassVar[bool] = True
    """Whether a result holds until the logs, the checks' settings, our code or `depends_on` change."""

    def __init__(self, plan: Plan, planned: Mapping[str, RunState]) -> None:
        self.plan = plan
        self.planned = planned
        """Every planned run by name, as its logs leave it."""

    @abstractmethod
    def gather(self, run: FinishedRun) -> Facts:
        """Read what `decide` needs. Raises NoEvidenceError, as `run.evidence` does, if it is not there."""

    def coverage(self, facts: Facts) -> Coverage | None:
        """Say how much of the training the facts cover, if they can cover only a part."""
        return None

    @abstractmethod
    def decide(self, facts: Facts) -> CheckResult:
        """Return one of the results in `checks/outcomes.py`, from the facts alone."""

    def conclude(self, facts: Facts) -> CheckResult:
        """Decide. A failure stands on any coverage, but a check passes only on enough."""
        result = self.decide(facts)
        if result.status in ("pass", "note") and (coverage := self.coverage(facts)):
            status = result.status if coverage.is_enough else "not_measured"
            return result.model_copy(update={"status": status, "detail": f"{result.detail} {coverage}"})
        return result

    @property
    def action(self) -> str | None:
        """What the config says to do with a finding: `off`, `warn`, or by default fail the run."""
        return self.plan.settings.checks.action(self.name)

    def is_listed(self, state: RunState) -> bool:
        """Tell whether the run's report has a line for this check at all."""
        return True

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        """Say, from the plan and the logs, why there is nothing to examine. Asked if nothing was measured."""
        return None

    def depends_on(self, run: FinishedRun) -> list[str]:
        """Name what else the result depends on, such as other attempts."""
        return []

    def further_runs(self, state: RunState) -> Plan | None:
        """Return a plan of other runs that are needed to check this one.

        They are staged and trained like any others. A run that several ask for is trained once.
        """
        return None

    def repeats(self, run: FinishedRun) -> list[Plan]:
        """Return plans of repeated trainings, if the results in `run.further` call for any."""
        return []

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        """Return the most GPU-hours of the further runs that this check may still ask for."""
        return 0
