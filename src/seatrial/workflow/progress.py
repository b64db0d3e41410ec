"""Each run's progress at this moment, from the back end and the supervisors' records."""

import time
from typing import NamedTuple

from seatrial.backends.polling import poll_attempts
from seatrial.runs.attempt import Attempt, Job, RunRecord
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation


class RunProgress(NamedTuple):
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


def progress_of(validation: Validation) -> list[RunProgress]:
    """Return each planned run's progress, with its job's state as the back end gives it."""
    submitted = [state.attempts[-1] for state in validation.planned if state.action == "wait"]
    job_states = {}
    for attempt, polled in poll_attempts(submitted, validation.plan.settings).items():
        if polled.error:
            raise polled.error
        if polled.state:
            job_states[attempt] = polled.state.text
    return [
        _progress(state, job_states.get(state.attempts[-1]) if state.attempts else None, "to train")
        for state in validation.planned
    ]


def recorded_progress(state: RunState) -> RunProgress:
    """Return a run's progress from its files alone, for the command that is watching its job."""
    job_state = _recorded_state(state.attempts[-1].record()) if state.action == "wait" else None
    return _progress(state, job_state, "waiting")


def _recorded_state(record: RunRecord) -> str:
    if record.ended_at:
        return "collecting"
    if record.stop_reason:
        return "stopping"
    if record.iters:
        return "training"
    return "starting" if record.started_at else "submitted"


def _progress(state: RunState, job_state: str | None, when_due: str) -> RunProgress:
    """Return a run's row. `job_state` describes its job if that is alive; `when_due`, a run with none yet."""
    attempt = state.attempts[-1] if state.action in ("done", "wait") else None
    record = attempt.record() if attempt else RunRecord()
    job = Job.cached(attempt.job_file) if attempt else None
    counts = state.judgement or record
    return RunProgress(
        run=state.run.name,
        action=state.action,
        reason=state.reason,
        state=job_state or _state_without_job(state, when_due),
        under_way=job_state is not None,
        job_id=job.id if job else None,
        iters=counts.iters,
        floor=state.run.floor,
        loss=record.loss,
        step_seconds=counts.step_seconds,
        seconds_left=_seconds_left(attempt, record) if attempt and job_state else None,
    )


def _state_without_job(state: RunState, when_due: str) -> str:
    if judgement := state.judgement:
        return f"{judgement.verdict} {judgement.cause}" if judgement.cause else judgement.verdict
    if state.action == "blocked" and state.rehearsal and state.rehearsal.cause:
        return f"NOT_RUN {state.rehearsal.cause}"
    return {"train": when_due, "wait": "ended, not collected", "blocked": "NOT_RUN", "done": "done"}[
        state.action
    ]


def _seconds_left(attempt: Attempt, record: RunRecord) -> float | None:
    ends = [record.deadline - time.time()] if record.deadline else []
    if attempt.spec.stop_step and record.step_seconds:
        ends.append((attempt.spec.stop_step - record.iters) * record.step_seconds)
    return max(0, min(ends)) if ends else None
