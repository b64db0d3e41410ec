"""What the judge concludes about a job."""

from typing import Literal

from pydantic import Field

from seatrial.config.logs import Blame
from seatrial.logs.markers import StopReason
from seatrial.logs.sacct import SacctRow
from seatrial.records import Frozen


class Judgement(Frozen):
    verdict: Literal["PASS", "FAIL"]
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
    sacct: SacctRow | None = None
    ranks_seen: int | None = None
    """How many ranks reported themselves, if the log format has a `rank` pattern."""
    step_seconds: float | None = None
    """The median, leaving out the first step, which holds compilation."""
    samples_per_step: float | None = None
    flops_per_step: float | None = None
    stop_reason: StopReason | None = None
