"""A recipe's `prepare_once`: a step before all shapes of an experiment, as for a seed checkpoint."""

from dataclasses import replace

from seatrial.plan.command import Command, Derived, command_for, run_context
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.overrides import key_of, respelled
from seatrial.plan.shapes import Shape, user_overrides
from seatrial.plan.templates import render_words

_ONE_GPU = Shape(gpus=1, nodes=1, gpus_per_node=1, fsdp=1, cp=1)


def preparation(plan: Plan, run: Run, derived: Derived) -> tuple[Plan, Run, Derived] | None:
    """Return the step as a run on one GPU, the same at every shape, or None if the experiment has none.

    `launch.overrides` and the user's still hold, so that the step builds the model that will be trained.
    """
    step, launch = plan.recipe.prepare_once, plan.recipe.launch
    if step is None:
        return None
    alone = run.model_copy(update={"shape": _ONE_GPU})
    derived = replace(derived, prepared="", resume_path="", stop_step=1, early_save=None, wandb=False)
    context = run_context(plan, alone, derived)
    command, overrides = render_words(step.command, context), render_words(step.overrides, context)
    if not (command or overrides):
        return None
    theirs = user_overrides(plan.settings, run.experiment)
    shape_keys = set(launch.shape_keys.values())
    theirs = [text for text in respelled(launch, theirs) if key_of(text) not in shape_keys]
    settings = plan.settings.model_copy(update={"overrides": {run.experiment: theirs + overrides}})
    return plan.model_copy(update={"settings": settings}), alone, derived


def preparing_command(plan: Plan, run: Run, derived: Derived) -> Command | None:
    prepared = preparation(plan, run, derived)
    if prepared is None:
        return None
    assert plan.recipe.prepare_once
    command = command_for(*prepared).model_copy(update={"worker": []})
    if words := render_words(plan.recipe.prepare_once.command, run_context(*prepared)):
        return Command(
            launcher=[],
            program=words,
            arguments=[],
            overrides=[],
            variables=command.variables,
            files=command.files,
        )
    return command
