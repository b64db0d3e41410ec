"""All that the logs of one job show."""

from collections import defaultdict
from dataclasses import dataclass, field

from seatrial.config.logs import Signature
from seatrial.diagnosis.collectives import Collectives
from seatrial.diagnosis.diagnosis import Failure
from seatrial.diagnosis.failures import Clue
from seatrial.diagnosis.launchers import Launchers
from seatrial.diagnosis.progress import Progress
from seatrial.diagnosis.recovery import FILE, Recovery
from seatrial.runs.ending import Ending
from seatrial.runs.markers import End, Problem, Start, Stop, Suspect


@dataclass
class Evidence:
    progress: Progress
    ending: Ending
    launchers: Launchers = field(default_factory=Launchers)
    collectives: Collectives = field(default_factory=Collectives)
    failures: list[Failure] = field(default_factory=list)
    """Those that fail the job by themselves."""
    hints: list[Failure] = field(default_factory=list)
    """Those that can only name the cause of a job that failed, and after which training did not go on."""
    overcome: list[Failure] = field(default_factory=list)
    """Those after which it did."""
    clues: dict[Signature, Clue] = field(default_factory=dict)
    reporters: set[int] = field(default_factory=set)
    writers: defaultdict[str, set[object]] = field(default_factory=lambda: defaultdict(set))
    recoveries: dict[int, Recovery] = field(default_factory=dict)
    sizes: dict[int, int] = field(default_factory=dict)
    """Both by the number of the log, which is a position divided by `FILE`."""
    gaps: list[str] = field(default_factory=list)
    """What is missing from the evidence."""
    log_lost: bool = False
    skimmed: bool = False
    """A flood of like lines was not read line by line."""
    err_is_empty: bool = False
    err_tail: list[str] = field(default_factory=list)
    start: Start | None = None
    stop: Stop | None = None
    stop_position: int = 0
    problem: tuple[int, Problem] | None = None
    suspect: Suspect | None = None
    checkpoint: bool = False
    end: End | None = None

    @property
    def killed_at(self) -> int | None:
        """Return where the scheduler or the supervisor first said that it was ending the job."""
        positions = [notice.position for notice in self.launchers.notices.values()]
        return min([*positions, self.stop_position] if self.stop else positions, default=None)

    def recovery_at(self, position: int) -> Recovery:
        return self.recoveries[position // FILE]

    def is_undated(self, position: int) -> bool:
        """Tell whether the steps are in another log, so that nothing shows if training went on from here."""
        return bool(self.progress.series.steps) and self.recovery_at(position).first_step is None
