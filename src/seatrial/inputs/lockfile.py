"""lock.json: a report's exact inputs, for staging them again elsewhere."""

from typing import Any

from seatrial.inputs.environment.request import EnvironmentRecord
from seatrial.inputs.hub.assets import AssetRecord
from seatrial.inputs.release import Release
from seatrial.plan.matrix import Plan
from seatrial.records import Record

# The settings that decide what is trained and how it is judged; the rest say where.
_SETTINGS = {"options", "gpus", "gpus_per_node", "gpu_model", "experiments", "tier", "fsdp", "cp", "floors"}
_SETTINGS |= {"overrides", "waive", "nsys"}


class Lock(Record):
    recipe: str
    ref: str | None = None
    """The `release_ref` that named the release. With this lock, it keeps naming that commit."""
    release: Release
    environment: EnvironmentRecord | None
    assets: dict[str, AssetRecord]
    dataset: str | None
    container: str | None
    settings: dict[str, Any]


def locked_settings(plan: Plan) -> dict[str, Any]:
    site = plan.settings.site
    return plan.settings.model_dump(mode="json", include=_SETTINGS) | {
        "device": plan.device,
        "site.modules": site.modules,
        "site.variables": site.variables,
    }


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
