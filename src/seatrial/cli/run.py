"""`seatrial run`: the pipeline behind a quiet display, with the verdict as the exit code."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from seatrial.cli.options import ConfigValues
from seatrial.config.load import Sources, load
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.runs.report import Report
from seatrial.shipped import SHIPPED
from seatrial.validation.states import Validation
from seatrial.workflow.assignments import as_options, parse_assignments
from seatrial.workflow.closing import OUTCOMES, CommandOutcome
from seatrial.workflow.engine import run_snakemake
from seatrial.workflow.refusing import refusing_bad_input

_BEFORE_TRAINING = ("provision", "stage", "preflight")
TARGETS = (*_BEFORE_TRAINING, "train", "report", "gate", "publish")
_PASSED, _FAILED, _NO_VERDICT, _INTERRUPTED = 0, 1, 2, 130


def run(
    target: Annotated[str, typer.Argument(metavar="[TARGET]", help=f"{', '.join(TARGETS)}.")] = "report",
    configfile: Annotated[
        list[Path] | None, typer.Option("--configfile", help="A file to read over config/config.yaml.")
    ] = None,
    config: ConfigValues = None,
    profile: Annotated[
        str | None,
        typer.Option(help="A back end, such as slurm, or a profile's folder. By default, the config's."),
    ] = None,
    cores: Annotated[int | None, typer.Option(min=1, help="How many of this machine's cores to use.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show Snakemake's full log.")] = False,
) -> None:
    """Validate the release. Exit 0 for PASS, 1 for FAIL or a closed gate, and 2 for bad input."""
    target = target.lower()
    if target not in TARGETS:
        raise InputError(f"There is no target named {target!r}. Choose from: {', '.join(TARGETS)}.")
    # Unlike the commands that look at a validation, this one never takes the last command's config.
    files = configfile or []
    # Even values that cannot be parsed are enough to find the results folder.
    unparsed = {key: value for key, _, value in (text.partition("=") for text in config or [])}
    with refusing_bad_input(Sources(files=files, values=unparsed), archive=True):
        sources = Sources(files=files, values=parse_assignments(config or []))
        backend = load(sources)[0].intended_backend
    options = []
    if not profile and backend != "local":
        profile = backend
    if profile:
        options.append(f"--profile={_profile_folder(profile)}")
    if cores or not profile:
        options.append(f"--cores={cores or 'all'}")
    if verbose:
        options.append("--logger-seatrial-verbose")
    raise typer.Exit(run_pipeline(target, sources, options))


def run_pipeline(target: str, sources: Sources, snakemake_options: list[str]) -> int:
    """Make a target, and return the exit code that its verdict gives."""
    OUTCOMES.clear()
    arguments = [target, f"--snakefile={SHIPPED / 'workflow/Snakefile'}", "--logger=seatrial"]
    succeeded = run_snakemake([*arguments, *snakemake_options, *as_options(sources)])
    return _exit_code(target, succeeded, OUTCOMES[-1]) if OUTCOMES else _NO_VERDICT


def shipped_profile(backend: str) -> Path:
    return SHIPPED / "workflow/profiles" / backend


def _profile_folder(name: str) -> Path:
    """Return the folder of that name, such as the one that `seatrial init` made, or else the shipped one."""
    if any(Path(name).expanduser().glob("config*.yaml")):
        return Path(name).expanduser()
    if name.lower() not in get_args(BackendName):
        raise InputError(
            f"--profile {name}: name a profile's folder, or choose from {', '.join(get_args(BackendName))}."
        )
    return shipped_profile(name.lower())


def _exit_code(target: str, succeeded: bool, outcome: CommandOutcome) -> int:
    if outcome.interrupted:
        return _INTERRUPTED
    if not succeeded:
        return _FAILED if outcome.gate_closed else _NO_VERDICT
    if target in _BEFORE_TRAINING:
        return _PASSED
    if target == "train":
        states = Validation(Inputs(outcome.plan)).planned
        passed = sum(state.passed for state in states)
        print(f"{passed} of {len(states)} runs passed. `seatrial run` writes the report.")
        return _PASSED if passed == len(states) else _FAILED
    report = Report.load(outcome.plan.settings.results_dir / "report.json")
    return _PASSED if report.verdict == "PASS" else _FAILED
