"""`seatrial bisect`: the first commit that fails as a later one does."""

import json as jsonlib
import sys
from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.plan.matrix import load_plan
from seatrial.refs.commits import diffstat
from seatrial.releases.bisect.bisection import Answer, Bisection
from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.releases.bisect.tester import CommitTester
from seatrial.releases.commits import training_commits
from seatrial.report.text import printable
from seatrial.text import counted
from seatrial.workflow.invocation import remember

_MOST_LISTED = 20


def bisect(
    good: Annotated[str, typer.Option(help="A ref that passes.")],
    bad: Annotated[str, typer.Option(help="A later ref that fails, or has regressed.")],
    experiment: Annotated[str | None, typer.Option(help="Only this experiment.")] = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="Only this shape.")] = None,
    ways: Annotated[int, typer.Option(min=1, max=64, help="How many commits to try at once.")] = 1,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Find the commit that broke a release. Exit 0 with an answer, and 1 if none is proved."""
    sources = with_intended_backend(sources_from(configfile, config, profile))
    narrowed = {key: value for key, value in (("experiments", experiment), ("gpus", gpus)) if value}
    plan = load_plan(sources.model_copy(update={"values": sources.values | narrowed}))
    between = CommitRange.between(plan, good, bad)
    with training_commits(plan, "bisect", each_job=False) as trainer:
        remember(sources)
        answer = Bisection(plan, between, CommitTester(plan, trainer), ways).run()
    print(printable("\n".join(["", *_conclusion(answer, between)])), file=sys.stderr if json else sys.stdout)
    if json:
        fields = ("first_bad", "candidates", "cause", "skipped", "trainings")
        shown = {name: getattr(answer, name) for name in fields} | {"flaky": list(answer.flaky)}
        shown["divergence"] = answer.divergence.model_dump() if answer.divergence else None
        print(jsonlib.dumps(shown, indent=1))
    raise typer.Exit(0 if answer.first_bad else 1)


def _conclusion(answer: Answer, between: CommitRange) -> list[str]:
    ending = [
        *answer.evidence,
        *(f"Flaky: {commit[:12]} {tally}." for commit, tally in answer.flaky.items()),
        f"{counted(answer.trainings, 'training')}, {len(answer.skipped)} skipped.",
    ]
    if answer.first_bad:
        commit = between.commits[answer.first_bad]
        changed = diffstat(between.folder, commit.parents[0], commit.id) if commit.parents else []
        return [
            f"{commit.id} is the first bad commit ({answer.cause}).",
            f"Author: {commit.author}, {commit.date}",
            f"    {commit.subject}",
            *(f"    {line}" for line in changed),
            *ending,
        ]
    why = answer.stopped or "Commits that had to be skipped hide the first bad one."
    listed = [f"    {between.commits[commit].title}" for commit in answer.candidates[:_MOST_LISTED]]
    if len(answer.candidates) > _MOST_LISTED:
        listed.append("    ...")
    return [why, f"It is among these {len(answer.candidates):,}:", *listed, *ending]
