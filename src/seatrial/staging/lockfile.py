"""lock.json: a report's exact inputs, for staging them again elsewhere."""

from typing import Any

from seatrial.plan.matrix import Plan
from seatrial.records import Record
from seatrial.staging.assets import AssetRecord
from seatrial.staging.environment import EnvironmentRecord
from seatrial.staging.inputs import Inputs
from seatrial.staging.release import Release

# The settings that decide what is trained and how it is judged; the rest say where.
_SETTINGS = {"options", "gpus", "gpus_per_node", "gpu_model", "experiments", "tier", "fsdp", "cp", "floors"}
_SETTINGS |= {"overrides", "waive", "nsys"}


class Lock(Record):
    recipe: str
    release: Release
    environment: EnvironmentRecord | None
    assets: dict[str, AssetRecord]
    dataset: str | None
    container: str | None
    settings: dict[str, Any]


def _settings(plan: Plan) -> dict[str, Any]:
    site = plan.settings.site
    return plan.settings.model_dump(mode="json", include=_SETTINGS) | {
        "device": plan.device,
        "site.modules": site.modules,
        "site.variables": site.variables,
    }


def lock_of(inputs: Inputs) -> Lock:
    return Lock(
        recipe=inputs.plan.recipe.name,
        release=inputs.release,
        environment=inputs.environment,
        assets=inputs.assets,
        dataset=inputs.dataset.digest if inputs.dataset else None,
        container=inputs.container,
        settings=_settings(inputs.plan),
    )


def adopt_lock(plan: Plan) -> None:
    """Take the configured lock's commits and packages as the ones on record."""
    if plan.settings.lock is None:
        return
    lock, inputs = Lock.load(plan.settings.lock), Inputs(plan)
    for name, record in lock.assets.items():
        if record.request == inputs.requests.get(name) and record != inputs.assets.get(name):
            record.save(record.request.record_file(inputs.results))
    wanted = lock.environment
    if (
        wanted
        and inputs.trainer.is_ours
        and wanted.key == inputs.trainer.key
        and wanted != inputs.environment
    ):
        wanted.save(inputs.trainer.record_file)


def input_differences(lock: Lock, now: Lock) -> list[str]:
    found = []
    if lock.release.digest != now.release.digest:
        found.append(f"the release: {now.release.changes_from(lock.release)}")
    packages = [side.environment.packages if side.environment else {} for side in (lock, now)]
    assets = [
        {n: f"{a.commit} (files {a.digest[:12]})" for n, a in side.assets.items()} for side in (lock, now)
    ]
    rest = [side.model_dump(include={"recipe", "dataset", "container"}) for side in (lock, now)]
    return found + _changed("package ", *packages) + _changed("asset ", *assets) + _changed("the ", *rest)


def setting_differences(lock: Lock, now: Lock) -> list[str]:
    return _changed("setting ", lock.settings, now.settings)


def _changed(kind: str, locked: dict[str, Any], now: dict[str, Any]) -> list[str]:
    names = [name for name in locked | now if locked.get(name) != now.get(name)]
    return [f"{kind}{name} is {now.get(name)}, and {locked.get(name)} in the lock" for name in names]
