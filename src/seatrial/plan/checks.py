"""What the checks need of a run: a resume trial, and an early save."""

from seatrial.plan.matrix import Plan, Run
from seatrial.plan.shapes import Shape, shape_for

STEPS_AFTER_RESUME = 3


def resumes(plan: Plan) -> bool | None:
    """Tell whether the trainer goes on from a checkpoint, or None if the recipe does not say."""
    said = plan.recipe.training.resumes
    if said is None and plan.recipe.launch.resume:
        return True
    return said


def why_no_resume(plan: Plan, run: Run) -> str | None:
    """Say why a run gets no resume trial, or None if it gets one."""
    if plan.settings.checks.resume.action == "off":
        return "It is turned off in the config."
    return why_resume_does_not_apply(plan, run)


def why_resume_does_not_apply(plan: Plan, run: Run) -> str | None:
    """Say why a run would get no resume trial even with the check turned on."""
    if run.only_serves_a_check:
        return "This run only serves another check."
    if resumes(plan) is False:
        return "The recipe says that the trainer does not resume."
    smallest = min(plan.settings.gpus)
    if plan.settings.checks.resume.shapes == "all" or run.shape.gpus == smallest or resharded(plan, run):
        return None
    return (
        f"It is tried at the smallest shape, in {run.experiment}-{smallest}gpu. "
        "`checks.resume.shapes: all` tries each."
    )


def resharded(plan: Plan, run: Run) -> Shape | None:
    """Return the shape of `checks.resume.reshard`, spread over this run's nodes, if it fits on them."""
    gpus, shape = plan.settings.checks.resume.reshard, run.shape
    if not gpus or gpus >= shape.gpus or gpus % shape.nodes:
        return None
    smaller = shape_for(plan.recipe, plan.settings, run.experiment, gpus)
    return smaller.model_copy(update={"nodes": shape.nodes, "gpus_per_node": gpus // shape.nodes})


def early_save(stop_step: int | None, resumed_from: int) -> int | None:
    """Return a step shortly before the stop at which to save, so that the run goes on past a checkpoint."""
    early = (stop_step or 0) - STEPS_AFTER_RESUME
    return early if early > max(STEPS_AFTER_RESUME, resumed_from) else None
