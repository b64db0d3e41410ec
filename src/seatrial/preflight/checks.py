"""Which checks run when: some before anything is downloaded, the rest once the inputs are staged."""

from collections.abc import Iterator

from seatrial.backends import backend_for
from seatrial.diagnosis.table import check_waivers
from seatrial.findings import Finding, Inspection, gather
from seatrial.inputs.bytecode import drop_doubtful_bytecode
from seatrial.inputs.hub.assets import AssetRecord
from seatrial.inputs.hub.view import make_view
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.lockfile import input_differences, setting_differences
from seatrial.plan.identity import assets_for
from seatrial.plan.matrix import Run
from seatrial.preflight import disk, release, site, trainer, working_copy


def before_staging(inputs: Inputs, assets: dict[str, AssetRecord], to_train: list[Run]) -> list[Finding]:
    plan = inputs.plan
    checks: list[Inspection] = [
        lambda: disk.writable(plan),
        lambda: disk.outside_the_release(plan),
        lambda: disk.free_space(inputs, assets, to_train),
        lambda: disk.socket_path(plan),
        lambda: site.mounts(plan),
        lambda: release.checkout(plan),
        lambda: working_copy.in_place_of_the_ref(plan),
        lambda: working_copy.data_that_the_ref_lacks(plan),
        lambda: release.tools(plan),
        lambda: release.mentions(plan),
        lambda: trainer.overrides(plan),
        lambda: _config(inputs),
    ]
    if to_train:
        checks.append(lambda: backend_for(plan.backend, plan.settings).check(plan, to_train))
    return gather(*checks)


def after_staging(inputs: Inputs, to_train: list[Run]) -> list[Finding]:
    """Check what needs the staged inputs, as far as they are staged."""
    checks: list[Inspection] = [
        lambda: trainer.clips(inputs, to_train),
        lambda: release.python_headers(inputs),
    ]
    if to_train:
        checks += [lambda: site.driver(inputs), lambda: release.installed_copies(inputs)]
    if not inputs.lacks:
        checks += [lambda: _composition(inputs, to_train), lambda: against_the_lock(inputs)]
    return gather(*checks)


def _composition(inputs: Inputs, to_train: list[Run]) -> Iterator[Finding]:
    """Let the trainer check its config, with the cache made ready as it is for a job."""
    for run in to_train:
        records = [inputs.assets[name] for name in assets_for(inputs.plan, run.experiment)]
        make_view(inputs.cache, [(record.request, record.commit) for record in records])
    if to_train:
        drop_doubtful_bytecode(inputs.cache, inputs.plan.release_dir)
    yield from trainer.composition(inputs, to_train)


def against_the_lock(inputs: Inputs) -> Iterator[Finding]:
    if lock := inputs.lock:
        path, now = inputs.plan.settings.lock, inputs.as_lock()
        for difference in input_differences(lock, now):
            yield Finding(f"Not as in {path}: {difference}. Restore it, or remove `lock` to go on as it is.")
        for difference in setting_differences(lock, now):
            yield Finding(f"Not as in {path}: {difference}.", blocks=False)


def _config(inputs: Inputs) -> Iterator[Finding]:
    plan = inputs.plan
    check_waivers(plan.settings.waive, plan.recipe.logs)
    if inputs.has_dataset and (path := inputs.origin.path) and not path.exists():
        yield Finding(f"`dataset`: {path} does not exist. Name a folder of clips, or hf://datasets/ORG/NAME.")
