"""The plan: one run for each experiment at each shape."""

from pathlib import Path
from typing import Literal

from seatrial.config.load import Sources, load
from seatrial.config.recipe import Recipe, TierRules
from seatrial.config.settings import ALL, BackendName, Settings
from seatrial.errors import InputError
from seatrial.plan.machine import known_driver, local_gpus
from seatrial.plan.overrides import override_problems
from seatrial.plan.shapes import Shape, shape_for, user_overrides
from seatrial.plan.templates import with_dataset_source
from seatrial.records import Frozen, Record
from seatrial.refs.pins import Refs
from seatrial.text import counted

Device = Literal["gpu", "cpu"]

_TIER_MINUTES = {"dryrun": 30, "fastrun": 60, "fullrun": 5 * 24 * 60, "fullrun_noeval": 5 * 24 * 60}
_DRYRUN_STEPS = 3
REHEARSAL = "rehearsal"
"""The variant, and the name, of the one job in which all shapes are rehearsed."""
CONFIRMATION = "confirm"
"""The prefix of the variants with which a bisect trains a commit again: confirm-1, confirm-2 and so on."""


class Run(Frozen):
    experiment: str
    shape: Shape
    floor: int
    variant: str | None = None
    """Set for a run that a check asks for, such as the canary."""
    evaluates: str | None = None
    """Set for a run that trains nothing, and only evaluates an attempt's checkpoint: E1-8gpu/001."""
    needs: tuple[str, ...] = ()
    """The names of the runs that must pass before this one starts."""

    @property
    def name(self) -> str:
        if self.variant == REHEARSAL:
            return REHEARSAL
        return f"{self.experiment}-{self.shape.gpus}gpu" + (f"-{self.variant}" if self.variant else "")

    @property
    def only_serves_a_check(self) -> bool:
        """Whether the run's own checks do not matter, so that it needs no further start."""
        return self.variant is not None and not self.variant.startswith(CONFIRMATION)

    @property
    def title(self) -> str:
        return f"{self.experiment} on {counted(self.shape.gpus, 'GPU')}"

    @property
    def retry_command(self) -> str:
        return f"seatrial retry --experiment {self.experiment} --gpus {self.shape.gpus}"


class Plan(Record):
    settings: Settings
    recipe: Recipe
    device: Device
    backend: BackendName
    driver: str | None = None
    """The NVIDIA driver's version on the nodes, if GPUs are used and it is known."""
    runs: list[Run]
    """Smallest shape first."""
    only_rehearsed: bool = False
    """Whether every run is rehearsed and none is trained, as by `seatrial rehearse`."""

    @property
    def tier(self) -> TierRules:
        return self.recipe.tiers.get(self.settings.tier) or TierRules()

    @property
    def minutes(self) -> int:
        """The time limit of each run."""
        return self.settings.time_limit or self.tier.time or _TIER_MINUTES[self.settings.tier]

    @property
    def stops_at_floor(self) -> bool:
        return self.settings.tier in ("dryrun", "fastrun")

    @property
    def refs(self) -> Refs:
        return Refs(self.settings, self.recipe)

    @property
    def release_dir(self) -> Path:
        """The files to validate. A ref's are checked out in the cache when they are first asked for."""
        checkout = self.refs.release()
        folder = checkout.staged() if checkout else self.settings.release_dir or self.recipe.embedded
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

    @property
    def baseline_file(self) -> Path | None:
        """The report or golden file that runs are compared with, if the baseline is one."""
        baseline = self.settings.baseline
        if baseline and baseline.in_release:
            return self.release_dir / baseline.in_release
        return baseline.path if baseline else None

    def run(self, name: str) -> Run:
        return next(run for run in self.runs if run.name == name)

    def stop_step(self, run: Run, resumed_from: int = 0) -> int | None:
        """Return the step to stop at. A resumed run must make a new one, even from the floor."""
        return max(run.floor, resumed_from + 1) if self.stops_at_floor else None

    def gpus_held(self, run: Run) -> int:
        """Count the GPUs that a run takes from others, with each CPU rank counted as one."""
        return 1 if self.settings.share_gpu else run.shape.gpus

    def most_gpu_hours(self, run: Run) -> float:
        """Return what one attempt costs if it lasts until its time limit."""
        return self.gpus_held(run) * self.minutes / 60


def load_plan(sources: Sources) -> Plan:
    return make_plan(*load(sources), profile=sources.profile)


def make_plan(settings: Settings, recipe: Recipe, *, profile: BackendName | None = None) -> Plan:
    problems, runs = list[str](), list[Run]()
    for gpus in settings.gpus:
        for experiment in settings.experiments:
            problems += override_problems(recipe.launch, user_overrides(settings, experiment))
            try:
                shape = shape_for(recipe, settings, experiment, gpus)
                floor = _floor(settings, recipe, experiment)
                smallest = next((run for run in runs if run.experiment == experiment), None)
                needs = (smallest.name,) if smallest and settings.ladder else ()
                runs.append(Run(experiment=experiment, shape=shape, floor=floor, needs=needs))
            except InputError as error:
                problems += error.problems
    if settings.max_gpus_at_once and settings.gpus[-1] > settings.max_gpus_at_once:
        problems.append(
            f"{settings.gpus[-1]} GPUs is more than `max_gpus_at_once` ({settings.max_gpus_at_once}). "
            "Raise it, or drop that shape."
        )
    if problems:
        raise InputError(*dict.fromkeys(problems))
    backend = profile or settings.backend or "local"
    device, recipe = _device(settings, recipe, backend), with_dataset_source(recipe, settings.options)
    spawns_its_ranks = recipe.launch.kind == "driver" and not recipe.launch.services.head
    if settings.share_gpu and (device == "cpu" or runs[-1].shape.nodes > 1 or spawns_its_ranks):
        raise InputError(
            "`share_gpu` needs a GPU, shapes of one node, and ranks that a launcher or Ray starts. "
            "Raise `gpus_per_node`, or remove it."
        )
    driver = known_driver(settings, _runs_here(settings, backend)) if device == "gpu" else None
    return Plan(settings=settings, recipe=recipe, device=device, backend=backend, driver=driver, runs=runs)


def _floor(settings: Settings, recipe: Recipe, experiment: str) -> int:
    floor = settings.floors.get(experiment, settings.floors.get(ALL, recipe.experiments[experiment].floor))
    if settings.tier == "dryrun":
        return min(floor, recipe.tiers.get("dryrun", TierRules()).steps or _DRYRUN_STEPS)
    return floor


def _device(settings: Settings, recipe: Recipe, backend: BackendName) -> Device:
    if settings.device != "auto":
        return settings.device
    has_no_gpu = _runs_here(settings, backend) and not (settings.gpu_model or local_gpus())
    return "cpu" if recipe.cpu and has_no_gpu else "gpu"


def _runs_here(settings: Settings, backend: BackendName) -> bool:
    """Tell whether jobs run on this machine, and the config is not written for a cluster either."""
    return backend == settings.intended_backend == "local"
