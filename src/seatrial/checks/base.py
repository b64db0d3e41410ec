"""The interface of a check: a judgement on a run that needs more than the run's own logs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from seatrial.diagnosis.attempt import JudgedAttempt
from seatrial.plan.matrix import Plan
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult


class Check(ABC):
    """A check is made once for each look at the results, and writes nothing."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.known: Mapping[str, RunState] = {}
        """By name, every planned run as it stands before the checks."""

    def runs(self, state: RunState, peers: list[RunState]) -> Plan | None:
        """Return a plan of the further runs that are needed to check a finished run.

        `peers` are the planned runs at its shape, itself included. The watcher stages and trains the plan's
        runs like any others. Several runs may ask for the same plan, which is then trained once.
        """
        return None

    def repeats(self, state: RunState, judged: JudgedAttempt, further: list[RunState]) -> list[Plan]:
        """Return plans of yet more runs, which are needed only for what `further` has shown."""
        return []

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        """Return the most that the further runs may cost which the pending runs could yet give rise to."""
        return 0

    @abstractmethod
    def judge(
        self, state: RunState, judged: JudgedAttempt, further: list[RunState]
    ) -> CheckResult | list[CheckResult] | None:
        """Check a finished run, or return None if the check does not apply to it.

        `further` are the states of the runs that the check asked for. They may not have been trained yet.
        """
