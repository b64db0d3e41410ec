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
    plan, cache = inputs.plan, inputs.cache
    needs, floors = plan.recipe.requires, plan.recipe.requires.free_gb | plan.settings.min_free_gb
    # A minimum of 0 turns off the recipe's estimate too.
    estimates = {"cache": "environment_gb", "checkpoints": "checkpoint_gb"}
    needs = needs.model_copy(
        update={key: 0 for name, key in estimates.items() if (name, 0) in floors.items()}
    )
    to_fetch = sum(
        record.files[name][0] for record in assets.values() for name in unstaged_files(record, cache)
    )
    to_build = needs.environment_gb * GB * bool(inputs.environment_lacks)
    to_transcode = (
        state.bytes_needed(inputs.dataset_request) if inputs.dataset_request and inputs.dataset_lacks else 0
    )
    # The recipe's minimum is for a cache with nothing in it.
    empty = bool(inputs.environment_lacks and (inputs.assets_lack or not inputs.requests))
    wanted = {
        "cache": (cache, to_fetch + to_build + to_transcode, empty),
        "release": (plan.release_dir, 0, empty),
        "checkpoints": (
            plan.settings.checkpoint_dir,
            needs.checkpoint_gb * GB * len(to_train),
            bool(to_train),
        ),
    }
    by_device: dict[int, dict[str, tuple[Path, float]]] = defaultdict(dict)
    for name, (folder, size, floor_applies) in wanted.items():
        floor = floors.get(name, 0) * GB  # type: ignore[call-overload]
        if floor_applies and floor > (free := shutil.disk_usage(_existing(folder)).free):
            yield Finding(
                f"{folder} has {free / GB:.1f} GB free, and the recipe asks for {floor / GB:g}. "
                f"Free some, choose another folder, or lower `min_free_gb.{name}`."
            )
        if size:
            by_device[_existing(folder).stat().st_dev][name] = (folder, size)
    for shares in by_device.values():
        folder, total = next(iter(shares.values()))[0], sum(size for _, size in shares.values())
        if total > (free := shutil.disk_usage(_existing(folder)).free):
            parts = ", ".join(f"{size / GB:.3g} GB for the {name}" for name, (_, size) in shares.items())
            yield Finding(
                f"Not enough free disk: {folder} has {free / GB:.3g} GB, and must still take {parts}. "
                "Free some, or move `cache_dir` or `checkpoint_dir`."
            )
