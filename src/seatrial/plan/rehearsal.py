"""Which runs are rehearsed, as which ranks, and in what job."""

from seatrial.plan.matrix import REHEARSAL, Plan, Run
from seatrial.plan.shapes import Shape

UPDATES = 5
"""A rehearsed rank is ended after so many. By then the optimizer has its state, and DDP its final buckets."""

ONE_RANK = Shape(gpus=1, nodes=1, gpus_per_node=1, fsdp=1, cp=1)


def rehearsed_ranks(shape: Shape) -> list[int]:
    """Return the first rank of each pipeline stage, and the last rank. Stages are the outermost dimension."""
    return sorted({*range(0, shape.gpus, shape.gpus // shape.pp), shape.gpus - 1})


def why_not_rehearsed(plan: Plan) -> str | None:
    if plan.recipe.launch.kind == "driver":
        return "A trainer that is launched as a driver, as with Ray, cannot be rehearsed."
    return None


def waits_for_rehearsal(plan: Plan, run: Run) -> bool:
    """Tell whether a run may start only once it has been rehearsed, and has not failed there.

    The smallest shape trains meanwhile, unless it is the only one and takes several nodes.
    """
    if not plan.settings.rehearse or why_not_rehearsed(plan):
        return False
    totals = plan.settings.gpus
    return run.shape.gpus > totals[0] or (len(totals) == 1 and run.shape.nodes > 1)


def rehearsal_job(plan: Plan) -> Run:
    """Return the run that stands for the one job in which all shapes are rehearsed."""
    return Run(experiment=plan.runs[0].experiment, shape=ONE_RANK, floor=UPDATES, variant=REHEARSAL)
