"""`seatrial validate`: one ref's verdict and report, beside other such commands in the same folder."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from seatrial import owned
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, own_sources
from seatrial.errors import InputError
from seatrial.plan.matrix import load_plan
from seatrial.releases.commits import UnfitCommitError, training_commits
from seatrial.releases.validating import copy_report, of_commit, validate_commit
from seatrial.report.block import terminal_summary
from seatrial.report.grade import gate_problems
from seatrial.secrets import take_webhook
from seatrial.workflow.webhook import post_verdict

OUT_HELP = "A new or empty folder for a copy of the report."
GATE_HELP = "Exit 0 only if the `gate` target would."


def validate(
    ref: Annotated[str, typer.Argument(help="A commit, tag, branch, pull/N/head or merge-requests/N/head.")],
    gate: Annotated[bool, typer.Option("--gate", help=GATE_HELP)] = False,
    out: Annotated[Path | None, typer.Option(help=OUT_HELP)] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Validate a ref as it is now. Several can run at once. Exit 0 for PASS, 1 for FAIL, 2 for bad input."""
    webhook = take_webhook()
    plan = load_plan(own_sources(configfile, config, profile))
    if out and not owned.is_free(out):
        raise InputError(
            f"--out {out} is not empty, so an old report could pass for this one. Name a new folder."
        )
    plan = of_commit(plan, plan.refs.repository.resolve(ref))
    # A CI server cancels with SIGTERM, and then nobody would come back for this command's jobs.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has background commands ignore it
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with training_commits(plan, "validate", each_job=True, shared=True) as trainer:
        try:
            _, report, folder = validate_commit(trainer, plan, ref)
        except UnfitCommitError as error:
            raise InputError(f"{ref} cannot be trained.", *error.problems) from None
        if out:
            copy_report(folder, out)
        posted = post_verdict(folder, webhook) if webhook else None
    print(f"\n{terminal_summary(report)}\nReport: {(out or folder) / 'report.html'}")
    problems = gate_problems(report, plan.settings) if gate else []
    for line in filter(None, [problems and "The gate is closed.", *problems, posted]):
        print(line, file=sys.stderr)
    raise typer.Exit(0 if report.verdict == "PASS" and not problems else 1)
