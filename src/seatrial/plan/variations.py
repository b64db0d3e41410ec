"""Plans that differ from the config's in their commit or their runs."""

from seatrial.plan.matrix import Plan, Run
from seatrial.plan.shapes import shape_for

CANARY = "canary"
"""The variant of a run of the reference trainer, at a shape where the release has failed."""
REPEAT = "repeat"
"""The variant of a run that is trained again as it was, to see how well it repeats."""


def at_commit(plan: Plan, commit: str) -> Plan:
    """Return the same validation of another commit, with nothing to compare it with."""
    changes = {"release_ref": commit, "baseline": None, "lock": None, "canary": False, "rehearse": False}
    return plan.model_copy(update={"settings": plan.settings.model_copy(update=changes)})


def with_overrides(plan: Plan, run: Run, overrides: list[str]) -> tuple[Plan, Run]:
    """Return a plan and its run with overrides after the user's own. They may change the ranks' layout."""
    if not overrides:
        return plan, run
    table, name = plan.settings.overrides, run.experiment
    settings = plan.settings.model_copy(
        update={"overrides": table | {name: [*table.get(name, []), *overrides]}}
    )
    shape = shape_for(plan.recipe, settings, name, run.shape.gpus)
    return plan.model_copy(update={"settings": settings}), run.model_copy(update={"shape": shape})


def only(plan: Plan, *runs: Run, variant: str | None = None) -> Plan:
    """Return the plan with these runs alone, none of which waits for another."""
    alone = [run.model_copy(update={"needs": (), "variant": variant}) for run in runs]
    return plan.model_copy(update={"runs": alone})
