"""A further start: the trainer started again in the run's allocation, once the run's evidence is complete.

It has a folder of its own inside the attempt's, and a stand-in for the run's output folder. The resume trials
and `job/planned_starts.py` make them; a new kind belongs in `plan/further_starts.py`.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from seatrial import owned
from seatrial.job.context import JobContext
from seatrial.job.logs import Logs
from seatrial.job.output_copy import unshare_checkpoints
from seatrial.job.progress import Decision, TrainerProgress
from seatrial.job.supervision import Supervision
from seatrial.probe import schema
from seatrial.runs.attempt import Attempt
from seatrial.runs.event_files import EventFiles
from seatrial.runs.markers import End, Problem, Start, StopReason
from seatrial.runs.output_folder import aside_folder, original_of, standing_in
from seatrial.runs.probe import save_options
from seatrial.runs.scalars import Scalars
from seatrial.runs.spec import ANY_CHECKPOINT, Resume
from seatrial.runs.trials import FurtherEnding, FurtherLaunch

HUNG_START_UP_FACTOR = 5
"""A start that is like the run has hung if it takes this many of the run's start-ups."""
# What a start is expected to need. It may also load a checkpoint.
_START_UP_FACTOR = 1.5
_COPY_BYTES_PER_SECOND = 2e8

_MARKED_AS: dict[FurtherEnding, StopReason] = {"crashed": "crash", "hung": "hang"}
"""In the log, any other ending is our own stop, whose effects are excused."""


@dataclass(frozen=True)
class FurtherStart:
    name: str
    """Its folder, from the attempt's, such as resume/unchanged."""
    launch: FurtherLaunch
    checkpoint: str | None
    """What ANY_CHECKPOINT stands for in the launch, from the output folder."""
    probe: schema.Options
    fill_output: Callable[[Path], object]
    """Puts into an empty folder what the trainer is to find in its output folder. It must copy, not link."""
    is_done: Callable[[Attempt, TrainerProgress], bool]
    """Asked at each tick, with the start's own folder."""
    aim: str
    """What `is_done` waits for, as in "it had not made 3 steps"."""
    patience: float
    """The seconds after which it counts as hung."""
    read_output: Callable[[Path, "FurtherResult"], object] | None = None
    """Gets the output folder once the trainer has gone, before that is deleted. It may move things out."""
    records_reads: bool = True
    """Whether the files that it reads count as the run's, so that a change to one trains the run again."""


class FurtherResult(NamedTuple):
    ending: FurtherEnding
    detail: str = ""
    first_step: int | None = None
    """The first step number in its log."""
    exit_code: int = 0
    """The exit code of a task that failed before the start was stopped, or 0."""
    last_step: int = 0
    """The last step number in its log."""
    problem: Problem | None = None
    """What was wrong with the nodes, if the trainer was never started."""


def seconds_needed(run: TrainerProgress, steps: int | None, copied_bytes: int) -> float:
    """Estimate a start's length from the run's own. Of one that makes no steps, only the copying is known."""
    training = _START_UP_FACTOR * run.start_up_seconds + (steps + 1) * (run.step_seconds or 0) if steps else 0
    return training + copied_bytes / _COPY_BYTES_PER_SECOND


def make_start(job: JobContext, start: FurtherStart) -> FurtherResult:
    """Make a further start. Whatever the trainer does in it, the run's own output folder stays as it is."""
    output_dir = job.spec.output_dir
    attempt = _write_folder(job, start)
    stand_in = owned.make_folder(aside_folder(output_dir)) / "stand-in"
    stand_in.mkdir()
    start.fill_output(stand_in)
    unshare_checkpoints(output_dir, job.spec.checkpoints)
    with standing_in(stand_in, output_dir), closing(Logs(attempt, job.secrets)) as logs:
        supervision = Supervision(job, logs)
        events = EventFiles(output_dir, only_new=True) if start.launch.alone else None
        try:
            if problem := supervision.start_agents() or next(iter(supervision.agents.problems), None):
                return FurtherResult("cut_short", problem.message, problem=problem)
            result = _follow(supervision, start)
        finally:
            supervision.stop()
        logs.mark(End(exit_code=result.exit_code))
        if events:
            Scalars.read(events, was_stopped=result.ending != "exited").keep_in(attempt.folder)
        if start.read_output:
            start.read_output(output_dir, result)
    return result


def _write_folder(job: JobContext, start: FurtherStart) -> Attempt:
    """Write the start's own spec and files, which the agents read as they would an attempt's."""
    spec, launch, attempt = job.spec, start.launch, Attempt(job.attempt.folder / start.name)

    def filled(text: str) -> str:
        return text.replace(ANY_CHECKPOINT, start.checkpoint) if start.checkpoint else text

    for name, text in launch.files.items():
        owned.write(attempt.folder / name, filled(text))
    resume = None
    if start.checkpoint:
        resume = Resume(attempt=job.attempt.number, step=0, path=spec.output_dir / start.checkpoint)
    changes: dict[str, object] = {
        "run": spec.run.model_copy(update={"shape": launch.shape}),
        "kind": "driver" if launch.alone else spec.kind,
        "resume": resume,
        "command": launch.command,
        "resuming": None,
        "variables": {name: filled(value) for name, value in launch.variables.items()},
        "log_variables": launch.log_variables,
        "original_output": original_of(spec.output_dir),
        "node_local": None,
        "stop_step": None,
        "nsys": False,
        "trials": {},
        "starts": [],
        "preparation": None,
        "records_reads": start.records_reads,
    }
    spec.model_copy(update=changes).save(attempt.spec_file)
    save_options(attempt.probe, start.probe)
    return attempt


def _follow(supervision: Supervision, start: FurtherStart) -> FurtherResult:
    attempt, logs = supervision.attempt, supervision.logs
    shape = attempt.spec.run.shape
    logs.clear()
    logs.mark(
        Start(
            world=shape.gpus,
            gpus_per_node=shape.gpus_per_node,
            floor=0,
            variables=attempt.spec.log_variables,
            measuring=True,
        )
    )
    supervision.start_trainer(attempt.spec, start.checkpoint)
    progress, watchdog = supervision.progress, attempt.spec.supervisor.watchdog

    def goal(now: float) -> Decision | None:
        if supervision.job.must_give_up():
            return Decision("wall_clock", "")
        if start.is_done(attempt, progress):
            return Decision("evidence", "")
        if now - progress.began > start.patience:
            return Decision("hang", f"it had not {start.aim} after {start.patience:.0f} s")
        if watchdog.enabled and now - supervision.heard_at > watchdog.first_step:
            return Decision("hang", f"it printed nothing for {watchdog.first_step:.0f} s")
        return None

    decision = supervision.follow(goal) or progress.evident_failure()
    ending, detail = ending_of(decision)
    logs.mark(Decision(_MARKED_AS.get(ending, "evidence"), detail).marker())
    failed = progress.failed_task
    return FurtherResult(ending, detail, progress.first_step, failed.code if failed else 0, progress.step)


def ending_of(decision: Decision | None) -> tuple[FurtherEnding, str]:
    if decision is None:
        return "exited", ""
    if decision.agents_lost:
        return "cut_short", "its node agents ended"
    if decision.reason in ("signal", "interrupted", "wall_clock"):
        return "cut_short", "the job was signalled, or its time ran out"
    if decision.reason == "evidence":
        return "trained", ""
    if decision.reason == "hang":
        return "hung", decision.detail
    return "crashed", decision.detail
