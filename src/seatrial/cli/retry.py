"""`seatrial retry`: a new attempt for runs that failed. The old attempts are kept."""

import json
import os
import sys
from typing import Annotated

import typer

from seatrial.cli.options import ConfigFiles, ConfigValues, sources_from
from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.launch.attempt import RetryRequest
from seatrial.launch.freeze import resume_point
from seatrial.pipeline.outlook import Outlook
from seatrial.plan.matrix import load_plan
from seatrial.report.files import archive
from seatrial.shipped import SHIPPED


def retry(
    experiment: Annotated[str | None, typer.Option(help="Only this experiment.")] = None,
    gpus: Annotated[int | None, typer.Option(help="Only this shape.")] = None,
    extend: Annotated[bool, typer.Option("--extend", help="Continue from the last checkpoint.")] = False,
    later: Annotated[bool, typer.Option("--later", help="Leave the training to the next `report`.")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
) -> None:
    """Train failed runs again. A run that passed is retried only if both --experiment and --gpus name it."""
    sources = sources_from(configfile, config)
    outlook = Outlook(load_plan(sources))
    named = [
        standing
        for standing in outlook.standings
        if (experiment or "").lower() in ("", standing.run.experiment.lower())
        and gpus in (None, standing.run.shape.gpus)
    ]
    if not named:
        names = ", ".join(run.name for run in outlook.plan.runs)
        raise InputError(f"No run matches. The config has {names}.")
    chosen = [found for found in named if found.judgement and (not found.passed or (experiment and gpus))]
    if not chosen:
        raise InputError(
            "None of these runs has failed, so there is nothing to retry. See `seatrial status`."
        )
    for standing in chosen:
        latest = standing.attempts[-1]
        resume = resume_point(latest, outlook.plan.settings.checkpoint_dir) if extend else None
        start = f"from step {resume.step or 'saved last'}" if resume else "from the start"
        RetryRequest(extend=extend).save(latest.retry_file)
        why = ", since no checkpoint is left" if extend and not resume else ""
        print(
            f"{standing.run.name}: attempt {latest.number} is kept; the next trains {start}{why}.", flush=True
        )
    archive(outlook.plan.settings.results_dir)
    if not later:
        os.execv(
            sys.executable,
            _snakemake(sources, on_slurm=sources.on_slurm or bool(outlook.plan.settings.slurm)),
        )


def _snakemake(sources: Sources, on_slurm: bool) -> list[str]:
    words = [sys.executable, "-m", "snakemake", "report", f"--snakefile={SHIPPED / 'workflow/Snakefile'}"]
    words += [f"--profile={SHIPPED / 'workflow/profiles/slurm'}"] if on_slurm else ["--cores=all"]
    if sources.files:
        words += ["--configfile", *map(str, sources.files)]
    values = {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in sources.values.items()}
    return words + (["--config", *(f"{key}={value}" for key, value in values.items())] if values else [])
