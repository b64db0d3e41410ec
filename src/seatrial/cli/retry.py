"""`seatrial retry`: a new attempt for runs that failed. The old attempts are kept."""

import json
import os
import sys
from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.report.files import archive
from seatrial.runs.attempt import RetryRequest
from seatrial.runs.freeze import resume_point
from seatrial.runs.spec import Resume
from seatrial.shipped import SHIPPED
from seatrial.validation.states import Validation


def retry(
    experiment: Annotated[str | None, typer.Option(help="Only this experiment.")] = None,
    gpus: Annotated[int | None, typer.Option(help="Only this shape.")] = None,
    extend: Annotated[bool, typer.Option("--extend", help="Continue from the last checkpoint.")] = False,
    later: Annotated[bool, typer.Option("--later", help="Leave the training to the next `report`.")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Train failed runs again. A run that passed is retried only if both --experiment and --gpus name it."""
    sources = with_intended_backend(sources_from(configfile, config, profile))
    validation = Validation(Inputs(load_plan(sources)))
    named = [
        state
        for state in validation.planned
        if (experiment or "").lower() in ("", state.run.experiment.lower())
        and gpus in (None, state.run.shape.gpus)
    ]
    if not named:
        names = ", ".join(run.name for run in validation.plan.runs)
        raise InputError(f"No run matches. The config has {names}.")
    chosen = [found for found in named if found.judgement and (not found.passed or (experiment and gpus))]
    if not chosen:
        raise InputError(
            "None of these runs has failed, so there is nothing to retry. See `seatrial status`."
        )
    for state in chosen:
        latest = state.attempts[-1]
        resume = resume_point(latest, validation.plan.settings.checkpoint_dir) if extend else None
        RetryRequest(extend=extend).save(latest.retry_file)
        why = ", since no checkpoint is left" if extend and not resume else ""
        kept = f"{state.run.name}: attempt {latest.number} is kept"
        print(f"{kept}; the next trains from {starting_point(resume)}{why}.", flush=True)
    archive(validation.plan.settings.results_dir)
    if not later:
        os.execv(sys.executable, _snakemake(sources))


def starting_point(resume: Resume | None) -> str:
    if resume is None:
        return "the start"
    return f"step {resume.step}" if resume.step else f"its checkpoint {resume.path.name}"


def _snakemake(sources: Sources) -> list[str]:
    words = [sys.executable, "-m", "snakemake", "report", f"--snakefile={SHIPPED / 'workflow/Snakefile'}"]
    words += [f"--profile={SHIPPED}/workflow/profiles/{sources.profile}"]
    if sources.files:
        words += ["--configfile", *map(str, sources.files)]
    values = {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in sources.values.items()}
    return words + (["--config", *(f"{key}={value}" for key, value in values.items())] if values else [])
