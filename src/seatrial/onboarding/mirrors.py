"""Mirrors: folders of ours that show the entries of a user's folder through links.

A confined trainer can read through a mirror, and add and remove entries, with no effect on the user's.
"""

import os
import re
import shutil
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from seatrial import owned
from seatrial.probe.schema import FileAction

_MOST_LINKS = 20_000
"""In one mirror. Making so many takes about half a second."""
_LARGEST_UPDATED = 1 << 30
"""The bytes of the largest file that is copied because the trainer opens it to add to it."""


def entries(folder: Path, most: int) -> list[Path] | None:
    """Return a folder's entries, or None if it has more than `most` or cannot be listed."""
    try:
        with os.scandir(folder) as listing:
            found = [Path(entry.path) for entry in islice(listing, most + 1)]
    except OSError:
        return None
    return found if len(found) <= most else None


def mirror(folder: Path, place: Path) -> bool:
    """Make `place` a mirror of `folder`, or a link to it if it is too crowded. Return False for a link."""
    found = entries(folder, _MOST_LINKS)
    if found is None:
        place.symlink_to(folder)
        return False
    place.mkdir()
    for entry in found:
        (place / entry.name).symlink_to(entry)
    return True


def mirror_cache(folder: Path, place: Path) -> None:
    """Mirror a cache and its subfolders, the outermost first. Lock files are left out, to be made anew."""
    waiting, links_left = deque([(folder, place)]), _MOST_LINKS
    while waiting:
        source, target = waiting.popleft()
        found = entries(source, links_left)
        if found is None:
            target.symlink_to(source)
            continue
        target.mkdir()
        links_left -= len(found)
        for entry in found:
            if os.path.isdir(entry) and not entry.is_symlink():  # noqa: PTH112 (never raises)
                waiting.append((entry, target / entry.name))
            elif entry.suffix != ".lock":
                (target / entry.name).symlink_to(entry)


def copy_file(source: Path, target: Path) -> None:
    """Make a new, writable copy."""
    with source.open("rb") as original, target.open("xb") as copy:
        shutil.copyfileobj(original, copy)
    target.chmod(source.stat().st_mode | 0o200)


def make_room(path: Path, action: FileAction, scratch: Path) -> None:
    """Let a trainer change `path`, which is in the scratch folder but leads out of it through a link."""
    folders = [folder for folder in reversed(path.parents) if scratch in folder.parents]
    with suppress(OSError):
        if folders and all(map(_replace_link_by_mirror, folders)) and path.is_symlink():
            _replace_entry(path, action)


def _replace_link_by_mirror(place: Path) -> bool:
    """Tell whether `place` is now a folder of ours."""
    if not place.is_symlink():
        return place.is_dir()
    folder = place.resolve()
    owned.remove(place)
    return mirror(folder, place)


def _replace_entry(link: Path, action: FileAction) -> None:
    original = link.resolve()
    if action == "remove":
        # A trainer that prunes one old checkpoint would go on to the others.
        series = re.sub(r"\d+", "", link.name)
        for entry in list(link.parent.iterdir()):
            if entry.is_symlink() and re.sub(r"\d+", "", entry.name) == series:
                owned.remove(entry)
    elif action == "write" or not original.exists():
        owned.remove(link)
    elif original.is_dir():
        _replace_link_by_mirror(link)
    elif original.stat().st_size <= _LARGEST_UPDATED:
        owned.remove(link)
        copy_file(original, link)
