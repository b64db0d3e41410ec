"""Completing an attempt's record once its job has ended, however it ended."""

import time
from datetime import datetime

from seatrial.config.settings import Settings
from seatrial.files import write_atomic
from seatrial.launch import checkpoints, jobs, slurm
from seatrial.launch.attempt import Attempt, Job, Outcome, RunRecord, now_utc
from seatrial.logs.sacct import SacctRow, parse_sacct
from seatrial.staging.token import find_tokens, scrub

_ACCOUNTING_SECONDS = 90
_STEP_ROW_SECONDS = 10
_NOT_FINAL = ("PENDING", "RUNNING", "COMPLETING", "CONFIGURING", "SUSPENDED")


def settle(attempt: Attempt, job: Job | None, settings: Settings, why_not_submitted: str = "") -> RunRecord:
    started = not attempt.claim() and attempt.record_file.exists()
    record = attempt.record()
    if attempt.spec.on_slurm:
        text = _final_accounting(job.id) if job else ""
        jobs.keep_output(attempt)
    else:
        text = _local_accounting(record) if started else ""
    write_atomic(attempt.sacct, text)
    for log in (attempt.out, attempt.err, attempt.scheduler_log):
        scrub(log, list(find_tokens(settings.cache_dir)))
    row = next(iter(parse_sacct(text)), None)
    outcome, reason = (
        _outcome(attempt, record, row) if started else _not_started(attempt, row, why_not_submitted)
    )
    update = {"job_id": job.id if job else record.job_id, "outcome": outcome, "reason": reason}
    record = record.model_copy(update=update)
    if row:
        record = record.model_copy(
            update={
                "slurm_state": row.state,
                "slurm_exit_code": row.exit_code,
                "elapsed_seconds": row.elapsed_seconds or 0,
            }
        )
    record.save(attempt.record_file)
    if outcome == "trained":
        # A run that may yet be continued keeps a checkpoint to continue from.
        keep = settings.keep_checkpoints or int(record.slurm_state != "COMPLETED")
        checkpoints.prune(attempt.spec.output_dir, attempt.spec.checkpoints, keep)
    return record


def _final_accounting(job_id: str) -> str:
    """slurmdbd lags behind the queue. If it does not answer, the attempt stays open for the next command."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        try:
            text = slurm.accounting(job_id)
            states = [row.state not in _NOT_FINAL for row in parse_sacct(text)]
            if (
                states and states[0] and (all(states) or waited > _STEP_ROW_SECONDS)
            ) or waited > _ACCOUNTING_SECONDS:
                return text
        except slurm.SlurmError as error:
            if waited > _ACCOUNTING_SECONDS:
                raise slurm.SlurmError(f"{error}\nJob {job_id} has ended. Run again to collect it.") from None
        time.sleep(min(0.5 + waited / 4, 5))


def _local_accounting(record: RunRecord) -> str:
    """With no Slurm there is no sacct, so the row is made from the supervisor's own record."""
    start, end = (datetime.fromisoformat(time or now_utc()) for time in (record.started_at, record.ended_at))
    minutes, seconds = divmod(int((end - start).total_seconds()) if record.ended_at else 0, 60)
    ended = record.ended_at and record.stop_reason not in ("signal", "interrupted")
    cells = [record.job_id, "COMPLETED" if ended else "CANCELLED", "0:0" if record.ended_at else "0:9"]
    cells += [f"{minutes // 60:02d}:{minutes % 60:02d}:{seconds:02d}", ",".join(record.nodes)]
    return "JobID|State|ExitCode|Elapsed|NodeList\n" + "|".join(map(str, cells)) + "\n"


def _outcome(attempt: Attempt, record: RunRecord, row: SacctRow | None) -> tuple[Outcome, str]:
    if record.refusal:
        return "refused", record.refusal
    # A run that had failed or finished by itself keeps its result, whatever came after.
    cut_short = record.stop_reason in ("signal", "interrupted") or not (record.ended_at or record.stop_reason)
    if attempt.interrupt_file.exists() and (cut_short or (row and row.state == "CANCELLED")):
        failed = record.stop_reason in ("nonfinite", "crash", "hang", "gate")
        return ("trained", "") if failed and not cut_short else ("interrupted", "cancelled by Ctrl-C")
    if not attempt.spec.on_slurm and not (record.ended_at or record.stop_reason):
        return "interrupted", "its supervisor was killed, or the machine went down"
    return "trained", ""


def _not_started(attempt: Attempt, row: SacctRow | None, why_not_submitted: str) -> tuple[Outcome, str]:
    if attempt.interrupt_file.exists():
        return "interrupted", "cancelled by Ctrl-C before it started"
    if why_not_submitted:
        return "never_started", why_not_submitted
    reason = (
        f"job {row.job_id} ended {row.state} before the trainer started" if row else "it was never started"
    )
    printed = (
        attempt.scheduler_log.read_text(errors="replace").strip() if attempt.scheduler_log.exists() else ""
    )
    return "never_started", reason + (f"; see {attempt.scheduler_log.name} in its folder" if printed else "")
