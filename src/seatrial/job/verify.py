"""Whether a job still has what was submitted: after its wait in the queue, and after a failed training."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from seatrial.datasets import state
from seatrial.errors import InputError
from seatrial.inputs.bytecode import drop_doubtful_bytecode
from seatrial.inputs.environment.packages import installed
from seatrial.inputs.environment.request import environment_damage
from seatrial.inputs.hub.assets import asset_damage
from seatrial.inputs.hub.view import make_view
from seatrial.inputs.image import image_digest, image_stamp
from seatrial.inputs.release import (
    Release,
    ReleaseFiles,
    file_statuses,
    git,
    ignored_paths,
    read_release,
    stamp_of,
)
from seatrial.refs.checkout import releases_folder
from seatrial.refs.git import ignoring
from seatrial.runs.markers import Problem
from seatrial.runs.spec import Manifests


def release_change(manifests: Manifests) -> tuple[str | None, set[str]]:
    """Say how the release differs from what was submitted, and return the paths in it that git ignores."""
    folder, submitted, before = manifests.release_dir, manifests.release, manifests.release_files
    try:
        with ExitStack() as stack:
            if before and before.ignore_rules is not None:
                with suppress(OSError):  # a node with no room for a temporary file
                    stack.enter_context(ignoring(before.ignore_rules))
            if before and not _git_can_read(folder):
                return _change_by_stamps(folder, submitted, before)
            release, ignored = read_release(folder), ignored_paths(folder)
        if release.digest == submitted.digest:
            return None, ignored
        if before and before.digest == submitted.digest:
            release = _with_untouched_files_as_submitted(release, folder, submitted, before)
        return release.changes_from(submitted) or None, ignored
    except (InputError, OSError) as error:
        return str(error), set()


def _git_can_read(folder: Path) -> bool:
    """The node may lack git, or git-lfs, or trust in the repository's owner."""
    return (
        git(folder, "rev-parse", "HEAD") is not None and git(folder, "status", "--porcelain", ".") is not None
    )


def _change_by_stamps(folder: Path, submitted: Release, before: ReleaseFiles) -> tuple[str | None, set[str]]:
    """Go by sizes and times, and take each new file to be ignored."""
    if before.digest not in (None, submitted.digest):
        return "it was edited while the pipeline ran", set()
    now = {name: stamp_of(status) for name, status in file_statuses(folder, before.ignored).items()}
    changed = [name for name, stamp in before.stamps.items() if now.get(name) != stamp]
    return ", ".join(changed[:5]) or None, now.keys() - before.stamps.keys()


def _with_untouched_files_as_submitted(
    release: Release, folder: Path, submitted: Release, before: ReleaseFiles
) -> Release:
    """Without the user's settings for line endings or filters, git takes untouched files for changed."""
    untouched = {
        name
        for name, status in file_statuses(folder, before.ignored).items()
        if stamp_of(status) == before.stamps.get(name) and status.st_ctime_ns <= before.last_change
    }
    files = {name: digest for name, digest in release.files.items() if name not in untouched}
    files |= {name: digest for name, digest in submitted.files.items() if name in untouched}
    return release.model_copy(update={"files": files})


def refusal(manifests: Manifests, change: str | None) -> Problem | None:
    """Say why the trainer must not start. If it may, the cache is now ready for it."""
    if change:
        return Problem(cause="release_changed", message=f"the release changed after submission: {change}")
    if damage := _input_damage(manifests):
        message = f"the staged inputs changed after submission: {'; '.join(damage[:3])}"
        return Problem(cause="inputs_changed", message=message)
    make_view(manifests.cache, [(record.request, record.commit) for record in manifests.assets.values()])
    drop_doubtful_bytecode(manifests.cache, manifests.release_dir)
    return None


def lost_inputs(manifests: Manifests) -> Problem | None:
    """Say what the cache lost while the trainer ran. A failure is then no fault of the release."""
    damage = _input_damage(manifests)
    if manifests.release_dir.is_relative_to(releases_folder(manifests.cache)) and _lacks_files(manifests):
        damage.insert(0, "files of the ref's checkout are gone")
    if not damage:
        return None
    return Problem(
        cause="inputs_changed", message=f"the cache changed during the run: {'; '.join(damage[:3])}"
    )


def _lacks_files(manifests: Manifests) -> bool:
    names = manifests.release_files.stamps if manifests.release_files else {}
    # A name that is not UTF-8 is on record with escapes.
    return not all(os.path.lexists(manifests.release_dir / name) for name in names if "\\" not in name)


def _input_damage(manifests: Manifests) -> list[str]:
    try:
        return _examine_inputs(manifests)
    except (InputError, OSError) as error:
        return [str(error)]


def _examine_inputs(manifests: Manifests) -> list[str]:
    damage = [
        problem for record in manifests.assets.values() for problem in asset_damage(record, manifests.cache)
    ]
    if manifests.environment_dir and manifests.environment_is_ours:
        damage += environment_damage(manifests.environment_dir, manifests.packages)
    elif manifests.environment_dir and installed(manifests.environment_dir) != manifests.packages:
        damage.append(f"{manifests.environment_dir} holds other packages")
    if manifests.dataset_request and manifests.dataset:
        damage += state.damage(manifests.dataset_request, manifests.dataset)
    image = manifests.container_image
    touched = image and image_stamp(image) != manifests.container_stamp
    if image and touched and image_digest(image) != manifests.container_digest:
        damage.append(f"{image} was replaced")
    return damage
