"""One run's row of the report, from its attempts."""

from pathlib import Path
from typing import Any

from seatrial.checks.stored import last_checks
from seatrial.diagnosis.attempt import JudgedAttempt, last_rules
from seatrial.diagnosis.table import describe
from seatrial.plan.figures import recipe_figures
from seatrial.runs.attempt import Attempt, RunRecord, attempts_in
from seatrial.runs.ending import Ending
from seatrial.runs.report import CheckOutcome, EarlierAttempt, RunResult
from seatrial.runs.state import RunState
from seatrial.runs.verdict import Judgement

_FROM_JUDGEMENT = {
    *("verdict", "cause", "summary", "iters", "new_iters", "ranks_seen", "rank", "node", "blame", "remedy"),
    *("loss_min", "loss_max", "first_loss", "step_seconds", "samples_per_step", "flops_per_step"),
    *("evidence", "err_tail", "step_tail", "waived", "notes"),
}


def run_result(state: RunState) -> RunResult:
    plan, run, results = state.plan, state.run, state.inputs.results
    facts: dict[str, Any] = {"verdict": "NOT_RUN", "summary": state.reason, "backend": plan.backend}
    latest = state.attempts[-1] if state.attempts else None
    if latest:
        facts |= _from_record(latest, latest.record(), results)
        facts |= (
            _from_judgement(state, latest, state.judgement) if state.judgement else _why_unstarted(latest)
        )
    if state.action == "blocked" and state.rehearsal and state.rehearsal.outcome == "fails":
        facts |= state.rehearsal.model_dump(include={"cause", "rank", "blame", "remedy", "evidence"})
    others = [other for other in attempts_in(state.folder) if other != latest]
    return RunResult(
        experiment=run.experiment,
        title=plan.recipe.experiments[run.experiment].title,
        device="GPU" if plan.device == "gpu" else "CPU",
        floor=run.floor,
        rehearsal=state.rehearsal,
        gpu_hours=state.gpu_hours if plan.device == "gpu" else 0,
        earlier=[_earlier(other, other in state.attempts, results) for other in others],
        **run.shape.as_dict(),
        **facts,
    )


def _why_unstarted(attempt: Attempt) -> dict[str, Any]:
    """Return the cause and the blame, if something other than the release kept the trainer from starting."""
    if (problem := attempt.record().start_failure) is None:
        return {}
    facts: dict[str, Any] = {
        "cause": problem.cause if problem.cause == "node_unfit" else None,
        "blame": describe(problem.cause).blame,
        "node": problem.node,
        "evidence": problem.message.splitlines(),
    }
    if (ending := Ending.find(attempt.ending_file)) and ending.job and ending.job.cause:
        known = describe(ending.job.cause)
        facts |= {"cause": ending.job.cause, "blame": known.blame, "remedy": known.remedy}
    return facts


def _from_judgement(state: RunState, attempt: Attempt, judgement: Judgement) -> dict[str, Any]:
    run = state.run
    facts = judgement.model_dump(include=_FROM_JUDGEMENT)
    facts |= recipe_figures(state.plan, run)
    facts["sacct"] = judgement.sacct and judgement.sacct.line
    facts["notes"] += _notes(attempt)
    for check in state.checks:
        facts |= check.report_fields
    facts["checks"] = [check.model_dump(include=set(CheckOutcome.model_fields)) for check in state.checks]
    stop_step, iters = attempt.spec.stop_step, judgement.iters
    if judgement.cause == "too_few_iterations" and stop_step and stop_step <= iters < run.floor:
        facts["summary"] = f"It was stopped at {iters} iterations, short of the raised floor of {run.floor}."
        facts["remedy"] = f"Extend it: `{run.retry_command} --extend`"
        facts["blame"] = "setup"
    return facts


def _from_record(attempt: Attempt, record: RunRecord, results: Path) -> dict[str, Any]:
    fields = {"job_id", "started_at", "elapsed_seconds", "gpu_model", "sanity", "trainer_exit_code"}
    return record.model_dump(include=fields) | {
        "attempt": attempt.number,
        "backend": attempt.spec.backend,
        "folder": str(attempt.folder.relative_to(results)),
        "checkpoint": f"{attempt.spec.output_dir.name}/{record.checkpoints[-1].path}"
        if record.checkpoints
        else None,
    }


def _notes(attempt: Attempt) -> list[str]:
    record = attempt.record()
    notes = list(record.notes)
    if attempt.spec.automatic:
        start = (
            "from its checkpoint" if attempt.spec.resume else "from the start, with no checkpoint to resume"
        )
        notes.append(f"Retried automatically after a node failure or preemption, {start}.")
    if (sanity := record.sanity) and (sanity.state != "healthy" or sanity.straggler):
        notes.append(" ".join(filter(None, [f"Sanity gate: {sanity.summary}.", sanity.remedy])))
    return notes


def _earlier(attempt: Attempt, same_inputs: bool, results: Path) -> EarlierAttempt:
    record = attempt.record()
    judged = JudgedAttempt(attempt, last_rules(attempt))
    judgement = judged.judgement.after(last_checks(attempt)) if record.outcome == "trained" else None
    return EarlierAttempt(
        attempt=attempt.number,
        folder=str(attempt.folder.relative_to(results)),
        job_id=record.job_id,
        verdict=judgement.verdict if judgement else "NOT_RUN",
        cause=judgement.cause if judgement else None,
        summary=judgement.summary if judgement else record.reason or "It has not been collected yet.",
        same_inputs=same_inputs,
    )
