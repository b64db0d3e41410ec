"""The git repositories that Seatrial keeps in the cache: making one, and recognising one."""

import os
import re
from pathlib import Path

from seatrial import owned
from seatrial.refs.git import ask_git, change_with_git, git_folder, run_git

# With these, the user's own git settings cannot make a repository behave differently. Without garbage
# collection, no object that a checkout borrows is ever removed.
_SETTINGS = {
    "gc.auto": "0",
    "maintenance.auto": "false",
    "protocol.version": "2",
    "core.autocrlf": "false",
    "core.hookspath": os.devnull,
    "core.fsmonitor": "false",
    "submodule.recurse": "false",
    "fetch.recursesubmodules": "false",
}
_DIGEST = re.compile(r"[0-9a-f]{16}|[0-9a-f]{40}|[0-9a-f]{64}")


def new_repository(folder: Path, object_format: str, *, bare: bool = False) -> None:
    """Make an empty repository. A checkout is marked from outside, to keep the mark out of its files."""
    owned.make_folder(folder, mark_beside=not bare)
    if not bare:
        (folder / ".git").mkdir()
    # git 3 changes both defaults. We read HEAD as a file, and a node's older git knows no other kind of refs.
    formats = {"GIT_DEFAULT_HASH": object_format, "GIT_DEFAULT_REF_FORMAT": "files"}
    run_git(folder, "init", "--quiet", "--template=", *(["--bare"] if bare else []), variables=formats)
    for name, value in _SETTINGS.items():
        change_with_git(folder, "config", name, value)


def object_format_of(repository: Path) -> str:
    """Return the hash by which a repository names its commits: `sha1` or `sha256`."""
    return ask_git(repository, "config", "--local", "extensions.objectformat") or "sha1"


def is_own_repository(folder: Path) -> bool:
    """Tell whether Seatrial made a repository: it has a mark, or both our kind of name and our settings.

    Earlier releases left no mark, and a purge can take one.
    """
    if owned.is_marked(folder):
        return True
    config = git_folder(folder) / "config"
    if folder.is_symlink() or not _DIGEST.fullmatch(folder.name) or not config.is_file():
        return False
    stored = (ask_git(folder, "config", f"--file={config}", "--list") or "").splitlines()
    return all(f"{name}={value}" in stored for name, value in _SETTINGS.items())


def mark_own_repository(folder: Path) -> None:
    """Give a repository that Seatrial made the mark that it lacks."""
    if not owned.is_marked(folder) and is_own_repository(folder):
        owned.adopt(folder, mark_beside=git_folder(folder) != folder)


def own_repositories(folder: Path) -> list[Path]:
    """Return the finished repositories that Seatrial has made in a folder of the cache."""
    return [path for path in sorted(folder.glob("[0-9a-f]*/")) if is_own_repository(path)]


def remove_repository(folder: Path) -> None:
    """Remove a repository of ours. HEAD goes first, so that what a kill leaves does not count as staged."""
    mark_own_repository(folder)
    if not git_folder(folder).is_symlink():
        owned.remove(git_folder(folder) / "HEAD")
    owned.remove(folder)


def draft_of(folder: Path) -> Path:
    """Return where a repository is made, before it is moved to its place."""
    return owned.usable_place(folder.with_name(f".draft-{folder.name}"))


def place_for_repository(wanted: Path) -> Path:
    """Return where a repository of the cache is, or is to be made. A user's folder is avoided."""
    return wanted if is_own_repository(wanted) else owned.usable_place(wanted)
