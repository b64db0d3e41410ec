"""One commit's files in the cache, with its submodules and LFS files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.errors import InputError
from seatrial.refs.git import GitError, ask_git, change_with_git, run_git
from seatrial.refs.lfs import pull_large_files
from seatrial.refs.own_repositories import (
    draft_of,
    mark_own_repository,
    new_repository,
    object_format_of,
    place_for_repository,
    remove_repository,
)
from seatrial.refs.repository import Repository

_STATUS = ("status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none")
_SUBMODULE_MODE = "160000 "


def releases_folder(cache: Path) -> Path:
    return cache / "releases"


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    commit: str
    inside: str = ""
    """The release's folder in the repository, where it is not the top."""

    @cached_property
    def top(self) -> Path:
        return place_for_repository(releases_folder(self.repository.cache) / self.commit)

    @property
    def notes(self) -> Path:
        """A folder for what Seatrial derives from these files. It is removed with them."""
        return self.top / ".git/seatrial"

    @property
    def is_staged(self) -> bool:
        """Whether the cache has a checkout of the commit. Its files may have been changed since."""
        try:
            return (self.top / ".git/HEAD").read_bytes().strip() == self.commit.encode()
        except OSError:
            return False

    @property
    def is_intact(self) -> bool:
        return self.is_staged and ask_git(self.top, *_STATUS) == ""

    def staged(self) -> Path:
        """Return the release's folder. The commit is checked out first if the cache lacks files of it."""
        if self.is_staged:
            _complete(self)
        else:
            self.restore()
        return self.top / self.inside

    def restore(self) -> None:
        """Undo whatever a trainer or an accident has done to the files."""
        if not self.is_intact:
            with self._lock():
                self._restore()

    @contextmanager
    def building(self) -> Iterator[None]:
        """Let a build write into the checkout. What it adds is then ignored, and what it edits is undone."""
        with self._lock():
            self._restore()
            try:
                yield
            finally:
                for folder in _with_submodules(self.top):
                    _ignore_untracked_files(folder)
                self._restore()

    def _lock(self) -> FileLock:
        self.top.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.top.with_suffix(".lock"))

    def _restore(self) -> None:
        mark_own_repository(self.top)
        if not (self.is_intact or self._reset()):
            self._stage()

    def _reset(self) -> bool:
        """Try to repair the checkout in place, which keeps what was built in it. Tell whether that worked."""
        if not self.is_staged:
            return False
        try:
            for folder in _with_submodules(self.top):
                change_with_git(folder, "reset", "--hard", "--quiet")
                change_with_git(folder, "clean", "-dffq")
        except (GitError, owned.NotOursError):
            return False
        return self.is_intact

    def _stage(self) -> None:
        """Check the commit out beside its place, and move it there once it is whole."""
        draft = draft_of(self.top)
        try:
            _check_out(self.repository, self.commit, draft)
            if changed := run_git(draft, *_STATUS).splitlines():
                raise InputError(
                    f"Commit {self.commit[:12]} has no clean checkout: git finds {changed[0][3:]} changed at "
                    "once. Check its .gitattributes, or validate your own checkout with `release_dir` alone."
                )
            remove_repository(self.top)
            owned.move(draft, self.top)
        except GitError as error:
            raise InputError(
                f"Checking out {self.commit[:12]} failed; {error} Check the space in {self.repository.cache}."
            ) from None
        finally:
            owned.discard(draft)


@cache
def _complete(checkout: Checkout) -> None:
    """Restore a checkout from which a purge has taken files. Each process looks once."""
    mark_own_repository(checkout.top)
    if any(ask_git(folder, "ls-files", "--deleted") != "" for folder in _with_submodules(checkout.top)):
        checkout.restore()


