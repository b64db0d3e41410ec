"""How a job ended, in terms that are the same for every back end."""

from typing import Literal

from pydantic import ConfigDict

from seatrial.config.values import clock_seconds
from seatrial.records import Frozen, Record

Kind = Literal[
    "completed",
    "failed",
    "time_limit",
    "cancelled",
    "preempted",
    "node_failure",
    "out_of_memory",
    "unfinished",
]


class JobRow(Frozen):
    """A job or one of its steps, in the scheduler's own words. These are for showing, never for deciding."""

    model_config = ConfigDict(revalidate_instances="subclass-instances")

    job_id: str
    state: str
    exit_code: str
    """The exit status and the signal, as `0:0`."""
    elapsed: str = ""
    nodes: str = ""
    cancelled_by: str | None = None

    @property
    def elapsed_seconds(self) -> int | None:
        return clock_seconds(self.elapsed.partition(".")[0]) if ":" in self.elapsed else None

    @property
    def line(self) -> str:
        state = f"{self.state} by {self.cancelled_by}" if self.cancelled_by else self.state
        return "|".join((self.job_id, state, self.exit_code, self.elapsed, self.nodes))


class Exit(JobRow):
    kind: Kind
    cause: str | None = None
    """A cause of the judge's table, where the back end saw a fault that kept the job from its work."""
    detail: str = ""
    """What happened, for a back end that can say more than the state does."""
    node: str | None = None
    """The node where it happened."""

    @property
    def is_clean(self) -> bool:
        return self.kind in ("completed", "time_limit") and self.exit_code == "0:0"


class Ending(Record):
    job: Exit | None = None
    """None where the back end has no record of the job."""
    steps: list[Exit] = []
    gaps: list[str] = []
    """What is missing from the scheduler's record, or damaged in it."""

    def table(self) -> str:
        """Return the rows as `seatrial judge --sacct` reads them."""
        rows = [row.line for row in (self.job, *self.steps) if row]
        return "".join(f"{line}\n" for line in ["JobID|State|ExitCode|Elapsed|NodeList", *rows] if rows)
