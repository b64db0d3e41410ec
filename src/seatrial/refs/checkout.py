"""One commit's files in the cache, with its submodules and LFS files."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from seatrial.errors import InputError
from seatrial.files import write_atomic
from seatrial.refs.git import GitError, ask_git, new_repository, run_git
from seatrial.refs.lfs import pull_large_files
from seatrial.refs.repository import Repository

_STATUS = ("status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none")


def releases_folder(cache: Path) -> Path:
    return cache / "releases"


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    commit: str
    inside: str = ""
    """The release's folder in the repository, where it is not the top."""

    @property
    def top(self) -> Path:
        return releases_folder(self.repository.cache) / self.commit

    @property
    def notes(self) -> Path:
        """A folder for what Seatrial derives from these files, and which goes when they go."""
        return self.top / ".git/seatrial"

    @property
    def is_staged(self) -> bool:
        return (self.top / ".git/HEAD").exists()

    @property
    def is_intact(self) -> bool:
        return self.is_staged and ask_git(self.top, *_STATUS) == ""

    def staged(self) -> Path:
        """Return the release's folder, checking the commit out first if the cache lacks it."""
        if not self.is_staged:
            with self._lock():
                if not self.is_staged:
                    self._stage()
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
                for folder in self._repositories():
                    added = run_git(folder, "ls-files", "-zo", "--exclude-standard", "--directory")
                    (folder / ".git/info").mkdir(exist_ok=True)
                    with (folder / ".git/info/exclude").open("ab") as ignored:
                        for name in added.split("\0")[:-1]:
                            ignored.write(os.fsencode("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) + "\n"))
                self._restore()

    def _lock(self) -> FileLock:
        self.top.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.top.with_suffix(".lock"))

    def _repositories(self) -> list[Path]:
        return [path.parents[1] for path in self.top.rglob(".git/HEAD")]

    def _restore(self) -> None:
        if self.is_staged and not self.is_intact:
            for folder in self._repositories():
                ask_git(folder, "reset", "--hard", "--quiet")
                ask_git(folder, "clean", "-dffq")
        if not self.is_intact:
            self._stage()

    def _stage(self) -> None:
        """The folder appears only when it is whole."""
        draft = self.top.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _check_out(self.repository, self.commit, draft)
            if changed := run_git(draft, *_STATUS).splitlines():
                raise InputError(
                    f"Commit {self.commit[:12]} has no clean checkout: git finds {changed[0][3:]} changed at "
                    "once. Check its .gitattributes, or validate your own checkout with `release_dir` alone."
                )
            shutil.rmtree(self.top, ignore_errors=True)
            draft.rename(self.top)
        except GitError as error:
            raise InputError(
                f"Checking out {self.commit[:12]} failed; {error} Check the space in {self.repository.cache}."
            ) from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _check_out(repository: Repository, commit: str, folder: Path) -> None:
    mirror = repository.with_commit(commit).mirror
    new_repository(folder)
    # The objects are borrowed, by a path that survives a move of the cache. Builds read the tags.
    borrowed = os.path.relpath(mirror.resolve() / "objects", folder.resolve() / ".git/objects")
    write_atomic(folder / ".git/objects/info/alternates", f"{borrowed}\n")
    if (mirror / "shallow").exists():
        shutil.copyfile(mirror / "shallow", folder / ".git/shallow")
    run_git(
        folder, "fetch", "--quiet", "--no-write-fetch-head", str(mirror), "+refs/tags/*:refs/tags/*", commit
    )
    run_git(folder, "checkout", "--quiet", "--detach", commit, GIT_LFS_SKIP_SMUDGE="1")
    pull_large_files(folder, repository)
    for name, path, wanted in _submodules(folder):
        try:
            source = _source_of_submodule(repository, folder, name, path, wanted)
            _check_out(source, wanted, folder / path)
        except InputError as error:
            raise InputError(f"Submodule {path} of commit {commit[:12]}: {error}") from None
        run_git(folder, "config", f"submodule.{name}.url", source.address)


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
    """Prefer the user's own copy, which needs no network and may have commits that were never pushed."""
    url = _declared(folder, name, "url")
    if theirs := parent.folder:
        modules = theirs / (ask_git(theirs, "rev-parse", "--git-path", "modules") or "")
        for place in (modules / name, theirs / path / ".git"):
            if place.exists() and (own := Repository(str(place), parent.cache)).in_folder(commit):
                return own
        url = ask_git(theirs, "config", f"submodule.{name}.url") or url
    return (parent.upstream or parent).beside(url)
