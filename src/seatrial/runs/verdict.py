"""What the judge concludes about a job."""

from typing import Any, Literal, Self

from pydantic import Field

from seatrial.config.logs import Blame
from seatrial.records import Frozen
from seatrial.runs.ending import JobRow
from seatrial.runs.markers import StopReason

EVIDENCE_LOST = "evidence_lost"
"""The cause for a check whose evidence and whose earlier result are both gone. It may have failed."""
NOT_EVALUATED = "not_evaluated"
"""The cause for a run whose metrics have bounds and still lack their evaluation. It has no verdict yet."""


class CheckResult(Frozen):
    """What one check concludes about a run."""

    name: str
    status: Literal["pass", "fail", "note", "not_measured"]
    detail: str
    applies: bool = True
    """False where the check has nothing to examine. Its status is then `not_measured`."""
    cause: str | None = None
    blame: Blame | None = None
    rank: int | None = None
    node: str | None = None
    remedy: str | None = None
    evidence: list[str] = Field(default_factory=list)
    """With `cause` and `remedy`, what the verdict shows if this check fails the run."""
    notes: list[str] = Field(default_factory=list)
    report_fields: dict[str, Any] = Field(default_factory=dict)
    """Values for the run's row in the report."""


class Judgement(Frozen):
    verdict: Literal["PASS", "FAIL", "NOT_RUN"]
    cause: str | None = None
    summary: str = ""
    """One sentence."""
    iters: int = 0
    """The last iteration logged."""
    new_iters: int = 0
    """Those made since the job resumed."""
    min_iters: int = 0
    rank: int | None = None
    """The global rank of the first failure."""
    node: str | None = None
    culprit: int | None = None
    """The rank at fault, which need not be the first to report."""
    loss_min: float | None = None
    loss_max: float | None = None
    """The range is that of the finite losses."""
    first_loss: float | None = None
    evidence: list[str] = Field(default_factory=list)
    blame: Blame | None = None
    """None on PASS, and when the logs cannot tell."""
    remedy: str | None = None
    notes: list[str] = Field(default_factory=list)
    waived: list[str] = Field(default_factory=list)
    """The harmless signatures that were found and waived."""
    err_tail: list[str] = Field(default_factory=list)
    step_tail: list[str] = Field(default_factory=list)
    """The last 100 lines of job.err and the last 30 step lines, kept on FAIL."""
    sacct: JobRow | None = None
    """The job's ending, whichever back end ran it."""
    ranks_seen: int | None = None
    """How many ranks reported themselves, if the log format has a `rank` pattern."""
    step_seconds: float | None = None
    """The median, leaving out the first step, which holds compilation."""
    samples_per_step: float | None = None
    flops_per_step: float | None = None
    stop_reason: StopReason | None = None
    loss_resolution: float | None = None
    """The value of the last digit with which the last loss was printed."""
    restarted: bool = False
    """Whether the last job of a chain counted its steps from where the first had."""

    def after(self, checks: list[CheckResult]) -> Self:
        """Return the judgement with the checks' notes. A failed check, or lost evidence, makes it FAIL."""
        update: dict[str, Any] = {"notes": self.notes + [note for check in checks for note in check.notes]}
        failures = [check for check in checks if check.status == "fail"]
        failures += [check for check in checks if check.cause == EVIDENCE_LOST]
        undecided = [check for check in checks if check.cause == NOT_EVALUATED]
        if (failures or undecided) and self.verdict == "PASS":
            failed = (failures or undecided)[0]
            update |= failed.model_dump(include={"cause", "remedy", "evidence", "blame", "rank", "node"})
            update |= {"verdict": "FAIL" if failures else "NOT_RUN", "summary": failed.detail}
        return self.model_copy(update=update)
