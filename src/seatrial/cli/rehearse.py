"""`seatrial rehearse`: each planned run as single ranks of a faked world, on one GPU or on the CPU."""

import json as jsonlib
from typing import Annotated

import typer

from seatrial.backends import backend_for
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.cli.tables import print_table
from seatrial.datasets.workers import available_cores
from seatrial.errors import InputError
from seatrial.findings import gather
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan, Run, load_plan
from seatrial.plan.rehearsal import rehearsal_job, why_not_rehearsed
from seatrial.releases.commits import CommitTrainer, training_commits
from seatrial.report.text import one_line
from seatrial.runs.attempt import RetryRequest
from seatrial.runs.rehearsals import Rehearsal
from seatrial.validation.rehearsing import was_in_vain
from seatrial.validation.retries import plain_reason
from seatrial.validation.states import Validation
from seatrial.workflow.invocation import remember
from seatrial.workflow.staging import Staging
from seatrial.workflow.staging_work import require


def rehearse(
    again: Annotated[bool, typer.Option("--again", help="Do not use the stored rehearsals.")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Try each shape on one GPU, with its other ranks faked. Exit 1 if any would fail. This is no PASS."""
    sources = with_intended_backend(sources_from(configfile, config, profile))
    plan = load_plan(sources).model_copy(update={"only_rehearsed": True})
    if reason := why_not_rehearsed(plan):
        results = [(run, Rehearsal(outcome="unknown", detail=reason)) for run in plan.runs]
    else:
        with training_commits(plan, "rehearse", each_job=True) as trainer:
            remember(sources)
            results = _results(_rehearsed(plan, trainer, again))
    if json:
        runs = [
            {"experiment": run.experiment, "gpus": run.shape.gpus, **each.model_dump()}
            for run, each in results
        ]
        print(jsonlib.dumps({"runs": runs}, indent=1))
    else:
        _show(plan, results)
    raise typer.Exit(1 if any(each.outcome == "fails" for _, each in results) else 0)


def _rehearsed(plan: Plan, trainer: CommitTrainer, again: bool) -> Validation:
    """Stage what is missing, and rehearse what is not stored. The queue need not have room for any shape."""
    plan.refs.pin()
    for attempt in Validation(Inputs(plan)).rehearsals.attempts:
        if attempt.record().outcome and (again or was_in_vain(attempt)):
            RetryRequest().save(attempt.retry_file)
    job = Validation(Inputs(plan)).rehearsal_job
    if job and job.action == "train":
        backend, runs = backend_for(plan.backend, plan.settings), [rehearsal_job(plan)]
        if refusals := backend.refusals(plan, runs):
            raise InputError(*refusals)
        require(gather(lambda: backend.check(plan, runs)))
        Staging(plan, available_cores(), trainer.invocation.interrupted, runs=[]).run_all()
    return trainer.train(plan)[0]


def _results(validation: Validation) -> list[tuple[Run, Rehearsal]]:
    job = validation.rehearsal_job
    missing = Rehearsal(
        outcome="unknown", detail=f"It was not rehearsed: {plain_reason(job) if job else ''}."
    )
    return [(state.run, state.rehearsal or missing) for state in validation.planned]


def _show(plan: Plan, results: list[tuple[Run, Rehearsal]]) -> None:
    rows = [("Run", "Outcome", "Ranks", "Peak GPU memory", "Communicated in a step")]
    for run, each in results:
        memory = "-" if each.peak_gpu_gb is None else f"{each.peak_gpu_gb:.2f} GiB"
        outcome, ranks = f"{each.outcome} {each.cause or ''}", ", ".join(map(str, each.ranks))
        rows.append((run.name, outcome, ranks or "-", memory, each.traffic or "-"))
    print_table(rows)
    for run, each in results:
        if each.outcome != "ok":
            lines = [
                *each.evidence,
                each.remedy,
                each.folder and f"Logs: {plan.settings.results_dir / each.folder}",
            ]
            print(f"\n{run.name}: {one_line(each.detail)}")
            print("".join(f"  {one_line(line)}\n" for line in lines if line), end="")
    print("\nA rehearsal is no PASS: `seatrial run` gives verdicts.")
