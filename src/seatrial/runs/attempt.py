"""An attempt's folder, and the records in it."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from seatrial.records import Record
from seatrial.runs.checkpoints import SavedCheckpoint
from seatrial.runs.ending import Ending, Exit, Kind
from seatrial.runs.markers import Problem, StopReason
from seatrial.runs.sanity import Sanity
from seatrial.runs.spec import Spec
from seatrial.runs.telemetry import NodeReport, read_node

DISK_WAS_FULL = "the disk of `results_dir` was full while its job ran; free some space there"
_CLOCK_SLACK_SECONDS = 2

AttemptOutcome = Literal["trained", "never_started", "refused", "interrupted"]


class Job(Record):
    """The handle by which a back end knows a job."""

    id: str
    host: str | None = None
    pid: int | None = None
    born: float | None = None
    """With host and pid, for a local run: when its supervisor was created, since pids are reused."""
    folder: Path | None = None
    """Where the job's keepers have their records, on a back end that starts keepers."""


class RunRecord(Record):
    """run.json: written by the supervisor as it goes, and completed once the job has ended."""

    job_id: str | None = None
    nodes: list[str] = []
    started_at: str | None = None
    ended_at: str | None = None
    trained_at: str | None = None
    """When the training ended, if further starts followed it. Later faults of the job do not count."""
    no_trial: str = ""
    """Why a resume trial that was planned was not made."""
    further_starts: list[str] = []
    """The folder of each further start that was completed, such as resume/unchanged."""
    checkpoint_examined: bool = False
    """Whether the job has stored checkpoint.json."""
    first_step: int | None = None
    """The first step number in the log."""
    iters: int = 0
    loss: float | None = None
    step_seconds: float | None = None
    deadline: float | None = None
    stop_reason: StopReason | None = None
    stop_detail: str = ""
    refusal: str | None = None
    """Why the attempt is not judged: its inputs changed, or its evidence could not be written."""
    start_failure: Problem | None = None
    """What kept the trainer from starting, or from logging, through no fault of the release."""
    trainer_started: bool = True
    """False from the job's start until its nodes are ready."""
    preempted: bool = False
    restarts: int = 0
    """How often the scheduler restarted the trainer inside the job."""
    trainer_exit_code: int | None = None
    checkpoints: list[SavedCheckpoint] = []
    damaged: str | None = None
    """What is wrong with a checkpoint that the trainer had finished with."""
    gpu_model: str | None = None
    sanity: Sanity | None = None
    notes: list[str] = []
    outcome: AttemptOutcome | None = None
    """None until the record is complete. Only `trained` is judged; the others are submitted again."""
    reason: str = ""
    slurm_state: str | None = None
    slurm_exit_code: str | None = None
    """With `slurm_state`, the job's ending on any back end."""
    elapsed_seconds: float = 0

    def own_ending(self) -> Ending:
        """Return the ending as the supervisor saw it, for a job with no final record elsewhere."""
        ended_at = self.ended_at or self.trained_at
        if not (self.started_at and (ended_at or self.stop_reason)):
            return Ending()
        end = datetime.fromisoformat(ended_at or self.started_at)
        seconds = int((end - datetime.fromisoformat(self.started_at)).total_seconds())
        kind: Kind = "completed"
        if not ended_at or self.stop_reason in ("signal", "interrupted"):
            at_limit = self.deadline is not None and end.timestamp() > self.deadline - _CLOCK_SLACK_SECONDS
            kind = "time_limit" if at_limit else "cancelled"
        row = Exit(
            job_id=self.job_id or "",
            kind=kind,
            state="TIMEOUT" if kind == "time_limit" else kind.upper(),
            exit_code="0:0" if ended_at else "0:9",
            elapsed=f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}",
            nodes=",".join(self.nodes),
        )
        return Ending(job=row)


class RetryRequest(Record):
    extend: bool = False


def now_utc() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Attempt:
    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def out(self) -> Path:
        return self.folder / "job.out"

    @property
    def err(self) -> Path:
        return self.folder / "job.err"

    @property
    def sacct(self) -> Path:
        return self.folder / "sacct.txt"

    @property
    def ending_file(self) -> Path:
        return self.folder / "ending.json"

    @property
    def spec_file(self) -> Path:
        return self.folder / "spec.json"

    @property
    def manifests_file(self) -> Path:
        return self.folder / "manifests.json"

    @property
    def job_file(self) -> Path:
        return self.folder / "job.json"

    @property
    def record_file(self) -> Path:
        return self.folder / "run.json"

    @property
    def retry_file(self) -> Path:
        return self.folder / "retry.json"

    @property
    def interrupt_file(self) -> Path:
        """Made before our own Ctrl-C cancels the job, to tell that from anyone else's cancelling."""
        return self.folder / ".interrupted"

    @property
    def disk_full_file(self) -> Path:
        """An empty file, made when the job could not write for want of room."""
        return self.folder / ".disk-full"

    @property
    def scheduler_log(self) -> Path:
        """What the job printed around the trainer's own output."""
        return self.folder / "supervisor.log"

    @property
    def probe(self) -> Path:
        """The folder in which each of the trainer's processes writes its records."""
        return self.folder / "probe"

    def before_restart(self, number: int) -> "Attempt":
        """Return the folder that keeps the logs from before a restart inside the job, counted from 1."""
        return Attempt(self.folder / "restarts" / str(number))

    def node_file(self, index: int) -> Path:
        return self.folder / "nodes" / f"{index}.jsonl"

    def node_reports(self) -> list[NodeReport]:
        return [read_node(self.node_file(index)) for index in range(self.spec.run.shape.nodes)]

    @cached_property
    def spec(self) -> Spec:
        return Spec.load(self.spec_file)

    def record(self) -> RunRecord:
        return RunRecord.find(self.record_file) or RunRecord()

    def claim(self) -> bool:
        """Return True to the first caller alone: the supervisor, or whoever gives it up unstarted."""
        try:
            os.close(os.open(self.folder / ".claimed", os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        except FileExistsError:
            return False
        return True

    def chain(self) -> list["Attempt"]:
        """Return the attempts that this one continues, oldest first, and then itself."""
        resume = self.spec.resume
        before = resume and Attempt(self.folder.with_name(f"{resume.attempt:03d}"))
        return [*before.chain(), self] if before else [self]


def run_folder(results: Path, name: str) -> Path:
    return results / "runs" / name


def attempts_in(folder: Path) -> list[Attempt]:
    """Return a run's attempts, oldest first."""
    found = [Attempt(path) for path in folder.glob("[0-9]*") if path.name.isdecimal()]
    return sorted(found, key=lambda attempt: attempt.number)


def all_attempts(results: Path) -> list[Attempt]:
    return [attempt for folder in sorted(results.glob("runs/*/")) for attempt in attempts_in(folder)]
