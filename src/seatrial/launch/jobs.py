"""An attempt's job, from the login node: starting it, finding it again, waiting for it, cancelling it."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from seatrial.files import write_atomic
from seatrial.launch import slurm
from seatrial.launch.attempt import Attempt, Job
from seatrial.launch.request import Request
from seatrial.launch.submission import Submission, wait_until_gone
from seatrial.staging.caches import without_token


def _submission(attempt: Attempt) -> Submission:
    return Submission(attempt.folder / ".slurm", f"{attempt.spec.run.name}-{attempt.spec.token}")


def start(attempt: Attempt, request: Request, held_lock: int) -> Job:
    command = [sys.executable, "-m", "seatrial.launch.supervisor", str(attempt.folder)]
    if attempt.spec.on_slurm:
        job = Job(id=_submission(attempt).submit(command, request, (held_lock,)))
    else:
        # In a session of its own, the run outlives a lost shell, as a Slurm job does.
        with attempt.scheduler_log.open("ab") as log:
            process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=without_token(psutil.Process().environ()),
                start_new_session=True,
            )
        job = _local_job(process)
    job.save(attempt.job_file)
    return job


def _local_job(process: psutil.Process) -> Job:
    return Job(
        id=f"local-{process.pid}", host=socket.gethostname(), pid=process.pid, born=process.create_time()
    )


def find(attempt: Attempt) -> Job | None:
    """The job of an attempt that an earlier command made, even if that was killed before it noted the id."""
    if job := Job.find(attempt.job_file):
        return job
    if attempt.spec.on_slurm:
        # In this order: a job that has left the queue has written its record, if it ever will.
        job_id = _submission(attempt).find() or attempt.record().job_id
        return Job(id=job_id) if job_id else None
    for process in psutil.process_iter(["cmdline"]):
        if (process.info["cmdline"] or [])[-2:] == ["seatrial.launch.supervisor", str(attempt.folder)]:
            return _local_job(process)
    return None


def supervisor_of(job: Job) -> psutil.Process | None:
    """A local run's supervisor, while it lives."""
    with suppress(psutil.Error):
        process = psutil.Process(job.pid)
        same = job.host == socket.gethostname() and abs(process.create_time() - (job.born or 0)) < 2
        if job.pid and same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def cancel(attempt: Attempt, job: Job) -> None:
    attempt.interrupt_file.touch()
    if attempt.spec.on_slurm:
        slurm.cancel(job.id)
    elif process := supervisor_of(job):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGTERM)


def wait(attempt: Attempt, job: Job, poll_seconds: float, interrupted: Callable[[], bool]) -> None:
    """Until the job has ended; it is cancelled once `interrupted` says so."""
    cancelled = False

    def ending() -> bool:
        nonlocal cancelled
        # A job that has its result is about to end by itself, and cancelling it would lose that.
        ended = attempt.record().ended_at is not None
        if interrupted() and not (cancelled or ended):
            cancel(attempt, job)
            cancelled = True
        return cancelled or ended

    if attempt.spec.on_slurm:
        wait_until_gone(job.id, poll_seconds, ending)
    while not attempt.spec.on_slurm and supervisor_of(job):
        time.sleep(0.05 if ending() else 0.2)


def keep_output(attempt: Attempt) -> None:
    """Keep what the Slurm job printed, and drop the rest of its one-rule workflow."""
    submission = _submission(attempt)
    if output := submission.output():
        write_atomic(attempt.scheduler_log, output)
    shutil.rmtree(submission.folder, ignore_errors=True)


def is_alive(attempt: Attempt, job: Job) -> bool:
    if attempt.spec.on_slurm:
        return any(queued.id == job.id for queued in slurm.queue())
    return supervisor_of(job) is not None
