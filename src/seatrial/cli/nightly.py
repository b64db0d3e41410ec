"""`seatrial nightly`: a branch's newest commit, validated once, and bisected if it newly fails."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, own_sources
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.locks import try_lock
from seatrial.plan.matrix import Plan, load_plan
from seatrial.releases.commits import training_commits
from seatrial.releases.nightly.night import Nightly
from seatrial.releases.nightly.records import Branch, Night
from seatrial.report.files import COMMITS
from seatrial.report.text import one_line
from seatrial.runs.results_folder import reserve_results
from seatrial.secrets import take_webhook
from seatrial.workflow.webhook import LINK_VARIABLE, chat_message, post

BUDGET_HELP = (
    "The most GPU-hours for repeating and bisecting new failures. By default, those of 12 trainings."
)
_MOST_POSTED_LINES = 12


def nightly(
    branch: Annotated[str, typer.Argument(help="The branch to follow.")],
    budget: Annotated[float | None, typer.Option(min=0, help=BUDGET_HELP)] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Validate a branch's newest commit, and find what broke it. Exit 0 for PASS, and 1 for anything else."""
    webhook = take_webhook()
    plan = load_plan(own_sources(configfile, config, profile))
    with _record_file(plan, branch) as path:
        before = Branch.find(path) or Branch()
        with training_commits(plan, "nightly", each_job=True, shared=True) as trainer:
            record = Nightly(plan, trainer, branch, before, budget).run()
            if record is not before:
                record.save(path)
        _post_what_is_new(record, path, branch, webhook)
    assert record.latest
    night = record.latest
    if json:
        print(night.model_dump_json(indent=1))
    elif record is before:
        print(f"Nothing has changed. {_headline(night, branch)}")
    else:
        print("", _headline(night, branch), *map(one_line, night.lines), sep="\n")
        if night.page:
            print(f"Report: {night.page}")
    raise typer.Exit(0 if night.outcome == "PASS" else 1)


@contextmanager
def _record_file(plan: Plan, branch: str) -> Iterator[Path]:
    """Yield the file of a branch's record, which no other nightly command can have meanwhile."""
    results = plan.settings.results_dir
    reserve_results(results)
    path = (
        results
        / COMMITS
        / f"nightly-{value_digest([plan.recipe.name, plan.settings.tier, branch])[:12]}.json"
    )
    path.parent.mkdir(exist_ok=True)
    lock = try_lock(path.with_suffix(".lock"))
    if lock is None:
        raise InputError(f"The last nightly command for {branch} is still running, so this one does nothing.")
    try:
        yield path
    finally:
        lock.release()


def _headline(night: Night, branch: str) -> str:
    return f"Seatrial nightly: {branch} at {night.commit[:12]} is {night.outcome}."


def _post_what_is_new(record: Branch, path: Path, branch: str, webhook: str) -> None:
    """Post each night once, oldest first. With no webhook, nothing is kept back for a later one."""
    while record.unposted:
        night, *later = record.unposted
        if webhook and (problem := post(webhook, _message(night, branch))):
            print(
                f"warning: the result was not posted: {problem}. The next night tries again.", file=sys.stderr
            )
            return
        record = record.model_copy(update={"unposted": later})
        record.save(path)


def _message(night: Night, branch: str) -> dict[str, object]:
    new = [failure for failure in night.failures if failure.since == night.commit]
    lines = [_headline(night, branch), *night.lines[:_MOST_POSTED_LINES]]
    return chat_message(lines, os.environ.get(LINK_VARIABLE)) | {
        "branch": branch,
        "sha": night.commit,
        "outcome": night.outcome,
        "new_failures": [each.model_dump(include={"run", "cause", "flaky", "culprit"}) for each in new],
        "metrics": night.metrics,
    }
