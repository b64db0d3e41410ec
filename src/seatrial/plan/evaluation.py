"""Which runs are evaluated, in their own job or in a small one later, and which bounds they must meet."""

from pathlib import Path
from typing import Any

from seatrial.config.metrics import FIGURES, Bounds, with_known_names
from seatrial.files import file_digest, value_digest
from seatrial.plan.command import Derived, command_for, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.shapes import Shape
from seatrial.plan.templates import render_words
from seatrial.plan.variations import CANARY
from seatrial.plan.wanted_start import WantedStart

EVALUATION = "metrics/evaluate"
"""The name of the further start, and its folder."""
_ONE_PROCESS = Shape(gpus=1, nodes=1, gpus_per_node=1, fsdp=1, cp=1)
_SCRIPTS = (".py", ".sh")


def bounds_for(plan: Plan, run: Run) -> dict[str, Bounds]:
    """Return a run's bounds. The config's replace the recipe's, which a dry run is too short to meet."""
    metrics = list(plan.recipe.metrics_of(run.experiment))
    recipes = {} if plan.settings.tier == "dryrun" else plan.recipe.experiments[run.experiment].expect
    bounds = with_known_names(recipes, metrics) | plan.settings.expect
    return {name: each for name, each in bounds.items() if name in (*metrics, *FIGURES)}


def has_evaluation(plan: Plan, experiment: str) -> bool:
    return plan.recipe.evaluate is not None and plan.recipe.evaluate.is_for(experiment)


def evaluation_starts(plan: Plan, run: Run) -> list[WantedStart]:
    """Return the run's evaluation, if it has one. A repeat has it too, to show the metrics' noise."""
    evaluate = plan.recipe.evaluate
    if evaluate is None or not evaluate.is_for(run.experiment) or run.variant == CANARY:
        return []
    at_this_shape = evaluate.shapes == "all" or run.shape.gpus == plan.settings.gpus[0] or run.evaluates
    if plan.settings.checks.metrics.action == "off" or not at_this_shape:
        return []
    context = command_context(plan, run, Derived(stop_step=1 if plan.stops_at_floor else None), "/CHECKPOINT")
    words = render_words(evaluate.command, context)
    key = value_digest([words, evaluate.texts, _digests_of_scripts(words)])
    return [
        WantedStart(
            name=EVALUATION,
            title="the evaluation",
            command=evaluate.command,
            files=evaluate.texts,
            key=key,
            from_checkpoint=True,
        )
    ]


def command_context(plan: Plan, run: Run, derived: Derived, checkpoint: str) -> dict[str, Any]:
    """Return what the templates of a command that runs in place of the trainer can use."""
    arguments = command_for(plan, run, derived).arguments
    return run_context(plan, run, derived) | {"checkpoint": checkpoint, "arguments": arguments}


def _digests_of_scripts(words: list[str]) -> list[str]:
    """Cover the scripts that lie outside the release. Any other file may be the command's own output."""
    paths = [Path(word) for word in words if word.startswith("/") and word.endswith(_SCRIPTS)]
    return [file_digest(path) for path in paths if path.is_file()]


def evaluation_alone(plan: Plan, run: Run, attempt_number: int, key: str) -> Plan:
    """Return the plan of a job on one GPU that only evaluates an attempt's checkpoint.

    `key` stands for the attempt and the evaluation, so that a changed one gets a run of its own.
    """
    recipe = plan.recipe
    # The trainer is not started, so it need not accept this shape, and no rank will report.
    untrained = {
        "launch": recipe.launch.model_copy(update={"compose": []}),
        "logs": recipe.logs.model_copy(update={"rank": None}),
    }
    alone = Run(
        experiment=run.experiment,
        shape=_ONE_PROCESS,
        floor=run.floor,
        variant=f"evaluate-{key[:8]}",
        evaluates=f"{run.name}/{attempt_number:03d}",
    )
    return plan.model_copy(update={"recipe": recipe.model_copy(update=untrained), "runs": [alone]})
