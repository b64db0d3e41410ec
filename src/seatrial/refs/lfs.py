"""The git-LFS files of a checkout. Their content is kept with the mirror, so each is fetched once."""

import json
import os
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.config.credentials import without_credentials
from seatrial.files import file_digest
from seatrial.refs.git import GitError, ask_git, change_with_git, run_git
from seatrial.refs.repository import Repository

_LONG_AGO = 1e9  # seconds since 1970


def pull_large_files(checkout: Path, repository: Repository, mirror: Path) -> None:
    """Replace the pointers, from the user's own clone where it has the content, and else from the server.

    One whose content cannot be had stays, since the trainer may never read it. Preflight names it.
    """
    names = run_git(checkout, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    if not names or ask_git(checkout, "lfs", "version") is None:
        return
    storage = mirror.resolve() / "lfs"
    change_with_git(checkout, "config", "lfs.storage", os.path.relpath(storage, checkout.resolve() / ".git"))
    change_with_git(checkout, "lfs", "install", "--local", "--skip-repo")
    change_with_git(checkout, "config", "remote.origin.url", (repository.upstream or repository).address)
    if repository.folder and (url := ask_git(repository.folder, "config", "lfs.url")):
        change_with_git(checkout, "config", "lfs.url", without_credentials(url))
    has_server = repository.upstream or not repository.folder
    if _copy_local_content(checkout, repository.folder, mirror) and has_server:
        with suppress(GitError):
            _lfs(checkout, mirror, "fetch", "--include=", "--exclude=", "origin", "HEAD")
    _lfs(checkout, mirror, "checkout")
    # git would read a file as young as its index again at each `status`, and need git-lfs on the nodes.
    for name in names:
        os.utime(checkout / name, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)
    change_with_git(checkout, "update-index", "-q", "--refresh")


def _lfs(checkout: Path, mirror: Path, *arguments: str) -> str:
    """Run git-lfs, which needs an absolute path to the objects that the checkout borrows."""
    objects = json.dumps(str(mirror / "objects"), ensure_ascii=False)  # quoted, for any colon
    return change_with_git(
        checkout, "lfs", *arguments, variables={"GIT_ALTERNATE_OBJECT_DIRECTORIES": objects}
    )


def _copy_local_content(checkout: Path, folder: Path | None, mirror: Path) -> list[str]:
    """Copy what a repository on this machine has to the storage, and return the files that it lacks."""
    storage, missing = mirror / "lfs", []
    theirs = folder and folder / (ask_git(folder, "rev-parse", "--git-common-dir") or "") / "lfs"
    for line in _lfs(checkout, mirror, "ls-files", "--long").splitlines():
        digest, _, name = line.split(" ", 2)
        place = f"objects/{digest[:2]}/{digest[2:4]}/{digest}"
        if (storage / place).exists() and file_digest(storage / place) == digest:
            continue
        owned.remove(storage / place)
        if theirs and (theirs / place).exists():
            owned.copy(theirs / place, storage / place)
        else:
            missing.append(name)
    return missing
