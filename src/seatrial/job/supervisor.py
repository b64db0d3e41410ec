"""The program of each job: it checks the inputs, trains, examines the checkpoint, and makes further starts.

A failed training is a result, so this exits 0 whatever the trainer did.
"""

import sys
import traceback
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from seatrial.backends import allocation_type
from seatrial.files import is_disk_full
from seatrial.job import processes, reads, verify
from seatrial.job.context import JobContext
from seatrial.job.early_checkpoint import EarlyCheckpoint
from seatrial.job.evaluation import evaluate_alone
from seatrial.job.logs import Logs
from seatrial.job.planned_starts import PlannedStarts
from seatrial.job.recorder import Recorder
from seatrial.job.rehearsing import rehearse
from seatrial.job.resume_trials import ResumeTrials
from seatrial.job.training import RunTraining, start_marker
from seatrial.runs.attempt import DISK_WAS_FULL, Attempt, now_utc
from seatrial.runs.checkpoint_contents import contents_of
from seatrial.runs.markers import Problem
from seatrial.runs.output_folder import tidy_up
from seatrial.runs.scrubbing import scrub_attempt
from seatrial.runs.spec import Manifests


def run_job(job: JobContext, logs: Logs, recorder: Recorder, stack: ExitStack) -> None:
    recorder.save()
    recorder.mark(start_marker(job.spec))
    if job.spec.device == "gpu":
        job.allocation.reserve_gpus(stack, job.is_signalled)
    manifests = Manifests.load(job.attempt.manifests_file)
    change, ignored = verify.release_change(manifests)
    if problem := verify.refusal(manifests, change):
        recorder.end_early(problem, refusal=problem.message)
        return
    stack.callback(tidy_up, job.spec)
    if job.spec.rehearsals:
        rehearse(job, recorder)
        return
    if job.spec.run.evaluates:
        with reads.recording(job.attempt):
            evaluate_alone(job, logs, recorder)
        return
    training = RunTraining(job, logs, recorder, stack.enter_context(closing(EarlyCheckpoint(job.spec))))
    # A node that fails its checks can give a verdict too, and none counts without the record of reads.
    with reads.recording(job.attempt):
        if is_ready := training.prepare():
            training.run()
            training.conclude(manifests, ignored)
            _examine_checkpoint(job, recorder)
            _make_further_starts(training)
    if is_ready:
        recorder.save(ended_at=now_utc())
    # A job that its scheduler is ending can start nothing more.
    if training.agents.exit_code() and not job.signal:
        training.agents.sweep_nodes()


def _examine_checkpoint(job: JobContext, recorder: Recorder) -> None:
    """Store what the newest checkpoint holds, before anything can remove it. `settle` is the fallback."""
    try:
        if not job.signal and contents_of(job.attempt):
            recorder.save(checkpoint_examined=True)
    except Exception:  # the training has its result, whatever happens here
        traceback.print_exc()


def _make_further_starts(training: RunTraining) -> None:
    """Make the resume trials and the other further starts, if the run has given no reason to fail it."""
    job, record = training.job, training.recorder.record
    if job.signal or training.logs.has_problem or record.damaged or not record.checkpoints:
        return
    if job.spec.trials:
        _try_resuming(training)
    if job.spec.starts:
        try:
            PlannedStarts(training).run()
        except Exception:  # the training has its result, whatever happens here
            traceback.print_exc()


def _try_resuming(training: RunTraining) -> None:
    recorder = training.recorder
    try:
        trials = ResumeTrials(training)
        if reason := trials.why_not_start():
            recorder.save(no_trial=reason)
        else:
            recorder.save(trained_at=now_utc())
            trials.run()
    except Exception as error:  # the training has its result, whatever happens here
        traceback.print_exc()
        recorder.save(no_trial=f"The trial could not be made: {error}.")


def _record_own_failure(recorder: Recorder, error: Exception) -> None:
    if is_disk_full(error) and recorder.disk_full_at is not None:
        problem = Problem(cause="disk_full", message=DISK_WAS_FULL)
        recorder.end_early(problem, refusal=problem.message, start_failure=problem)
        return
    problem = Problem(cause="disk_full" if is_disk_full(error) else "seatrial_failed", message=str(error))
    recorder.end_early(problem, start_failure=None if recorder.record.trainer_started else problem)


def main(folder: Path) -> None:
    attempt = Attempt(folder)
    if not attempt.claim():
        print(f"{folder} has run already, or was given up; nothing to do.", file=sys.stderr)
        return
    processes.adopt_orphans()
    job = JobContext(attempt)
    job.catch_signals()
    with ExitStack() as stack:
        stack.callback(scrub_attempt, attempt, job.secrets)
        stack.callback(processes.kill_descendants)
        logs = stack.enter_context(closing(Logs(attempt, job.secrets)))
        recorder = Recorder(attempt, logs, allocation_type(job.spec.backend).job_id())
        try:
            run_job(job, logs, recorder, stack)
        except Exception as error:  # whatever goes wrong here, the release must not be blamed for it
            with suppress(OSError):  # our own log may be on the disk that is full
                traceback.print_exc()
            _record_own_failure(recorder, error)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
