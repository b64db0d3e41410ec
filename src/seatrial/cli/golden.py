"""`seatrial golden`: the current report as a small file to commit, for `baseline` to name."""

from pathlib import Path
from typing import Annotated

import typer

from seatrial import owned
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.errors import InputError
from seatrial.runs.golden import golden_text
from seatrial.runs.report_loading import load_report
from seatrial.text import counted

REPORT_HELP = "A report.json to take in place of the current one, such as a CI job's."


def golden(
    out: Annotated[Path, typer.Option(help="The YAML file to write.")],
    report: Annotated[Path | None, typer.Option(help=REPORT_HELP)] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Write the current report's curves and metrics as a golden file."""
    path = report or settings_for_results(configfile, config, profile).results_dir / "report.json"
    current, out = load_report(path.expanduser(), "`seatrial run` writes a report."), out.expanduser()
    # A regression against the old golden file is the very change that the new one accepts.
    unfit = [run for run in current.runs if run.verdict != "PASS" and run.cause != "regression"]
    if unfit:
        raise InputError(
            *(f"{run.name} is {run.verdict}: {run.summary}" for run in unfit),
            "Only runs that passed can be a baseline, so nothing was written. Mend these, or leave them out.",
        )
    if out.is_dir() or out.suffix.lower() == ".json":
        raise InputError(f"--out {out}: name a YAML file, such as golden.yaml.")
    owned.write(out, golden_text(current), requested=True)
    print(f"{out} has {counted(len(current.runs), 'run')} of {current.recipe} at {current.sha_tested}.")
