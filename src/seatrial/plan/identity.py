"""What makes two attempts the same run: content alone, never a time, a path, an account or a floor."""

from seatrial.files import value_digest
from seatrial.plan.command import Derived, command_for
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.preparing import preparing_command
from seatrial.records import Frozen

_OF_ALL_SHAPES = ("release", "environment", "assets", "dataset", "container", "device", "tier", "preparation")


class InputDigests(Frozen):
    release: str
    environment: str
    assets: dict[str, str]
    dataset: str | None
    container: str | None


class Identity(Frozen):
    """Digests by part, so that a change can be named. Adding a part that is always set would retrain all."""

    parts: dict[str, str]

    def shared_by_all_shapes(self) -> list[str | None]:
        return [self.parts.get(name) for name in _OF_ALL_SHAPES]

    def changes_from(self, earlier: "Identity") -> list[str]:
        return [
            name for name in self.parts | earlier.parts if self.parts.get(name) != earlier.parts.get(name)
        ]


def assets_for(plan: Plan, experiment: str) -> list[str]:
    return [
        name
        for name, asset in plan.recipe.assets.items()
        if not asset.experiments or experiment.lower() in map(str.lower, asset.experiments)
    ]


def identity_of(plan: Plan, run: Run, inputs: InputDigests) -> Identity:
    settings = plan.settings
    command = command_for(plan, run, Derived(stop_step=1 if plan.stops_at_floor else None))
    preparing = preparing_command(plan, run, Derived())
    parts = {
        "release": inputs.release,
        "environment": inputs.environment,
        "assets": {name: inputs.assets[name] for name in assets_for(plan, run.experiment)},
        "dataset": inputs.dataset,
        "shape": run.shape.model_dump(exclude={"ep"} if run.shape.ep == 1 else None),
        "device": [plan.device, settings.gpu_model and settings.gpu_model.lower()],
        "tier": settings.tier,
        "overrides": command.overrides,
        "launch": [
            plan.recipe.launch.kind,
            plan.recipe.workdir,
            command.launcher + command.program,
            [command.head, command.worker, command.files, command.base_config],
        ],
        "variables": command.variables,
        "preparation": preparing and preparing.model_dump(exclude={"arguments", "compose", "ready"}),
        "modules": settings.site.modules,
        "container": inputs.container,
        "profiler": settings.nsys,
        "shared GPU": settings.share_gpu,
    }
    return Identity(parts={name: value_digest(value)[:20] for name, value in parts.items() if value})
