"""A job's view of the hub cache, in which `main` names the pinned commit for good.

The standard cache has one `main` for each repo, and another pipeline or the user may move it at any time. A
view has refs of its own, and links to the cache's files. It is named by its pins, so it never changes.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.files import value_digest
from seatrial.inputs.caches import hub_cache
from seatrial.inputs.hub.assets import AssetRequest

_SHARED = ("blobs", "snapshots", ".no_exist")
"""All of a repo's folder but its refs and its listings."""
_SHA256_DIGITS = 64

Pins = Iterable[tuple[AssetRequest, str]]
"""Each of a run's assets, with its commit."""


def view_folder(cache: Path, pins: Pins) -> Path:
    name = value_digest(sorted((request.key, commit) for request, commit in pins))[:16]
    return owned.usable_place(cache / "hub-views" / name)


def make_view(cache: Path, pins: Pins) -> None:
    """Create or repair the view of these pins. Several processes may do so at once."""
    pins = sorted(pins, key=lambda pin: pin[0].key)
    if not pins:
        return
    view = owned.make_folder(view_folder(cache, pins), mark_beside=True)
    # Of two assets from one repo, the one that was asked for as `main` keeps that name.
    refs = {(request.folder_name, request.answers_to): commit for request, commit in pins}
    refs |= {(request.folder_name, request.revision): commit for request, commit in pins}
    for (repo, name), commit in refs.items():
        if name and name != commit and _text(view / repo / "refs" / name) != commit:
            owned.write(view / repo / "refs" / name, commit)
    pinned = {request.folder_name for request, _ in pins}
    for folder in hub_cache(cache).glob("*--*"):
        targets = [folder / name for name in _SHARED] if folder.name in pinned else [folder]
        for target in filter(Path.exists, targets):
            _link(view / target.relative_to(hub_cache(cache)), target, cache)
    for repo, commit in {(request.folder_name, commit) for request, commit in pins}:
        file, listing = view / repo / "trees" / f"{commit}.json", _listing(view / repo / "snapshots" / commit)
        if _text(file) != listing:
            owned.write(file, listing)


def _listing(snapshot: Path) -> str:
    """List a snapshot's files as the hub client's tree cache does.

    Some versions of the client ask the hub for a commit's files if this is missing, even when offline. It
    names only what is staged, so it must stay out of the standard cache.
    """
    files: dict[str, dict[str, int | str]] = {}
    for path in sorted(filter(Path.is_file, snapshot.rglob("*"))):
        size, blob = path.stat().st_size, path.resolve().name
        large: dict[str, int | str] = (
            {"lfs_sha256": blob, "lfs_size": size} if len(blob) == _SHA256_DIGITS else {}
        )
        files[path.relative_to(snapshot).as_posix()] = {"size": size, "blob_id": blob, **large}
    return json.dumps({"format_version": 1, "files": files})


def _text(path: Path) -> str | None:
    return path.read_text(errors="replace") if path.is_file() else None


def _link(link: Path, target: Path, cache: Path) -> None:
    """The link is relative, so that it survives a move of the cache."""
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(os.path.relpath(cache.resolve() / target.relative_to(cache), link.parent.resolve()))
