"""The state of one run: done, submitted, to be trained, or held back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from seatrial.inputs.inventory import Inputs
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Attempt, run_folder
from seatrial.runs.rehearsals import Rehearsal
from seatrial.runs.verdict import CheckResult, Judgement

Action = Literal["done", "wait", "train", "blocked"]


@dataclass(frozen=True)
class RunState:
    inputs: Inputs
    run: Run
    action: Action
    reason: str
    identity: Identity | None = None
    """None until the inputs have been staged once."""
    attempts: list[Attempt] = field(default_factory=list)
    """Those of this identity, oldest first."""
    from_logs: Judgement | None = None
    """The judgement on the latest attempt before the checks, once the run is done."""
    checks: list[CheckResult] = field(default_factory=list)
    continues: Attempt | None = None
    """The attempt from whose checkpoint the next one starts."""
    automatic: bool = False
    """Whether `retries`, and not the user, asks for the next attempt."""
    rehearsal: Rehearsal | None = None
    rehearses: list[Run] = field(default_factory=list)
    """For the job that rehearses, the runs that its next attempt takes."""

    @property
    def plan(self) -> Plan:
        return self.inputs.plan

    @property
    def folder(self) -> Path:
        return run_folder(self.inputs.results, self.run.name)

    @property
    def judgement(self) -> Judgement | None:
        """The run's verdict, which every command shows."""
        return self.from_logs and self.from_logs.after(self.checks)

    @property
    def logs_passed(self) -> bool:
        return self.from_logs is not None and self.from_logs.verdict == "PASS"

    @property
    def passed(self) -> bool:
        return self.judgement is not None and self.judgement.verdict == "PASS"

    @property
    def pending(self) -> bool:
        return self.action in ("train", "wait")

    @property
    def awaits_its_verdict(self) -> bool:
        """Whether it is still to be trained, or to be evaluated."""
        return self.pending or (self.judgement is not None and self.judgement.verdict == "NOT_RUN")

    @property
    def gpu_hours(self) -> float:
        """What the attempts that have ended cost, with each CPU rank counted as a GPU."""
        seconds = sum(each.record().elapsed_seconds for each in self.attempts)
        return self.plan.gpus_held(self.run) * seconds / 3600
