"""Which runs get the same-batch step, which makes gradients comparable where the batch differs by shape."""

from seatrial.plan.matrix import Plan, Run
from seatrial.plan.shapes import Shape, experiment_context, shape_for
from seatrial.plan.templates import render_number, render_words
from seatrial.plan.wanted_start import WantedStart


def same_batch_step(plan: Plan, run: Run) -> WantedStart:
    context = experiment_context(plan.recipe, plan.settings, run.experiment, run.shape)
    return WantedStart(
        name="gradients/same-batch",
        title="the same-batch step",
        overrides=render_words(plan.recipe.training.same_batch, context),
        updates=1,
        same_batch=True,
    )


def same_batch_starts(plan: Plan, run: Run) -> list[WantedStart]:
    is_on = plan.settings.checks.gradients.action != "off"
    return [same_batch_step(plan, run)] if is_on and gets_same_batch(plan, run) else []


def gets_same_batch(plan: Plan, run: Run) -> bool:
    """Tell whether a run makes the step: the two smallest shapes if their batches differ, or all if asked."""
    totals = plan.settings.gpus
    if len(totals) < 2:
        return False
    if plan.settings.checks.gradients.same_batch:
        return True
    return run.shape.gpus in totals[:2] and batch_may_differ(plan, run.experiment, totals[1])


def batch_may_differ(plan: Plan, experiment: str, gpus: int) -> bool:
    """Tell whether an update at this many GPUs may have other samples than one at the smallest shape.

    The recipe's `samples_per_step` says so. Without it, or with `training.same_batch`, it goes by the number
    of data-parallel ranks.
    """
    recipe, settings = plan.recipe, plan.settings
    smallest, larger = (shape_for(recipe, settings, experiment, total) for total in (settings.gpus[0], gpus))
    template = recipe.experiments[experiment].samples_per_step
    if template is None or recipe.training.same_batch:
        return smallest.dp != larger.dp

    def samples(shape: Shape) -> float:
        return render_number(template, experiment_context(recipe, settings, experiment, shape))

    return samples(smallest) != samples(larger)
