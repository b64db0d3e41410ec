"""`seatrial explain`: why any job failed, from whatever logs there are."""

import sys
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from seatrial.cli.reading_logs import as_text, check_files, loss_range, print_any
from seatrial.diagnosis.explanation import Explanation, explain_logs
from seatrial.errors import InputError
from seatrial.logs.blocks import STANDARD_INPUT

FILES_HELP = "One job's logs: merged, .out and .err, or one for each rank. - is standard input."
_ONLY_IN_TEXT = {"summary", "culprit_because", "notes"}


def explain(
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE...", help=FILES_HELP)] = None,
    job: Annotated[
        str | None, typer.Option(metavar="ID", help="Ask Slurm how this job ended, and where its logs are.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the explanation as JSON.")] = False,
) -> None:
    """Say why a job failed. Exit 1 is a failure; exit 0 is none found, which is not a PASS."""
    paths, ending = list(dict.fromkeys(files or [])), None
    if job is not None:
        from seatrial.diagnosis.accounting import look_up_job  # the back ends are half of the start-up time

        paths, ending = look_up_job(job.strip(), paths)
    elif not paths:
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("Give a log file, pipe a log in, or name a Slurm job with --job ID.")
        paths = [STANDARD_INPUT]
    check_files([("", path) for path in paths if path != STANDARD_INPUT])
    found = explain_logs(paths, ending)
    print_any(
        dumps(found.model_dump(mode="json", exclude=_ONLY_IN_TEXT), indent=1) if json else _as_text(found)
    )
    raise typer.Exit(1 if found.cause else 0)


def _as_text(found: Explanation) -> str:
    facts = {
        "Format": found.format,
        "Iterations": found.format and str(found.iters),
        "Loss": loss_range(found.loss_min, found.loss_max),
        "Culprit": found.culprit is not None and f"rank {found.culprit}: {found.culprit_because}",
        "Blame": found.blame or (found.cause and "the logs do not show whose fault it is"),
        "Remedy": found.remedy,
    }
    return as_text([*filter(None, [found.cause]), found.summary], facts, found.notes, found.evidence)
