"""Each run's progress at this moment, from the back end and the supervisors' records."""

import time
from collections.abc import Callable
from typing import NamedTuple

from seatrial.backends import backend_for
from seatrial.backends.base import JobState
from seatrial.runs.attempt import Attempt, Job, RunRecord
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation


class Progress(NamedTuple):
    run: str
    action: str
    reason: str
    state: str
    under_way: bool
    job_id: str | None
    iters: int
    floor: int
    loss: float | None
    step_seconds: float | None
    seconds_left: float | None
    """Until the stop step at the present rate, or until the time limit if that comes first."""


def progress_of(validation: Validation) -> list[Progress]:
    waiting = [state.attempts[-1] for state in validation.planned if state.action == "wait"]
    alive: dict[str, JobState] = {}
    for name in {attempt.spec.backend for attempt in waiting}:
        jobs = [Job.find(attempt.job_file) for attempt in waiting if attempt.spec.backend == name]
        alive |= backend_for(name, validation.plan.settings).poll([job for job in jobs if job])

    def job_state(job: Job | None, record: RunRecord) -> str | None:
        return alive[job.id].text if job and job.id in alive else None

    return [_progress(state, job_state, "to train") for state in validation.planned]


def recorded_progress(state: RunState) -> Progress:
    """Return a run's progress from its files alone, for the command that is watching its job."""
    return _progress(state, _recorded_state, "waiting")


def _recorded_state(job: Job | None, record: RunRecord) -> str:
    if record.ended_at:
        return "collecting"
    if record.stop_reason:
        return "stopping"
    return "training" if record.iters else "starting" if record.started_at else "submitted"


def _progress(
    state: RunState, job_state: Callable[[Job | None, RunRecord], str | None], due: str
) -> Progress:
    """Return a run's row. `job_state` describes a job that is alive, and `due` a run that has none yet."""
    attempt = state.attempts[-1] if state.action in ("done", "wait") else None
    record, job = (attempt.record(), Job.find(attempt.job_file)) if attempt else (RunRecord(), None)
    text, live = due if state.action == "train" else "NOT_RUN", None
    if judged := state.judgement:
        text = " ".join(filter(None, [judged.verdict, judged.cause]))
    elif attempt:
        live = job_state(job, record)
        text = live or "ended, not collected"
    return Progress(
        run=state.run.name,
        action=state.action,
        reason=state.reason,
        state=text,
        under_way=live is not None,
        job_id=job.id if job else None,
        iters=judged.iters if judged else record.iters,
        floor=state.run.floor,
        loss=record.loss,
        step_seconds=judged.step_seconds if judged else record.step_seconds,
        seconds_left=_seconds_left(attempt, record) if attempt and live else None,
    )


def _seconds_left(attempt: Attempt, record: RunRecord) -> float | None:
    ends = [record.deadline - time.time()] if record.deadline else []
    if attempt.spec.stop_step and record.step_seconds:
        ends.append((attempt.spec.stop_step - record.iters) * record.step_seconds)
    return max(0, min(ends)) if ends else None
