"""Whether a job, after its wait in the queue, still has what was submitted."""

from pathlib import Path

from seatrial.errors import InputError
from seatrial.files import stamp_of
from seatrial.inputs.dataset import state
from seatrial.inputs.environment.packages import installed
from seatrial.inputs.environment.request import environment_damage
from seatrial.inputs.hub.assets import asset_damage
from seatrial.inputs.release import git, read_release
from seatrial.runs.markers import Problem
from seatrial.runs.spec import Manifests


def release_change(manifests: Manifests) -> str | None:
    try:
        release = read_release(manifests.release_dir)
    except (InputError, OSError) as error:
        return str(error)
    return release.changes_from(manifests.release) if release.digest != manifests.release.digest else None


def ignored_paths(release_dir: Path) -> set[str]:
    listed = git(release_dir, "ls-files", "-zoi", "--exclude-standard", "--directory") or ""
    return set(listed.split("\0")) - {""}


def refusal(manifests: Manifests) -> Problem | None:
    if change := release_change(manifests):
        return Problem(cause="release_changed", message=f"the release changed after submission: {change}")
    try:
        damage = _input_damage(manifests)
    except (InputError, OSError) as error:
        damage = [str(error)]
    if damage:
        message = f"the staged inputs changed after submission: {'; '.join(damage[:3])}"
        return Problem(cause="inputs_changed", message=message)
    return None


def _input_damage(manifests: Manifests) -> list[str]:
    damage = [
        problem for record in manifests.assets.values() for problem in asset_damage(record, manifests.cache)
    ]
    if manifests.environment_dir and manifests.environment_is_ours:
        damage += environment_damage(manifests.environment_dir, manifests.packages)
    elif manifests.environment_dir and installed(manifests.environment_dir) != manifests.packages:
        damage.append(f"{manifests.environment_dir} holds other packages")
    if manifests.dataset_request and manifests.dataset:
        damage += state.damage(manifests.dataset_request, manifests.dataset)
    if manifests.container_image and stamp_of(manifests.container_image) != manifests.container_stamp:
        damage.append(f"{manifests.container_image} was replaced")
    return damage