def _with_submodules(top: Path) -> Iterator[Path]:
    """Yield a checkout, and then each submodule that is checked out in it, at any depth."""
    yield top
    for entry in (ask_git(top, "ls-files", "-z", "--stage") or "").split("\0"):
        folder = top / entry.partition("\t")[2]
        if entry.startswith(_SUBMODULE_MODE) and (folder / ".git").is_dir():
            yield from _with_submodules(folder)


def _ignore_untracked_files(checkout: Path) -> None:
    untracked = run_git(checkout, "ls-files", "-zo", "--exclude-standard", "--directory").split("\0")[:-1]
    with owned.open_in_place(checkout / ".git/info/exclude") as patterns:
        for name in untracked:
            escaped = re.sub(r"[\\*?\[ ]", r"\\\g<0>", name)
            patterns.write(os.fsencode(f"/{escaped}\n"))


def _check_out(repository: Repository, commit: str, folder: Path) -> None:
    holder = repository.with_commit(commit)
    try:
        _write_files(holder.mirror, commit, folder)
    except GitError:
        if not holder.remove_damaged_mirror():
            raise
        _write_files(repository.with_commit(commit).mirror, commit, folder)
    pull_large_files(folder, repository, holder.mirror)
    for name, path, wanted in _submodules(folder):
        try:
            source = _source_of_submodule(repository, folder, name, path, wanted)
            _check_out(source, wanted, folder / path)
        except InputError as error:
            raise InputError(f"Submodule {path} of commit {commit[:12]}: {error}") from None
        change_with_git(folder, "config", f"submodule.{name}.url", source.address)


def _write_files(mirror: Path, commit: str, folder: Path) -> None:
    """Make a new repository that borrows the mirror's objects, and check the commit out in it."""
    owned.remove(folder)
    new_repository(folder, object_format_of(mirror))
    # A relative path survives a move of the cache.
    borrowed = os.path.relpath(mirror.resolve() / "objects", folder.resolve() / ".git/objects")
    owned.write(folder / ".git/objects/info/alternates", f"{borrowed}\n")
    if (mirror / "shallow").exists():
        owned.write(folder / ".git/shallow", (mirror / "shallow").read_bytes())
    tags = "+refs/tags/*:refs/tags/*"  # builds take their version from them
    change_with_git(folder, "fetch", "--quiet", "--no-write-fetch-head", str(mirror), tags, commit)
    # Unlike `checkout`, `reset` fails if it cannot write every file.
    change_with_git(folder, "update-ref", "--no-deref", "HEAD", commit)
    change_with_git(folder, "reset", "--hard", "--quiet", variables={"GIT_LFS_SKIP_SMUDGE": "1"})


def _submodules(folder: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the name, path and commit of each submodule that `git submodule update` would check out."""
    paths = ask_git(folder, "config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    for entry in (paths or "").split("\0")[:-1]:
        key, _, path = entry.partition("\n")
        name = key.removeprefix("submodule.").removesuffix(".path")
        listed = (ask_git(folder, "ls-tree", "HEAD", "--", path.rstrip("/")) or "").split()
        if listed[1:2] == ["commit"] and _declared(folder, name, "update") != "none":
            yield name, path, listed[2]


def _declared(folder: Path, name: str, key: str) -> str:
    return ask_git(folder, "config", "--file=.gitmodules", f"submodule.{name}.{key}") or ""


def _source_of_submodule(parent: Repository, folder: Path, name: str, path: str, commit: str) -> Repository:
    """Return the repository to take a submodule from.

    The user's own copy comes first: it needs no network, and may have commits that were never pushed.
    """
    url = _declared(folder, name, "url")
    if theirs := parent.folder:
        modules = theirs / (ask_git(theirs, "rev-parse", "--git-path", "modules") or "")
        for place in (modules / name, theirs / path / ".git"):
            if place.exists() and (own := Repository(str(place), parent.cache)).in_folder(commit):
                return own
        url = ask_git(theirs, "config", f"submodule.{name}.url") or url
    return (parent.upstream or parent).beside(url)
