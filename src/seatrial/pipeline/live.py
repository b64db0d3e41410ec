"""Each run's progress at this moment, from Slurm's queue and the supervisors' records."""

import time
from typing import NamedTuple

from seatrial.judge.standing import Standing
from seatrial.launch import jobs, slurm
from seatrial.launch.attempt import Attempt, Job, RunRecord
from seatrial.pipeline.outlook import Outlook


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


def progress_of(outlook: Outlook) -> list[Progress]:
    waiting = [standing.attempts[-1] for standing in outlook.standings if standing.action == "wait"]
    queue = (
        {job.id: job for job in slurm.queue()} if any(attempt.spec.on_slurm for attempt in waiting) else {}
    )
    return [_progress(standing, queue) for standing in outlook.standings]


def _progress(standing: Standing, queue: dict[str, slurm.Queued]) -> Progress:
    attempt = standing.attempts[-1] if standing.action in ("done", "wait") else None
    record, job = (attempt.record(), Job.find(attempt.job_file)) if attempt else (RunRecord(), None)
    state, live = "to train" if standing.action == "train" else "NOT_RUN", None
    if judged := standing.judgement:
        state = " ".join(filter(None, [judged.verdict, judged.cause]))
    elif attempt:
        live = _live_state(attempt, job, queue)
        state = live or "ended, not collected"
    return Progress(
        run=standing.run.name,
        action=standing.action,
        reason=standing.reason,
        state=state,
        under_way=live is not None,
        job_id=job.id if job else None,
        iters=judged.iters if judged else record.iters,
        floor=standing.run.floor,
        loss=record.loss,
        step_seconds=judged.step_seconds if judged else record.step_seconds,
        seconds_left=_seconds_left(attempt, record) if attempt and live else None,
    )


def _live_state(attempt: Attempt, job: Job | None, queue: dict[str, slurm.Queued]) -> str | None:
    if job and not attempt.spec.on_slurm:
        return "RUNNING" if jobs.supervisor_of(job) else None
    if job and (queued := queue.get(job.id)):
        return queued.state + (f" ({queued.reason})" if queued.state == "PENDING" else "")
    return None


def _seconds_left(attempt: Attempt, record: RunRecord) -> float | None:
    ends = [record.deadline - time.time()] if record.deadline else []
    if attempt.spec.stop_step and record.step_seconds:
        ends.append((attempt.spec.stop_step - record.iters) * record.step_seconds)
    return max(0, min(ends)) if ends else None
