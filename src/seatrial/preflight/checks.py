"""Which checks run when: some before anything is downloaded, the rest once the inputs are staged."""

from collections.abc import Iterator

from seatrial.judge.table import check_waivers
from seatrial.plan.matrix import Run
from seatrial.preflight import cluster, disk, release, trainer
from seatrial.preflight.finding import Check, Finding, gather
from seatrial.staging.assets import AssetRecord
from seatrial.staging.inputs import Inputs
from seatrial.staging.lockfile import Lock, input_differences, lock_of, setting_differences


def before_staging(inputs: Inputs, assets: dict[str, AssetRecord], to_train: list[Run]) -> list[Finding]:
    plan = inputs.plan
    checks: list[Check] = [
        lambda: disk.writable(plan),
        lambda: disk.outside_the_release(plan),
        lambda: disk.free_space(inputs, assets, to_train),
        lambda: disk.socket_path(plan),
        lambda: release.checkout(plan),
        lambda: release.tools(plan),
        lambda: release.mentions(plan),
        lambda: trainer.overrides(plan),
        lambda: _config(inputs),
    ]
    if plan.on_slurm and to_train:
        checks += [lambda: cluster.requests(plan, to_train), lambda: cluster.shared_folders(plan)]
    return gather(*checks)


def after_staging(inputs: Inputs, to_train: list[Run]) -> list[Finding]:
    """What needs an input that is not staged yet is left out."""
    checks: list[Check] = [lambda: trainer.clips(inputs, to_train), lambda: release.python_headers(inputs)]
    if not inputs.lacks:
        checks += [lambda: trainer.composition(inputs, to_train), lambda: against_the_lock(inputs)]
    return gather(*checks)


def against_the_lock(inputs: Inputs) -> Iterator[Finding]:
    if path := inputs.plan.settings.lock:
        lock, now = Lock.load(path), lock_of(inputs)
        for difference in input_differences(lock, now):
            yield Finding(f"Not as in {path}: {difference}. Restore it, or remove `lock` to go on as it is.")
        for difference in setting_differences(lock, now):
            yield Finding(f"Not as in {path}: {difference}.", blocks=False)


def _config(inputs: Inputs) -> Iterator[Finding]:
    plan = inputs.plan
    check_waivers(plan.settings.waive, plan.recipe.logs)
    if inputs.has_dataset and (path := inputs.origin.path) and not path.exists():
        yield Finding(f"`dataset`: {path} does not exist. Name a folder of clips, or hf://datasets/ORG/NAME.")
