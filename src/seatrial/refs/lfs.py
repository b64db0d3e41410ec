"""The git-LFS files of a checkout. Their content is kept with the mirror, so each is fetched once."""

import json
import os
import shutil
from pathlib import Path

from seatrial.config.credentials import without_credentials
from seatrial.errors import InputError
from seatrial.files import replacing
from seatrial.refs.git import GitError, ask_git, run_git
from seatrial.refs.repository import Repository


def pull_large_files(checkout: Path, repository: Repository) -> None:
    """Replace the pointers, from the user's own clone where it has the content, and else from the server."""
    names = run_git(checkout, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    if not names:
        return
    if ask_git(checkout, "lfs", "version") is None:
        raise InputError(f"{repository.address} keeps {names[0]} in git-LFS. Install `git-lfs`.")
    storage = repository.mirror.resolve() / "lfs"
    run_git(checkout, "config", "lfs.storage", os.path.relpath(storage, checkout.resolve() / ".git"))
    run_git(checkout, "lfs", "install", "--local", "--skip-repo")
    run_git(checkout, "config", "remote.origin.url", (repository.upstream or repository).address)
    if repository.folder and (url := ask_git(repository.folder, "config", "lfs.url")):
        run_git(checkout, "config", "lfs.url", without_credentials(url))
    if missing := _gather(checkout, repository, storage):
        try:
            if repository.folder and not repository.upstream:
                raise GitError("the repository lacks it, and has no `origin`.")
            _lfs(checkout, repository, "fetch", "--include=", "--exclude=", "origin", "HEAD")
        except GitError as error:
            raise InputError(
                f"The git-LFS file {missing[0]} of {repository.address} cannot be fetched; {error} "
                "Check that its content was pushed."
            ) from None
    _lfs(checkout, repository, "checkout")
    # git would read a file as young as its index again at each `status`, and need git-lfs on the nodes.
    for name in names:
        os.utime(checkout / name, (1e9, 1e9), follow_symlinks=False)
    run_git(checkout, "update-index", "-q", "--refresh")


def _lfs(checkout: Path, repository: Repository, *arguments: str) -> str:
    """git-lfs cannot follow the relative path by which a checkout borrows the mirror's objects."""
    objects = json.dumps(str(repository.mirror / "objects"), ensure_ascii=False)  # quoted, for any colon
    return run_git(checkout, "lfs", *arguments, GIT_ALTERNATE_OBJECT_DIRECTORIES=objects)


def _gather(checkout: Path, repository: Repository, storage: Path) -> list[str]:
    """Copy what a repository on this machine has to the storage, and return the files that it lacks."""
    folder, missing = repository.folder, []
    theirs = folder and folder / (ask_git(folder, "rev-parse", "--git-common-dir") or "") / "lfs"
    for line in _lfs(checkout, repository, "ls-files", "--long").splitlines():
        digest, _, name = line.split(" ", 2)
        place = f"objects/{digest[:2]}/{digest[2:4]}/{digest}"
        if (storage / place).exists():
            continue
        if theirs and (theirs / place).exists():
            with replacing(storage / place) as partial:
                shutil.copyfile(theirs / place, partial)
        else:
            missing.append(name)
    return missing
