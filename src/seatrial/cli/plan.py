"""`seatrial plan`: the matrix of runs. It needs no cluster, token or release."""

import json as jsonlib
import shlex
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from seatrial.backends import backend_for
from seatrial.backends.base import Request
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, sources_from, with_intended_backend
from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.plan.command import Derived, command_for
from seatrial.plan.matrix import Plan, Run, load_plan
from seatrial.plan.rehearsal import rehearsed_ranks, waits_for_rehearsal, why_not_rehearsed
from seatrial.preflight.trainer import overrides
from seatrial.runs.attempt import run_folder

MANIFESTS_HELP = "Print what each run's job would send to the back end, such as its Kubernetes objects."


def plan(
    recipe: Annotated[str | None, typer.Option(help="A name or a path.")] = None,
    gpus: Annotated[list[str] | None, typer.Option(help="A total, or several: 8,16.")] = None,
    gpus_per_node: Annotated[int | None, typer.Option()] = None,
    experiments: Annotated[list[str] | None, typer.Option("--experiment", "--experiments")] = None,
    tier: Annotated[str | None, typer.Option()] = None,
    fsdp: Annotated[int | None, typer.Option()] = None,
    cp: Annotated[int | None, typer.Option()] = None,
    allow_unsupported: Annotated[bool, typer.Option("--allow-unsupported")] = False,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
    commands: Annotated[bool, typer.Option("--commands", help="Print each run's command.")] = False,
    manifests: Annotated[bool, typer.Option("--manifests", help=MANIFESTS_HELP)] = False,
    json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Show each experiment at each shape. With --recipe, config/config.yaml is left out."""
    flags = {
        "recipe": recipe,
        "gpus": ",".join(gpus) if gpus else None,
        "gpus_per_node": gpus_per_node,
        "experiments": ",".join(experiments) if experiments else None,
        "tier": tier,
        "fsdp": fsdp,
        "cp": cp,
        "allow_unsupported": allow_unsupported or None,
    }
    only_a_recipe = recipe and not (configfile or config or profile)
    base = Sources() if only_a_recipe else sources_from(configfile, config, profile)
    values = base.values | {key: value for key, value in flags.items() if value is not None}
    sources = base.model_copy(update={"values": values, "with_default_file": recipe is None})
    planned = load_plan(with_intended_backend(sources) if manifests else sources)
    if problems := [finding.text for finding in overrides(planned)]:
        raise InputError(*problems)
    rows = [plan_row(planned, run) for run in planned.runs]
    if manifests:
        print(_manifests(planned))
    elif json:
        print(jsonlib.dumps(rows, indent=1))
    elif commands:
        for row in rows:
            print(f"# {row['experiment']} on {row['gpus']} GPUs\n{shlex.join(row['command'])}")
    else:
        _show(planned)


def plan_row(planned: Plan, run: Run) -> dict[str, Any]:
    command = command_for(planned, run, Derived.for_display(planned, run))
    return {
        "experiment": run.experiment,
        **run.shape.as_dict(),
        "floor": run.floor,
        "rehearsed_ranks": rehearsed_ranks(run.shape) if waits_for_rehearsal(planned, run) else [],
        "overrides": command.overrides,
        "command": command.words,
    }


def _manifests(planned: Plan) -> str:
    """Render each run's job. An attempt's number and its random token are not known yet."""
    backend, texts = backend_for(planned.backend, planned.settings), []
    if refusals := backend.refusals(planned, planned.runs):
        raise InputError(*refusals)
    for run in planned.runs:
        folder = run_folder(planned.settings.results_dir, run.name) / "001"
        request = Request.supervising(folder, f"{run.name}-token", backend.resources(planned, run))
        texts.append(f"# {run.title}\n{backend.render(request)}")
    return "\n".join(texts)


def _show(planned: Plan) -> None:
    table = Table(
        "Experiment", "GPUs", "Nodes x GPUs", "FSDP", "CP", "DP", "Floor", "GPU-hours at most", box=None
    )
    for run in planned.runs:
        shape = run.shape
        cells = [
            run.experiment,
            shape.gpus,
            f"{shape.nodes} x {shape.gpus_per_node}",
            shape.fsdp,
            shape.cp,
            shape.dp,
        ]
        table.add_row(*map(str, [*cells, run.floor, f"{planned.most_gpu_hours(run):,.1f}"]))
    print(f"Recipe {planned.recipe.name}, tier {planned.settings.tier}, on the {planned.device.upper()}")
    Console().print(table)
    if planned.settings.rehearse and (reason := why_not_rehearsed(planned)):
        print(reason)
    for run in planned.runs:
        if waits_for_rehearsal(planned, run):
            ranks = ", ".join(map(str, rehearsed_ranks(run.shape)))
            print(f"{run.name} is rehearsed first, as ranks {ranks}, and is not submitted if it fails there.")
