"""A job that trains nothing, and only evaluates the checkpoint of an attempt that has ended."""

import math
import time
from pathlib import Path

from seatrial.checks.evaluation import says_nothing
from seatrial.checks.further_starts import RecordedStart
from seatrial.job.context import JobContext
from seatrial.job.further_start import FurtherStart, make_start
from seatrial.job.logs import Logs
from seatrial.job.output_copy import copy_checkpoint, copy_the_rest
from seatrial.job.recorder import Recorder
from seatrial.probe import schema
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt, now_utc
from seatrial.runs.further_starts import START_FILE, StartRecord
from seatrial.runs.markers import End, Problem
from seatrial.runs.output_folder import find_output, make_output
from seatrial.runs.verdict import NOT_EVALUATED


def evaluate_alone(job: JobContext, logs: Logs, recorder: Recorder) -> None:
    """Make the evaluation as a further start. One that says nothing leaves the job to be submitted again."""
    (planned,), spec = job.spec.starts, job.spec
    trained = Attempt(job.attempt.folder.parents[1] / str(spec.run.evaluates)).spec
    source = find_output(trained, spec.output_dir.parent)
    newest = checkpoints.newest(checkpoints.complete_checkpoints(source, trained.checkpoints))
    if not newest:
        _give_up(recorder, f"{source} has no checkpoint any more")
        return

    def copy_output(target: Path) -> None:
        copy_checkpoint(newest, source, target)
        copy_the_rest(newest[0], [], trained.checkpoints, source, target)

    make_output(spec)
    recorder.save(deadline=job.allocation.deadline)
    start = FurtherStart(
        name=planned.wanted.name,
        launch=planned.launch,
        checkpoint=newest[0].path,
        probe=schema.Options(training=False),
        fill_output=copy_output,
        is_done=lambda attempt, progress: False,
        aim="ended",
        patience=math.inf,
        records_reads=False,
    )
    began, result = time.monotonic(), make_start(job, start)
    record = StartRecord(
        ending=result.ending,
        detail=result.detail,
        exit_code=result.exit_code,
        checkpoint=start.checkpoint,
        seconds=round(time.monotonic() - began, 1),
    )
    folder = job.attempt.folder / start.name
    if result.ending == "cut_short" or says_nothing(RecordedStart(record, Attempt(folder))):
        advice = "; raise `time`" if job.seconds_left() < 0 else ""
        _give_up(recorder, f"the evaluation was cut short: {result.detail}{advice}")
        return
    record.save(folder / START_FILE)
    logs.out.write(f"Evaluated {source / newest[0].path}. The logs are in {start.name}.\n".encode())
    recorder.mark(End(exit_code=0))
    now = now_utc()
    recorder.save(trainer_started=True, further_starts=[start.name], trained_at=now, ended_at=now)


def _give_up(recorder: Recorder, reason: str) -> None:
    recorder.end_early(Problem(cause=NOT_EVALUATED, message=reason), refusal=reason)
