"""The plan: one run for each experiment at each shape."""

import os
from pathlib import Path
from typing import Literal

from seatrial.config.load import Sources, load
from seatrial.config.recipe import Recipe, TierRules
from seatrial.config.settings import ALL, Settings
from seatrial.errors import InputError
from seatrial.plan.overrides import override_problems
from seatrial.plan.shapes import Shape, shape_for, user_overrides
from seatrial.plan.templates import with_dataset_source
from seatrial.records import Frozen

Device = Literal["gpu", "cpu"]

_TIER_MINUTES = {"dryrun": 30, "fastrun": 60, "fullrun": 5 * 24 * 60, "fullrun_noeval": 5 * 24 * 60}
_DRYRUN_STEPS = 3


class Run(Frozen):
    experiment: str
    shape: Shape
    floor: int

    @property
    def name(self) -> str:
        return f"{self.experiment}-{self.shape.gpus}gpu"


class Plan(Frozen):
    settings: Settings
    recipe: Recipe
    device: Device
    on_slurm: bool
    runs: list[Run]
    """Smallest shape first."""

    @property
    def tier(self) -> TierRules:
        return self.recipe.tiers.get(self.settings.tier) or TierRules()

    @property
    def minutes(self) -> int:
        """The time limit of each run."""
        slurm = self.settings.slurm
        return (
            (slurm and slurm.time)
            or self.settings.time
            or self.tier.time
            or _TIER_MINUTES[self.settings.tier]
        )

    @property
    def stops_at_floor(self) -> bool:
        return self.settings.tier in ("dryrun", "fastrun")

    @property
    def release_dir(self) -> Path:
        folder = self.settings.release_dir or self.recipe.embedded
        if folder is None:
            raise InputError(f"Recipe {self.recipe.name} needs a checkout. Set `release_dir` in the config.")
        if not (Path(folder) / self.recipe.workdir).is_dir():
            raise InputError(
                f"{Path(folder) / self.recipe.workdir} is not a folder. "
                f"Set `release_dir` to the top of a {self.recipe.name} checkout."
            )
        return Path(folder)

    @property
    def workdir(self) -> Path:
        return self.release_dir / self.recipe.workdir

    def run(self, name: str) -> Run:
        return next(run for run in self.runs if run.name == name)

    def stop_step(self, run: Run, resumed_from: int = 0) -> int | None:
        """A resumed run must make a new step, even if its checkpoint is at the floor."""
        return max(run.floor, resumed_from + 1) if self.stops_at_floor else None

    def rung_below(self, run: Run) -> Run | None:
        """The run that must pass before this one starts."""
        smallest = next(other for other in self.runs if other.experiment == run.experiment)
        return smallest if self.settings.ladder and smallest != run else None

    def most_gpu_hours(self, run: Run) -> float:
        """What one attempt costs if it lasts until its time limit."""
        return run.shape.gpus * self.minutes / 60


def local_gpus() -> list[str]:
    """This machine's GPUs, as CUDA_VISIBLE_DEVICES names them."""
    present = [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return present
    return [name for word in visible.split(",") if (name := word.strip()) not in ("", "-1")]


def load_plan(sources: Sources) -> Plan:
    return make_plan(*load(sources), on_slurm=sources.on_slurm)


def make_plan(settings: Settings, recipe: Recipe, *, on_slurm: bool) -> Plan:
    problems, runs = [], []
    for gpus in settings.gpus:
        for experiment in settings.experiments:
            problems += override_problems(recipe.launch, user_overrides(settings, experiment))
            try:
                shape = shape_for(recipe, settings, experiment, gpus)
                runs.append(
                    Run(experiment=experiment, shape=shape, floor=_floor(settings, recipe, experiment))
                )
            except InputError as error:
                problems += error.problems
    if settings.max_gpus_at_once and settings.gpus[-1] > settings.max_gpus_at_once:
        problems.append(
            f"{settings.gpus[-1]} GPUs is more than `max_gpus_at_once` ({settings.max_gpus_at_once}). "
            "Raise it, or drop that shape."
        )
    if problems:
        raise InputError(*dict.fromkeys(problems))
    device, recipe = _device(settings, recipe, on_slurm), with_dataset_source(recipe, settings.options)
    return Plan(settings=settings, recipe=recipe, device=device, on_slurm=on_slurm, runs=runs)


def _floor(settings: Settings, recipe: Recipe, experiment: str) -> int:
    floor = settings.floors.get(experiment, settings.floors.get(ALL, recipe.experiments[experiment].floor))
    if settings.tier == "dryrun":
        return min(floor, recipe.tiers.get("dryrun", TierRules()).steps or _DRYRUN_STEPS)
    return floor


def _device(settings: Settings, recipe: Recipe, on_slurm: bool) -> Device:
    if settings.device != "auto":
        return settings.device
    laptop = recipe.cpu and not (on_slurm or settings.slurm or settings.gpu_model or local_gpus())
    return "cpu" if laptop else "gpu"


def where_to_train(plan: Plan, to_train: list[Run]) -> list[str]:
    """Why these runs cannot be trained by this command."""
    if plan.on_slurm or not to_train:
        return []
    if plan.settings.slurm:
        return [
            "The config has `slurm` settings, but this command would train here, on the login node. "
            "Run `snakemake --profile slurm report`, or remove `slurm` from the config."
        ]
    return [
        f"{shape.gpus} GPUs are {shape.nodes} nodes of {shape.gpus_per_node}, and that needs Slurm. "
        f"Run `snakemake --profile slurm report`, or set `gpus_per_node: {shape.gpus}` for one machine."
        for shape in {run.shape.gpus: run.shape for run in to_train if run.shape.nodes > 1}.values()
    ]
