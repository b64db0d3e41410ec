"""Completing an attempt's record once its job has ended, however it ended."""

import logging

from seatrial.backends import backend_for
from seatrial.backends.base import Backend, Request
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.files import refresh, write_atomic
from seatrial.inputs.hub.token import find_tokens, scrub
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt, Job, Outcome, RunRecord
from seatrial.runs.checkpoint_contents import contents_of
from seatrial.runs.ending import Ending, Exit
from seatrial.runs.markers import Problem

log = logging.getLogger(__name__)


def find_job(attempt: Attempt, backend: Backend) -> Job | None:
    """Return the job that an earlier command submitted, even if that was killed before it noted the id."""
    # In this order: a job that has left the queue has written its record, if it ever will.
    job = Job.find(attempt.job_file) or backend.find(Request.for_attempt(attempt))
    return job or (Job(id=job_id) if (job_id := attempt.record().job_id) else None)


def settle(attempt: Attempt, job: Job | None, ending: Ending, settings: Settings, refusal: str = "") -> None:
    """Store the ending and the outcome. `refusal` says why the job was not submitted."""
    refresh(attempt.folder)
    started = not attempt.claim() and attempt.record_file.exists()
    record = attempt.record()
    ending = _best_ending(ending, record, job) if started else ending
    ending.save(attempt.ending_file)
    write_atomic(attempt.sacct, ending.table())
    for path in (attempt.out, attempt.err, attempt.scheduler_log):
        scrub(path, list(find_tokens(settings.cache_dir)))
    row = ending.job
    trained = started and (record.trainer_started or record.refusal)
    if row and row.cause and not trained:
        problem = Problem(cause=row.cause, message=row.detail, node=row.node)
        record = record.model_copy(update={"start_failure": problem})
    outcome, reason = (
        _outcome(attempt, record, row) if trained else _not_started(attempt, record, row, refusal)
    )
    update: dict[str, object] = {
        "job_id": job.id if job else record.job_id,
        "outcome": outcome,
        "reason": reason,
    }
    if row:
        update |= {"slurm_state": row.state, "slurm_exit_code": row.exit_code}
        update["elapsed_seconds"] = row.elapsed_seconds or 0
    record.model_copy(update=update).save(attempt.record_file)
    if outcome == "trained" and row:
        contents_of(attempt)  # stores what the checkpoint check needs, before the files go
        # A run that may yet be continued keeps a checkpoint to continue from.
        keep = settings.keep_checkpoints or int(row.kind != "completed")
        checkpoints.prune(attempt.spec.output_dir, attempt.spec.checkpoints, keep)


def _best_ending(ending: Ending, record: RunRecord, job: Job | None) -> Ending:
    """Correct the scheduler's record by what only the supervisor knows."""
    # A submission that timed out can leave a twin, which exits at once.
    if ending.job is None or (job and record.job_id not in (None, job.id)):
        ending = record.own_ending()
    # What ended the job during a resume trial, and the trial's own steps, are no part of the training.
    if record.trained_at and ending.job:
        row = ending.job if ending.job.kind == "completed" else record.own_ending().job
        return Ending(job=row, steps=[step for step in ending.steps if step.is_clean])
    if record.restarts:
        ending = ending.model_copy(update={"steps": [step for step in ending.steps if step.is_clean]})
    if record.preempted and ending.job:
        row = ending.job.model_copy(update={"kind": "preempted", "state": "PREEMPTED"})
        ending = ending.model_copy(update={"job": row})
    return ending


def _outcome(attempt: Attempt, record: RunRecord, row: Exit | None) -> tuple[Outcome, str]:
    if record.refusal:
        return "refused", record.refusal
    # A run that had failed or finished by itself keeps its result, whatever came after.
    if record.trained_at:
        return "trained", ""
    cut_short = record.stop_reason in ("signal", "interrupted") or not (record.ended_at or record.stop_reason)
    if attempt.interrupt_file.exists() and (cut_short or (row and row.kind == "cancelled")):
        failed = record.stop_reason in ("nonfinite", "crash", "hang", "gate")
        return ("trained", "") if failed else ("interrupted", _cancelled(attempt))
    return ("trained", "") if row else ("interrupted", "its supervisor was killed, or the machine went down")


def _cancelled(attempt: Attempt) -> str:
    return f"cancelled by {attempt.interrupt_file.read_text() or 'Ctrl-C'}"


def _not_started(attempt: Attempt, record: RunRecord, row: Exit | None, refusal: str) -> tuple[Outcome, str]:
    if attempt.interrupt_file.exists():
        return "interrupted", f"{_cancelled(attempt)} before it started"
    if refusal:
        return "never_started", refusal
    if problem := record.start_failure:
        where = f" on {problem.node}" if problem.node else ""
        return (
            "never_started",
            f"the trainer could not be started{where}: {' '.join(problem.message.split())}",
        )
    if row is None:
        return "never_started", "it was never started"
    by = f" by {row.cancelled_by}" if row.cancelled_by else ""
    reason = f"job {row.job_id} ended {row.state}{by} ({row.exit_code}) before the trainer started"
    printed = attempt.scheduler_log.read_text(errors="replace") if attempt.scheduler_log.exists() else ""
    if words := " ".join(" ".join(printed.strip().splitlines()[-3:]).split()):
        return "never_started", f"{reason}: {words[-500:]}"
    unseen = "; if its node cannot write to `results_dir`, `seatrial doctor --on-nodes` shows that"
    return "never_started", reason + unseen * (row.kind == "failed")


def settle_left_behind(attempts: list[Attempt], settings: Settings) -> None:
    """Settle the attempts of earlier plans whose jobs have ended, and name those whose jobs have not."""
    for name in {attempt.spec.backend for attempt in attempts}:
        try:
            _settle_ended(
                [each for each in attempts if each.spec.backend == name], backend_for(name, settings)
            )
        except InputError as error:
            log.warning("warning: the jobs of an earlier plan are not collected yet: %s", error)


def _settle_ended(attempts: list[Attempt], backend: Backend) -> None:
    jobs = {attempt: find_job(attempt, backend) for attempt in attempts}
    alive = backend.poll([job for job in jobs.values() if job])
    gone = {job: Request.for_attempt(attempt) for attempt, job in jobs.items() if job and job.id not in alive}
    endings = backend.collect(gone) if gone else {}
    for attempt, job in jobs.items():
        if job is None or job.id in endings:
            settle(attempt, job, endings[job.id] if job else Ending(), backend.settings)
        elif job.id in alive:
            how = backend.cancel_command(job)
            log.warning(
                "warning: job %s (%s) is from an earlier plan; `%s` ends it", job.id, attempt.folder, how
            )
