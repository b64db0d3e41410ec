"""Whether the folders can be written, have room, and are kept out of the release."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from seatrial.datasets import state
from seatrial.findings import Finding
from seatrial.inputs.hub.assets import AssetRecord, unstaged_files
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.release import git
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.spec import scratch_name

GB = 1e9
SOCKET_LIMIT = 107
# What multiprocessing adds to TMPDIR for a dataloader worker's socket.
_SOCKET_NAME = "pymp-12345678/listener-12345678"


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))  # noqa: PTH110


def writable(plan: Plan) -> Iterator[Finding]:
    for key, folder in plan.settings.written_folders.items():
        there = _existing(folder)
        if not there.is_dir() or not os.access(there, os.W_OK | os.X_OK):
            yield Finding(f"`{key}`: {there} is not a folder that you can write to. Choose another.")


def outside_the_release(plan: Plan) -> Iterator[Finding]:
    release = plan.release_dir.resolve()
    folders = plan.settings.written_folders | {"the working folder": Path.cwd() / ".snakemake"}
    for key, folder in folders.items():
        inside = folder.resolve().is_relative_to(release)
        if inside and git(release, "check-ignore", f"{folder.resolve()}/file") is None:
            yield Finding(
                f"{key} lies inside the release {release}, which a run must leave as it is. Move it out."
            )


def socket_path(plan: Plan) -> Iterator[Finding]:
    tmpdir = plan.settings.site.tmpdir or Path("/tmp")
    folder = plan.settings.site.variables.get("TMPDIR") or tmpdir / scratch_name("0" * 8, 9999)
    name = plan.recipe.requires.socket_path or _SOCKET_NAME
    if (over := len(os.fsencode(f"{folder}/{name}")) - SOCKET_LIMIT) > 0:
        yield Finding(
            f"The trainer's TMPDIR, {folder}, is {over} bytes too long for its sockets. "
            "Set `site.tmpdir` to a short path, such as /tmp."
        )


def free_space(inputs: Inputs, assets: dict[str, AssetRecord], to_train: list[Run]) -> Iterator[Finding]:
    """Hold each disk against the recipe's minimum, and against what is still to be written to it."""
    plan = inputs.plan
    folders = {
        "cache": inputs.cache,
        "release": plan.release_dir,
        "checkpoints": plan.settings.checkpoint_dir,
    }
    minimums: dict[str, float] = dict((plan.recipe.requires.free_gb | plan.settings.min_free_gb).items())
    # The recipe's minimum is for a cache with nothing in it.
    is_empty = bool(inputs.environment_lacks and (inputs.assets_lack or not inputs.requests))
    applies = {"cache": is_empty, "release": is_empty, "checkpoints": bool(to_train)}
    for name, folder in folders.items():
        if applies[name] and minimums.get(name, 0) * GB > (free := _free_bytes(folder)):
            yield Finding(
                f"{folder} has {free / GB:.1f} GB free, and the recipe asks for {minimums[name]:g}. "
                f"Free some, choose another folder, or lower `min_free_gb.{name}`."
            )
    by_device: dict[int, dict[str, float]] = defaultdict(dict)
    for name, size in _bytes_to_write(inputs, assets, to_train, minimums).items():
        if size:
            by_device[_existing(folders[name]).stat().st_dev][name] = size
    for sizes in by_device.values():
        folder = folders[next(iter(sizes))]
        if sum(sizes.values()) > (free := _free_bytes(folder)):
            parts = ", ".join(f"{size / GB:.3g} GB for the {name}" for name, size in sizes.items())
            yield Finding(
                f"Not enough free disk: {folder} has {free / GB:.3g} GB, and must still take {parts}. "
                f"{_remedy(inputs)}"
            )


def _bytes_to_write(
    inputs: Inputs, assets: dict[str, AssetRecord], to_train: list[Run], minimums: dict[str, float]
) -> dict[str, float]:
    """Estimate what the cache and the checkpoints will gain. A minimum of 0 turns off the recipe's figure."""
    needs = inputs.plan.recipe.requires
    cache: float = sum(
        record.files[name][0] for record in assets.values() for name in unstaged_files(record, inputs.cache)
    )
    if inputs.environment_lacks and minimums.get("cache") != 0:
        cache += needs.environment_gb * GB
    if inputs.dataset_request and inputs.dataset_lacks:
        cache += state.bytes_needed(inputs.dataset_request)
    checkpoints = 0 if minimums.get("checkpoints") == 0 else needs.checkpoint_gb * GB * len(to_train)
    return {"cache": cache, "checkpoints": checkpoints}


def _remedy(inputs: Inputs) -> str:
    remedy = "Free some, or move `cache_dir` or `checkpoint_dir`."
    if inputs.dataset_lacks and inputs.origin.path:
        remedy += (
            " `dataset.hard_links: true` saves the dataset's copy, if the trainer never writes to its data."
        )
    return remedy


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(_existing(folder)).free
