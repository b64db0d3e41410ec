"""`seatrial judge`: the verdict on any job, from its logs and its sacct rows."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from seatrial.checks.loss import check_logged_loss
from seatrial.cli.reading_logs import as_text, check_files, loss_range, print_any
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.accounting import read_accounting
from seatrial.diagnosis.job import DEFAULT_FLOOR, judge_chain
from seatrial.errors import InputError
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import Judgement

SACCT_HELP = "The output of `sacct -j ID -o JobID,State,ExitCode,Elapsed,NodeList`."
FLOOR_HELP = f"The iteration floor. By default the attempt's own, or else {DEFAULT_FLOOR}."


def judge(
    out: Annotated[Path, typer.Option(help="The job's standard output, plain or compressed.")],
    err: Annotated[Path, typer.Option(help="The job's standard error, plain or compressed.")],
    sacct: Annotated[Path, typer.Option(help=SACCT_HELP)],
    recipe: Annotated[
        str | None, typer.Option(help="A name or a path. By default, the known log format that fits.")
    ] = None,
    min_iters: Annotated[int | None, typer.Option(min=0, help=FLOOR_HELP)] = None,
    waive: Annotated[
        list[str] | None, typer.Option(help="A harmless signature, such as nfs_cleanup.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the judgement as JSON.")] = False,
) -> None:
    """Judge a job by its logs. Exit 0 is PASS; 1 is FAIL, or an attempt that never trained."""
    check_files([("--out ", out), ("--err ", err), ("--sacct ", sacct)])
    ending, own = read_accounting(sacct), (err.parent / "spec.json").exists()
    judgement = _as_in_the_report(out, err, ending, min_iters, waive or []) if own and not recipe else None
    if judgement is None:
        format = _format_of(recipe) if recipe else LogFormat()
        judgement, series = judge_chain(
            [(out, err, ending)], format=format, min_iters=min_iters, waive=waive or [], foreign=not own
        )
        judgement = judgement.after([check_logged_loss(judgement, series.columns())])
    print_any(dumps(judgement.model_dump(mode="json"), indent=1) if json else _as_text(judgement))
    raise typer.Exit(0 if judgement.verdict == "PASS" else 1)


def _format_of(recipe: str) -> LogFormat:
    from seatrial.config.recipes import load_recipe

    return load_recipe(recipe).logs


def _as_in_the_report(
    out: Path, err: Path, ending: Ending, floor: int | None, waive: list[str]
) -> Judgement | None:
    """Judge one of our own attempts by its rules and checks. Return None if its spec.json is not ours."""
    from seatrial.checks.stored import last_checks
    from seatrial.diagnosis.attempt import JudgedAttempt, Rules, jobs_of, last_rules
    from seatrial.runs.attempt import Attempt

    attempt = Attempt(err.parent.absolute())
    try:
        rules, chain = last_rules(attempt), jobs_of(attempt)
    except InputError:
        return None
    if (record := attempt.record()).outcome not in (None, "trained"):
        return Judgement(verdict="NOT_RUN", summary=f"The run did not train: {record.reason}.")
    rules = Rules(
        logs=rules.logs, floor=rules.floor if floor is None else floor, waive=[*rules.waive, *waive]
    )
    own_out, own_err, own_ending = chain[-1]
    # The stored ending says more than its table can, so it stands unless other rows are given.
    if ending.table() == own_ending.table():
        ending = own_ending
    if (out.resolve(), err.resolve(), ending) == (own_out.resolve(), own_err.resolve(), own_ending):
        judgement = JudgedAttempt(attempt, rules).judgement
    else:
        jobs = [*chain[:-1], (out, err, ending)]
        judgement, _ = judge_chain(jobs, format=rules.logs, min_iters=rules.floor, waive=rules.waive)
    return judgement.after(last_checks(attempt))


def _as_text(judgement: Judgement) -> str:
    facts = {
        "Iterations": f"{judgement.iters} (floor {judgement.min_iters})",
        "Loss": loss_range(judgement.loss_min, judgement.loss_max),
        "Step time": judgement.step_seconds and f"{judgement.step_seconds:.3g} s",
        "Job": judgement.sacct and judgement.sacct.line,
        "Node": judgement.node,
        "Blame": judgement.blame,
        "Remedy": judgement.remedy,
    }
    title = " ".join(filter(None, [judgement.verdict, judgement.cause]))
    return as_text([title, judgement.summary], facts, judgement.notes, judgement.evidence)
