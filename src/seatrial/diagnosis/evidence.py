"""All that the logs and the scheduler's record show of one job."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from seatrial.config.logs import Signature
from seatrial.diagnosis.collectives import Collectives
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.finder import Clue
from seatrial.diagnosis.launchers import Launchers
from seatrial.diagnosis.position import AFTER_LOGS, Position
from seatrial.diagnosis.progress import Progress
from seatrial.diagnosis.recovery import Recovery
from seatrial.runs.ending import Ending, Exit
from seatrial.runs.markers import End, Problem, Start, Stop, Suspect


@dataclass
class Evidence:
    progress: Progress
    ending: Ending
    for_verdict: bool
    """Whether the acceptance rule applies, under which even a failure that the job survived counts."""
    launchers: Launchers = field(default_factory=Launchers)
    collectives: Collectives = field(default_factory=Collectives)
    failures: list[Failure] = field(default_factory=list)
    """Failures that fail the job by themselves."""
    hints: list[Failure] = field(default_factory=list)
    """Errors that can only name the cause of a job that failed. Training did not go on after them."""
    overcome: list[Failure] = field(default_factory=list)
    """Errors after which training went on."""
    clues: dict[Signature, Clue] = field(default_factory=dict)
    reporters: set[int] = field(default_factory=set)
    """Ranks that said something before they died."""
    writers: defaultdict[str, set[int | Position]] = field(default_factory=lambda: defaultdict(set))
    """For each cause, the ranks that raised it, or the tracebacks' positions where no rank is known."""
    recoveries: dict[int, Recovery] = field(default_factory=dict)
    """For each log, by its number, where training went on."""
    log_sizes: dict[int, int] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """What is missing from the evidence."""
    log_lost: bool = False
    err_is_empty: bool = False
    err_tail: list[str] = field(default_factory=list)
    start: Start | None = None
    stop: Stop | None = None
    stop_position: Position = AFTER_LOGS
    problem: Problem | None = None
    problem_position: Position = AFTER_LOGS
    suspect: Suspect | None = None
    checkpoint: bool = False
    end: End | None = None

    @property
    def row(self) -> Exit | None:
        """The scheduler's record of the job."""
        return self.ending.job

    @property
    def only_node(self) -> str | None:
        """The job's node, if the scheduler's record names exactly one."""
        return self.row.nodes if self.row and re.fullmatch(r"[\w.-]+", self.row.nodes) else None

    @property
    def on_one_node(self) -> bool:
        """Whether a local rank may be taken for the global one. A verdict needs the record's word for it."""
        return self.only_node is not None or (self.row is None and not self.for_verdict)

    @property
    def stopped_as_planned(self) -> bool:
        """Whether the supervisor stopped a run with which it had found nothing wrong."""
        return self.stop is not None and self.stop.reason in ("evidence", "wall_clock")

    @property
    def reached_time_limit(self) -> bool:
        return self.row is not None and self.row.kind == "time_limit"

    @property
    def stopped_healthy(self) -> bool:
        """Whether the job was signalled for a reason that still lets it pass."""
        return self.stopped_as_planned or self.reached_time_limit

    @property
    def killed_at(self) -> Position:
        """Where the scheduler or the supervisor first said that it was ending the job."""
        return min(self._kills)

    @property
    def _kills(self) -> list[Position]:
        return [self.stop_position, *(notice.position for notice in self.launchers.notices.values())]

    def follows_kill(self, position: Position) -> bool:
        return any(kill.precedes(position) for kill in self._kills)

    def is_effect_of_kill(self, failure: Failure) -> bool:
        """Tell whether the signal that ended the job accounts for a failure."""
        in_other_log = self.stopped_as_planned and failure.position.log != self.stop_position.log
        return failure.follows_sigterm and (in_other_log or self.follows_kill(failure.position))

    def recovery_at(self, position: Position) -> Recovery:
        return self.recoveries[position.log]

    def steps_are_elsewhere(self, position: Position) -> bool:
        """Tell whether the steps are in another log, so that nothing shows if training went on from here."""
        return bool(self.progress.series.steps) and self.recovery_at(position).first_step_at is None
