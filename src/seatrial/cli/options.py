"""The options by which a command is told which config to read."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from seatrial.config.load import LAST_SOURCES, Sources, load
from seatrial.config.settings import BackendName, Settings
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan
from seatrial.workflow.assignments import parse_assignments

ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="As for Snakemake. By default, the config of the last command here."),
]
ConfigValues = Annotated[list[str] | None, typer.Option("--config", help="KEY=VALUE; may be repeated.")]
Profile = Annotated[
    str | None, typer.Option("--profile", help="A back end, such as slurm. By default, the last command's.")
]


def sources_from(files: list[Path] | None, values: list[str] | None, profile: str | None = None) -> Sources:
    """Return the config that the options name, or else that of the last command in this folder."""
    if files or values:
        sources = Sources(files=files or [], values=parse_assignments(values or []))
        last = Sources.cached(LAST_SOURCES) or Sources()
    else:
        sources = last = Sources.find(LAST_SOURCES) or Sources()
    if name := _backend(profile):
        return sources.model_copy(update={"profile": name})
    # A back end that the config names comes before the last command's.
    return sources.model_copy(update={"profile": None if "backend" in sources.read() else last.profile})


def _backend(profile: str | None) -> BackendName | None:
    if not profile:
        return None
    names: tuple[BackendName, ...] = get_args(BackendName)
    for name in names:
        if name == Path(profile).name.lower():
            return name
    raise InputError(f"--profile {profile}: choose from {', '.join(names)}.")


def with_intended_backend(sources: Sources) -> Sources:
    """Return the sources with the profile that the config is written for, if they name none."""
    return sources.model_copy(update={"profile": sources.profile or load(sources)[0].intended_backend})


def own_sources(files: list[Path] | None, values: list[str] | None, profile: str | None) -> Sources:
    """Return the config that the options name. An unattended command must not take the last command's."""
    sources = Sources(files=files or [], values=parse_assignments(values or []), profile=_backend(profile))
    return with_intended_backend(sources)


def settings_for_results(files: list[Path] | None, values: list[str] | None, profile: str | None) -> Settings:
    """Return the settings, for a command that only looks at results and jobs.

    A config that has since been broken must not keep jobs from being cancelled, so the last plan stands in.
    """
    try:
        return load(sources_from(files, values, profile))[0]
    except InputError:
        results = (Sources.cached(LAST_SOURCES) or Sources()).results_dir().absolute()
        if files or values or profile:
            raise
        plan = Plan.cached(results / "plan.json")
        if plan is None:
            raise
        return plan.settings.model_copy(update={"results_dir": results})
