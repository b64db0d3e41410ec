"""A repository that commits are taken from. It is only read: what is needed goes to a mirror in the cache."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from seatrial import owned
from seatrial.config.credentials import without_credentials
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.refs.git import GitError, ask_git, change_with_git
from seatrial.refs.own_repositories import (
    draft_of,
    mark_own_repository,
    new_repository,
    object_format_of,
    place_for_repository,
    remove_repository,
)

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_PULL_REQUEST = re.compile(r"(?:refs/)?((?:pull|merge-requests)/\d+/(?:head|merge))")
# git names the mirror's hash and then the source's, in whatever language it speaks.
_OTHER_OBJECT_FORMAT = re.compile(r"\bsha(?:1|256)\b.{1,20}\b(sha1|sha256)\b")
_REMOTE_HEAD = "refs/seatrial/HEAD"


def mirrors_folder(cache: Path) -> Path:
    return cache / "repositories"


@dataclass(frozen=True)
class Repository:
    address: str
    """An absolute path, or a URL without credentials."""
    cache: Path

    @cached_property
    def folder(self) -> Path | None:
        """The repository itself, if it is on this machine."""
        path = unquote(self.address[len("file://") :]) if self.address.startswith("file://") else self.address
        return Path(path) if path.startswith("/") else None

    @cached_property
    def mirror(self) -> Path:
        return place_for_repository(mirrors_folder(self.cache) / value_digest(self.address)[:16])

    @cached_property
    def upstream(self) -> "Repository | None":
        """The `origin` of a local clone. It has what the clone lacks, such as pull requests."""
        url = self.folder and ask_git(self.folder, "config", "remote.origin.url")
        return self.beside(url) if url else None

    def beside(self, url: str) -> "Repository":
        """Return the repository at a URL, which may start with ./ or ../ to be taken from this one's."""
        address, url = self.address.rstrip("/").removesuffix("/.git"), without_credentials(url)
        if not url.startswith(("./", "../")):
            return Repository(url, self.cache)
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            address = re.sub(r"/?[^/:]*$", "", address, count=1) if step == ".." else address
        separator = "" if address.endswith(":") else "/"  # as in git@host:
        return Repository(address + separator + url, self.cache)

    @property
    def shallow_remedy(self) -> str | None:
        """What to do about missing history, if the repository is a shallow clone."""
        if self.folder and ask_git(self.folder, "rev-parse", "--is-shallow-repository") == "true":
            return f"It is a shallow clone: run `git fetch --unshallow --tags` in {self.folder}."
        return None

    def resolve(self, ref: str) -> str:
        """Return the commit that a ref names now."""
        commit = self.in_folder(ref) if self.folder else self._resolve_remotely(ref)
        if commit is None and self.upstream and _PULL_REQUEST.match(ref):
            return self.upstream.resolve(ref)
        if commit is None:
            fetch = ", or run `git fetch` there" if self.folder else ""
            remedy = self.shallow_remedy or f"Check its spelling{fetch}."
            raise InputError(f"{self.address} has no commit, tag or branch {ref!r}. {remedy}")
        return commit

    def in_folder(self, ref: str) -> str | None:
        """Return the commit that a ref names in a folder, or in its `origin` as of its last fetch."""
        folder = self.folder
        return (_commit(folder, ref) or _commit(folder, f"origin/{ref}")) if folder else None

    def _resolve_remotely(self, ref: str) -> str | None:
        if COMMIT_ID.fullmatch(ref) and self._is_mirrored(ref):
            return ref
        wanted = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        if re.match(r"HEAD\b", ref):
            wanted, ref = [*wanted, f"+HEAD:{_REMOTE_HEAD}"], _REMOTE_HEAD + ref.removeprefix("HEAD")
        elif pull_request := _PULL_REQUEST.match(ref):
            # As a pattern, it is no error if there is no such ref, and one that is gone is pruned.
            under = pull_request[1].rpartition("/")[0]
            wanted.append(f"+refs/{under}/*:refs/{under}/*")
        self._fetch(*wanted, prune=True)
        if COMMIT_ID.fullmatch(ref):
            with suppress(InputError):
                self.with_commit(ref)
        return _commit(self.mirror, ref) or _commit(self.mirror, ref.removeprefix("origin/"))

    def with_commit(self, commit: str) -> "Repository":
        """Mirror a commit, and return the repository that has it: this one, or else its upstream."""
        if self._is_mirrored(commit):
            return self
        if self.upstream and self.upstream != self and not self.in_folder(commit):
            return self.upstream.with_commit(commit)
        refspec = f"+{commit}:refs/seatrial/{commit}"
        try:
            self._fetch(refspec)
        except InputError:
            if not self.folder:
                raise
            # A clone may lack files of earlier commits, which this one does not need.
            self._fetch(refspec, with_history=False)
        return self

    def holding(self, *commits: str) -> Path | None:
        """Return a git folder in which the history of all these commits can be read without the network."""
        for place in (self.folder, self.mirror, self.upstream and self.upstream.mirror):
            if place and place.is_dir() and all(_commit(place, each) for each in commits):
                return place
        return None

    def history_of(self, *commits: str) -> Path:
        """Like `holding`, but fetch the commits where need be."""
        if not self.holding(*commits):
            for commit in commits:
                if (holder := self.with_commit(commit)) != self:
                    self._fetch(f"+{commit}:refs/seatrial/{commit}", source=str(holder.mirror))
        return self.holding(*commits) or self.mirror

    def _is_mirrored(self, commit: str) -> bool:
        whole = ("rev-list", "--quiet", "--objects", commit, "--not", "--all")
        return self.mirror.is_dir() and ask_git(self.mirror, *whole) is not None

    def remove_damaged_mirror(self) -> bool:
        """Remove the mirror if git finds it damaged, so that it is fetched again. Tell whether it was."""
        with self._lock():
            if not self.mirror.is_dir() or ask_git(self.mirror, "fsck", "--no-dangling") is not None:
                return False
            remove_repository(self.mirror)
            return True

    def _lock(self) -> FileLock:
        self.mirror.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self.mirror.with_suffix(".lock"))

    def _fetch(
        self, *refspecs: str, prune: bool = False, source: str | None = None, with_history: bool = True
    ) -> None:
        fetch = ["fetch", "--quiet", "--update-shallow", "--no-write-fetch-head"]
        if prune:
            fetch.append("--prune")
        if not with_history:
            fetch.append("--depth=1")
        fetch += ["--", source or self.address, *refspecs]
        likely_format = "sha256" if re.match(r"\+[0-9a-f]{64}:", refspecs[0]) else "sha1"
        try:
            try:
                self._run_in_mirror(fetch, likely_format)
            except GitError as error:
                if mismatch := _OTHER_OBJECT_FORMAT.search(str(error)):
                    self._use_object_format(mismatch[1])
                elif not self.remove_damaged_mirror():
                    raise
                self._run_in_mirror(fetch, likely_format)
        except GitError as error:
            remedy = (
                f"Check the space in {self.cache}. If the clone lacks files of the commit, set `release_url`."
                if self.folder
                else "Check the URL and the network, and that `git ls-remote` can read it unprompted."
            )
            raise InputError(f"Fetching from {self.address} failed; {error} {remedy}") from None

    def _run_in_mirror(self, arguments: list[str], format_if_new: str) -> None:
        with self._lock():
            if not self.mirror.is_dir():
                self._make_mirror(format_if_new)
            mark_own_repository(self.mirror)
            change_with_git(self.mirror, *arguments)

    def _make_mirror(self, object_format: str) -> None:
        draft = draft_of(self.mirror)
        owned.remove(draft)
        new_repository(draft, object_format, bare=True)
        remove_repository(self.mirror)
        owned.move(draft, self.mirror)

    def _use_object_format(self, object_format: str) -> None:
        with self._lock():
            if object_format_of(self.mirror) != object_format:
                self._make_mirror(object_format)


def _commit(folder: Path, ref: str) -> str | None:
    found = ask_git(folder, "rev-parse", "--quiet", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return found if found and COMMIT_ID.fullmatch(found) else None
