"""Completing an attempt's record once its job has ended, however it ended."""

import logging
from collections import defaultdict
from pathlib import Path

from seatrial import owned
from seatrial.backends.base import Backend, Request
from seatrial.backends.polling import poll_attempts
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.files import refresh
from seatrial.job.processes import wait_for_writers
from seatrial.runs import checkpoints
from seatrial.runs.attempt import DISK_WAS_FULL, Attempt, AttemptOutcome, Job, RunRecord
from seatrial.runs.checkpoint_contents import contents_of
from seatrial.runs.ending import Ending, Exit
from seatrial.runs.markers import Problem
from seatrial.runs.output_folder import adopt_output, tidy_up
from seatrial.runs.reads_origin import complete_reads
from seatrial.runs.scalars import scalars_of
from seatrial.runs.scrubbing import known_secrets, scrub_attempt
from seatrial.secrets import hide

log = logging.getLogger(__name__)

_ORPHAN_SECONDS = 20
"""On this machine, the agents of a killed supervisor outlive it for as long as their trainer takes to end."""


def settle(attempt: Attempt, job: Job | None, ending: Ending, settings: Settings, refusal: str = "") -> None:
    """Store the ending and the outcome. `refusal` says why the job was not submitted.

    The outcome is stored after all else that a verdict needs, so a command that is killed here loses nothing.
    """
    refresh(attempt.folder)
    started = not attempt.claim() and attempt.record_file.exists()
    if started:
        if not attempt.record().ended_at:
            wait_for_writers(attempt.folder, _ORPHAN_SECONDS)
        ending = _best_ending(ending, attempt.record(), job)
        tidy_up(attempt.spec, settings.checkpoint_dir)
    ending.save(attempt.ending_file)
    owned.write(attempt.sacct, ending.table())
    complete_reads(attempt)
    secrets = known_secrets(attempt, settings.cache_dir)
    scrub_attempt(attempt, secrets)
    row = Ending.load(attempt.ending_file).job
    record = _completed(attempt, started, row, hide(refusal, secrets))
    is_judged = record.outcome == "trained" and row is not None
    if is_judged:
        contents_of(attempt, checkpoint_dir=settings.checkpoint_dir)  # if the job did not come to that
        scalars_of(attempt, settings.checkpoint_dir).keep_in(attempt.folder)
    record.model_copy(update={"job_id": job.id if job else record.job_id}).save(attempt.record_file)
    if is_judged and row and (folder := adopt_output(attempt.spec, settings.checkpoint_dir)):
        # A run that may yet be continued keeps a checkpoint to continue from.
        keep = settings.keep_checkpoints if row.kind == "completed" else max(settings.keep_checkpoints, 1)
        checkpoints.prune(folder, attempt.spec.checkpoints, keep, spared=_users_copies(attempt, folder))


def _users_copies(attempt: Attempt, folder: Path) -> list[str]:
    """Name the checkpoints that a resumed attempt found in its folder, and that no earlier one had saved."""
    if attempt.spec.resume is None:
        return []
    on_record = {saved.path for earlier in attempt.chain()[:-1] for saved in earlier.record().checkpoints}
    submitted_ns = attempt.spec_file.stat().st_mtime_ns
    found = checkpoints.complete_checkpoints(folder, attempt.spec.checkpoints)
    return [saved.path for saved in found if saved.written_ns < submitted_ns and saved.path not in on_record]


def _completed(attempt: Attempt, started: bool, row: Exit | None, refusal: str) -> RunRecord:
    """Return the attempt's record, with its outcome and the scheduler's view of its job."""
    record = attempt.record()
    if started and (record.trainer_started or record.refusal):
        outcome, reason = _outcome(attempt, record, row)
    else:
        if row and row.cause:
            problem = Problem(cause=row.cause, message=row.detail, node=row.node)
            record = record.model_copy(update={"start_failure": problem})
        outcome, reason = _not_started(attempt, record, row, refusal)
    update: dict[str, object] = {"outcome": outcome, "reason": reason}
    if row:
        update |= {"slurm_state": row.state, "slurm_exit_code": row.exit_code}
        update["elapsed_seconds"] = row.elapsed_seconds or 0
    return record.model_copy(update=update)


