"""One run's row of the report, from its attempts."""

from pathlib import Path
from typing import Any

from seatrial.judge.attempt import judge_attempt, last_rules
from seatrial.judge.standing import Standing
from seatrial.launch.attempt import Attempt, RunRecord, attempts_in, run_folder
from seatrial.plan.command import Derived, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.templates import render_number
from seatrial.report.model import EarlierAttempt, RunResult

_FROM_JUDGEMENT = {
    *("verdict", "cause", "summary", "iters", "new_iters", "ranks_seen", "rank", "node", "blame", "remedy"),
    *("loss_min", "loss_max", "first_loss", "step_seconds", "samples_per_step", "flops_per_step"),
    *("evidence", "err_tail", "step_tail", "waived", "notes"),
}


def run_result(plan: Plan, standing: Standing, withheld: str | None) -> RunResult:
    """`withheld` says why a run that is due was not started."""
    run, results = standing.run, plan.settings.results_dir
    facts: dict[str, Any] = {"verdict": "NOT_RUN", "summary": withheld or standing.reason}
    latest = standing.attempts[-1] if standing.attempts else None
    if latest:
        facts |= _from_record(latest, latest.record(), results)
    if latest and standing.judgement:
        facts |= standing.judgement.model_dump(include=_FROM_JUDGEMENT) | _recipe_figures(plan, run)
        facts["sacct"] = standing.judgement.sacct and standing.judgement.sacct.line
        facts["notes"] += _notes(latest)
        stop_step = latest.spec.stop_step
        if facts["cause"] == "too_few_iterations" and stop_step and stop_step <= facts["iters"]:
            facts["summary"] = (
                f"It was stopped at {facts['iters']} iterations, short of the raised floor of {run.floor}."
            )
            facts["remedy"] = (
                f"Extend it: `seatrial retry --experiment {run.experiment} --gpus {run.shape.gpus} --extend`"
            )
            facts["blame"] = "setup"
    seconds = sum(attempt.record().elapsed_seconds for attempt in standing.attempts)
    others = [other for other in attempts_in(run_folder(results, run.name)) if other != latest]
    return RunResult(
        experiment=run.experiment,
        title=plan.recipe.experiments[run.experiment].title,
        device="GPU" if plan.device == "gpu" else "CPU",
        floor=run.floor,
        gpu_hours=seconds * run.shape.gpus / 3600 if plan.device == "gpu" else 0,
        earlier=[_earlier(other, other in standing.attempts, results) for other in others],
        **run.shape.as_dict(),
        **facts,
    )


def _from_record(attempt: Attempt, record: RunRecord, results: Path) -> dict[str, Any]:
    fields = {"job_id", "started_at", "elapsed_seconds", "gpu_model", "sanity", "trainer_exit_code"}
    return record.model_dump(include=fields) | {
        "attempt": attempt.number,
        "folder": str(attempt.folder.relative_to(results)),
        "checkpoint": f"{attempt.spec.output_dir.name}/{record.checkpoints[-1].path}"
        if record.checkpoints
        else None,
    }


def _recipe_figures(plan: Plan, run: Run) -> dict[str, float]:
    templates = plan.recipe.experiments[run.experiment].model_dump(
        include={"flops_per_step", "samples_per_step"}, exclude_none=True
    )
    context = run_context(plan, run, Derived.for_display(plan, run)) if templates else {}
    return {name: figure for name, text in templates.items() if (figure := render_number(text, context))}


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
    judgement = judge_attempt(attempt, last_rules(attempt)) if record.outcome == "trained" else None
    return EarlierAttempt(
        attempt=attempt.number,
        folder=str(attempt.folder.relative_to(results)),
        job_id=record.job_id,
        verdict=judgement.verdict if judgement else "NOT_RUN",
        cause=judgement.cause if judgement else None,
        summary=judgement.summary if judgement else record.reason or "It has not been collected yet.",
        same_inputs=same_inputs,
    )
