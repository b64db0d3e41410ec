"""The options by which a command is told which config to read."""

from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from seatrial.config.load import LAST_SOURCES, Sources
from seatrial.errors import InputError

ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="As for Snakemake. By default, the config of the last command here."),
]
ConfigValues = Annotated[list[str] | None, typer.Option("--config", help="KEY=VALUE; may be repeated.")]


def sources_from(files: list[Path] | None, values: list[str] | None) -> Sources:
    last = Sources.find(LAST_SOURCES) or Sources()
    if not (files or values):
        return last
    return Sources(files=files or [], values=dict(map(_assignment, values or [])), on_slurm=last.on_slurm)


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--config {text}: write KEY=VALUE.")
    try:
        return key, yaml.load(value, Loader=yaml.BaseLoader) if value.startswith(("[", "{")) else value
    except yaml.YAMLError:
        raise InputError(f"--config {key}: its brackets or quotes do not match.") from None
