"""Validating one commit with the config's baseline, into a report folder of its own."""

from pathlib import Path
from typing import NamedTuple

from seatrial import owned
from seatrial.checks.baseline import baseline_plan
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.inputs.lockfile import locked_settings
from seatrial.plan.matrix import Plan
from seatrial.releases.command_log import events
from seatrial.releases.commits import CommitTrainer, UnfitCommitError
from seatrial.report.collect import collect
from seatrial.report.files import REPORT_FILES, commit_folder
from seatrial.report.write import write_report
from seatrial.runs.report import Report
from seatrial.runs.report_loading import load_baseline
from seatrial.validation.states import Validation
from seatrial.workflow.pending import cost


class Validated(NamedTuple):
    validation: Validation
    report: Report
    folder: Path
    """Where the report's files are."""


def of_commit(plan: Plan, commit: str) -> Plan:
    """Return the config's whole validation at a commit. Unlike `at_commit`, it keeps the baseline."""
    return plan.model_copy(update={"settings": plan.settings.model_copy(update={"release_ref": commit})})


def validate_commit(trainer: CommitTrainer, plan: Plan, ref: str) -> Validated:
    """Train what a plan `of_commit` lacks, and write its report. `ref` is the name that the user gave."""
    events.info("%s is %s. %s", ref, str(plan.settings.release_ref)[:12], cost(trainer.validation_of(plan)))
    if path := plan.baseline_file:
        load_baseline(path)
    if reference := baseline_plan(plan):
        try:
            trainer.prepare(reference)
        except UnfitCommitError as error:
            raise InputError("`baseline` cannot be trained.", *error.problems) from None
    trainer.prepare(plan)
    (validation,) = trainer.train(plan)
    report = collect(validation).model_copy(update={"ref": ref})
    # Two configs at one commit, such as a pull request's and the nightly one, each keep their report.
    config = value_digest([plan.recipe.name, locked_settings(plan)])
    folder = commit_folder(plan.settings.results_dir, str(report.sha), config)
    return Validated(validation, write_report(report, plan.settings.results_dir, folder), folder)


def copy_report(folder: Path, target: Path) -> None:
    """Copy a report's files into a folder that the user has named."""
    for name in REPORT_FILES:
        owned.write(target / name, (folder / name).read_bytes(), requested=True)
