"""`seatrial status`: where each run stands, what the next `report` would do, and what it may cost."""

import json as jsonlib
import sys
import time
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.runs.results_folder import results_holder
from seatrial.validation.states import Validation
from seatrial.workflow.assignments import as_options
from seatrial.workflow.pending import describe, most_gpu_hours, own_faults
from seatrial.workflow.progress import RunProgress, progress_of


def status(
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the runs until none is under way.")] = False,
    interval: Annotated[float, typer.Option(min=0.2, help="Seconds between two updates.")] = 5,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Show each run's state, what will run and why, and the most GPU-hours that it may cost."""
    sources = sources_from(configfile, config, profile)
    validation = Validation(Inputs(load_plan(sources)))
    if watch and not json:
        validation = _follow(validation, interval)
    options = as_options(sources) if configfile or config else []
    if profile:
        options += ["--profile", profile]
    *due, cost = describe(validation, staging=bool(validation.to_train))
    will = [*due, *own_faults(validation, options)]
    for text in validation.plan.refs.moved():
        print(f"warning: {text}", file=sys.stderr)
    if json:
        runs = [row._asdict() for row in progress_of(validation)]
        fields = {"runs": runs, "will": will, "most_gpu_hours": most_gpu_hours(validation)}
        print(jsonlib.dumps(fields, indent=1))
        return
    if not watch:
        _console().print(_table(progress_of(validation)))
    for attempt in validation.left_behind():
        print(f"{attempt.folder} is from an earlier plan and not collected; its job may be in the queue.")
    print(*will, cost, sep="\n")


def _follow(validation: Validation, interval: float) -> Validation:
    console = _console()
    with Live(console=console, auto_refresh=False) as live:
        while True:
            rows = progress_of(validation)
            if console.is_terminal:
                live.update(_table(rows), refresh=True)
            else:
                console.print(_table(rows))
            inputs = validation.inputs
            being_run = validation.pending and results_holder(inputs.results)
            if not (being_run or any(row.under_way for row in rows)):
                return validation
            time.sleep(interval)
            # Inputs that are known already are not read again.
            validation = Validation(inputs if inputs.digests else Inputs(inputs.plan))


def _console() -> Console:
    """In a pipe, no row is wrapped."""
    return Console() if sys.stdout.isatty() else Console(width=sys.maxsize)


def _table(rows: list[RunProgress]) -> Table:
    table = Table("Run", "State", "Job", "Iteration", "Loss", "Step time", "Time left", box=None)
    for row in rows:
        cells = [
            row.run,
            row.state,
            row.job_id or "-",
            f"{row.iters}/{row.floor}",
            "-" if row.loss is None else f"{row.loss:.4f}",
            f"{row.step_seconds:.3g} s" if row.step_seconds else "-",
            "-" if row.seconds_left is None else "{}:{:02d}".format(*divmod(round(row.seconds_left), 60)),
        ]
        table.add_row(*map(Text, cells))
    return table