def _best_ending(ending: Ending, record: RunRecord, job: Job | None) -> Ending:
    """Correct the scheduler's record by what only the supervisor knows."""
    # A submission that timed out can leave a duplicate job, which exits at once.
    if ending.job is None or (job and record.job_id not in (None, job.id)):
        ending = record.own_ending()
    # What ended the job during a further start, and that start's own steps, are no part of the training.
    if record.trained_at and ending.job:
        row = ending.job if ending.job.kind == "completed" else record.own_ending().job
        return Ending(job=row, steps=[step for step in ending.steps if step.is_clean])
    if record.restarts:
        ending = ending.model_copy(update={"steps": [step for step in ending.steps if step.is_clean]})
    if record.preempted and ending.job:
        row = ending.job.model_copy(update={"kind": "preempted", "state": "PREEMPTED"})
        ending = ending.model_copy(update={"job": row})
    return ending


def _outcome(attempt: Attempt, record: RunRecord, row: Exit | None) -> tuple[AttemptOutcome, str]:
    if record.refusal:
        return "refused", record.refusal
    # A run that had failed or finished by itself keeps its result, whatever came after.
    if record.trained_at:
        return "trained", ""
    cut_short = record.stop_reason in ("signal", "interrupted") or not (record.ended_at or record.stop_reason)
    if attempt.interrupt_file.exists() and (cut_short or (row and row.kind == "cancelled")):
        failed = record.stop_reason in ("nonfinite", "crash", "hang", "gate")
        return ("trained", "") if failed else ("interrupted", _cancelled(attempt))
    if not record.ended_at and attempt.disk_full_file.exists():
        return "interrupted", DISK_WAS_FULL
    return ("trained", "") if row else ("interrupted", "its supervisor was killed, or the machine went down")


def _cancelled(attempt: Attempt) -> str:
    return f"cancelled by {attempt.interrupt_file.read_text() or 'Ctrl-C'}"


def _not_started(
    attempt: Attempt, record: RunRecord, row: Exit | None, refusal: str
) -> tuple[AttemptOutcome, str]:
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
    if attempt.disk_full_file.exists():
        return "never_started", DISK_WAS_FULL
    if row is None:
        return "never_started", "it was never started"
    by = f" by {row.cancelled_by}" if row.cancelled_by else ""
    reason = f"job {row.job_id} ended {row.state}{by} ({row.exit_code}) before the trainer started"
    printed = attempt.scheduler_log.read_text(errors="replace") if attempt.scheduler_log.exists() else ""
    if words := " ".join(" ".join(printed.strip().splitlines()[-3:]).split()):
        return "never_started", f"{reason}: {words[-500:]}"
    if row.kind == "failed":
        reason += "; if its node cannot write to `results_dir`, `seatrial doctor --on-nodes` shows that"
    return "never_started", reason


def settle_left_behind(attempts: list[Attempt], settings: Settings) -> None:
    """Settle the attempts of earlier plans whose jobs have ended, and name those whose jobs have not."""
    ended: dict[Backend, dict[Attempt, Job | None]] = defaultdict(dict)
    errors = set()
    for attempt, polled in poll_attempts(attempts, settings).items():
        if polled.has_ended:
            ended[polled.backend][attempt] = polled.job
        elif polled.error:
            errors.add(str(polled.error))
        elif polled.job:
            how = polled.backend.cancel_command(polled.job)
            message = "warning: job %s (%s) is from an earlier plan; `%s` ends it"
            log.warning(message, polled.job.id, attempt.folder, how)
    for backend, jobs in ended.items():
        try:
            _settle_ended(jobs, backend)
        except InputError as error:
            errors.add(str(error))
    for text in sorted(errors):
        log.warning("warning: the jobs of an earlier plan are not collected yet: %s", text)


def _settle_ended(jobs: dict[Attempt, Job | None], backend: Backend) -> None:
    requests = {job: Request.for_attempt(attempt) for attempt, job in jobs.items() if job}
    endings = backend.collect(requests) if requests else {}
    for attempt, job in jobs.items():
        if job is None or job.id in endings:
            settle(attempt, job, endings[job.id] if job else Ending(), backend.settings)
