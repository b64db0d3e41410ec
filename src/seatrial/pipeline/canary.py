"""The canary: the reference trainer at each shape where the release has failed."""

from seatrial.config.dataset import DatasetSettings, GeneratorSettings
from seatrial.config.load import resolve
from seatrial.config.recipes import load_recipe
from seatrial.config.settings import Settings
from seatrial.judge.standing import Standing, standings
from seatrial.plan.matrix import Plan, make_plan
from seatrial.staging.inputs import Inputs

_SHARED = ("gpus_per_node", "gpu_model", "cache_dir", "checkpoint_dir", "slurm", "time", "supervisor")


def canary_plans(plan: Plan, found: list[Standing]) -> list[Plan]:
    """One for each failed shape, in a results folder of its own for each set of failures that it answers."""
    plans = []
    failed = [standing for standing in found if standing.judgement and not standing.passed]
    for gpus in sorted({standing.run.shape.gpus for standing in failed}) if plan.settings.canary else []:
        # A canary from before the failure says nothing about the cluster at the time.
        last = max(
            (s.attempts[-1].spec for s in failed if s.run.shape.gpus == gpus),
            key=lambda spec: spec.created_at,
        )
        recipe = load_recipe("reference")
        settings = Settings(
            gpus=[gpus],
            device=plan.device,
            experiments=[next(iter(recipe.experiments))],
            results_dir=plan.settings.results_dir / "canary" / f"{gpus}gpu-{last.token}",
            dataset=DatasetSettings(generate=GeneratorSettings(clips=max(16, gpus)), audit=False),
            keep_checkpoints=0,
            site=plan.settings.site.model_copy(update={"environment": None, "container": None}),
            **{key: getattr(plan.settings, key) for key in _SHARED},
        )
        plans.append(make_plan(resolve(settings, recipe), recipe, on_slurm=plan.on_slurm))
    return plans


def canary_is_due(plan: Plan, found: list[Standing]) -> bool:
    return any(standings(Inputs(canary))[0].pending for canary in canary_plans(plan, found))
