"""What has become of attempts' jobs, asked of each back end once for all of its jobs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from seatrial.backends import backend_for
from seatrial.backends.base import Backend, JobState, Request
from seatrial.config.settings import BackendName, Settings
from seatrial.errors import InputError
from seatrial.runs.attempt import Attempt, Job, RunRecord


class PolledJob(NamedTuple):
    backend: Backend
    job: Job | None
    """None if the attempt has no known job."""
    state: JobState | None
    """None unless the back end has listed the job as queued or running."""
    error: InputError | None = None
    """Why the back end could not be asked. The job may then be alive."""

    @property
    def has_ended(self) -> bool:
        """Whether the job is known to have ended, or never to have been submitted."""
        return self.state is None and self.error is None


def poll_attempts(attempts: Iterable[Attempt], settings: Settings) -> dict[Attempt, PolledJob]:
    """Return each attempt's job and its state. A back end that cannot be asked does not hide the others."""
    by_backend: dict[BackendName, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_backend[attempt.spec.backend].append(attempt)
    polled: dict[Attempt, PolledJob] = {}
    for name, group in by_backend.items():
        polled |= _poll(group, backend_for(name, settings))
    return polled


def _poll(attempts: list[Attempt], backend: Backend) -> dict[Attempt, PolledJob]:
    jobs = {attempt: Job.cached(attempt.job_file) for attempt in attempts}
    try:
        for attempt, job in jobs.items():
            jobs[attempt] = job or _unrecorded_job(attempt, backend)
        found = [job for job in jobs.values() if job]
        states = backend.poll(found) if found else {}
    except InputError as error:
        return {attempt: PolledJob(backend, job, None, error) for attempt, job in jobs.items()}
    return {
        attempt: PolledJob(backend, job, states.get(job.id) if job else None) for attempt, job in jobs.items()
    }


def _unrecorded_job(attempt: Attempt, backend: Backend) -> Job | None:
    """Find a job whose id is not on record, because its submitter was killed or job.json is damaged."""
    # The queue comes first: a job that has left it has written its own record, if it ever will.
    if job := backend.find(Request.for_attempt(attempt)):
        return job
    record = RunRecord.cached(attempt.record_file)
    return Job(id=record.job_id) if record and record.job_id else None
