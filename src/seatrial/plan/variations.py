"""Plans that differ from the config's in their commit or their runs."""

from seatrial.plan.matrix import Plan, Run

CANARY = "canary"
"""The variant of a run of the reference trainer, at a shape where the release has failed."""
REPEAT = "repeat"
"""The variant of a run that is trained again as it was, to see how well it repeats."""


def at_commit(plan: Plan, commit: str) -> Plan:
    """Return the same validation of another commit, with nothing to compare it with."""
    changes = {"release_ref": commit, "baseline": None, "lock": None, "canary": False}
    return plan.model_copy(update={"settings": plan.settings.model_copy(update=changes)})


def only(plan: Plan, *runs: Run, variant: str | None = None) -> Plan:
    """Return the plan with these runs alone, none of which waits for another."""
    alone = [run.model_copy(update={"needs": (), "variant": variant}) for run in runs]
    return plan.model_copy(update={"runs": alone})
