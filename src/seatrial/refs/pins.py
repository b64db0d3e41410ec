"""Which commit a config's ref stands for. It is resolved once, and then read from the results."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.records import Frozen, Record
from seatrial.refs.checkout import Checkout
from seatrial.refs.git import GitError, enclosing_repository, run_git_in
from seatrial.refs.repository import COMMIT_ID, Repository


class Pin(Record):
    ref: str
    commit: str
    repository: str


class _LockedRelease(Frozen):
    commit: str | None


class _LockedRef(Record):
    """The part of a lock file that says which commit its ref named."""

    ref: str | None = None
    release: _LockedRelease


@dataclass(frozen=True)
class Refs:
    """The refs of a config's repository."""

    settings: Settings
    recipe: Recipe

    @property
    def release_ref(self) -> str | None:
        """The ref to validate, or None for the files in `release_dir` as they are."""
        return self.settings.release_ref or ("HEAD" if self.settings.release_url else None)

    @property
    def named(self) -> list[str]:
        """The refs that the config names."""
        baseline = self.settings.baseline
        return [ref for ref in (self.release_ref, baseline and baseline.ref) if ref]

    @property
    def repository(self) -> Repository:
        return self._origin[0]

    @property
    def _origin(self) -> tuple[Repository, str]:
        settings = self.settings
        if settings.release_url:
            return _at_url(settings.release_url, settings.cache_dir), ""
        if folder := settings.release_dir or self.recipe.embedded:
            return _around(Path(folder), settings.cache_dir)
        raise InputError("A ref needs a repository. Set `release_dir` or `release_url` in the config.")

    def checkout(self, ref: str) -> Checkout:
        repository, inside = self._origin
        return Checkout(repository, self.commit(ref), inside)

    def release(self) -> Checkout | None:
        """Return the checkout to validate, if the config names a ref."""
        return self.checkout(self.release_ref) if self.release_ref else None

    def commit(self, ref: str) -> str:
        """Return the commit of the lock file, or else the pinned one, or else the one that the ref names."""
        if self.settings.lock and (lock := _LockedRef.load(self.settings.lock)).ref == ref:
            ref = lock.release.commit or ref
        elif (pin := Pin.find(self.pin_file(ref))) and self._is_of_this_repository(pin):
            return pin.commit
        if COMMIT_ID.fullmatch(ref) and Checkout(self.repository, ref).is_staged:
            return ref
        return _resolved(self.repository, ref)

    def _is_of_this_repository(self, pin: Pin) -> bool:
        """Tell whether a pin is of this repository, even after a move, or of another with a like branch."""
        return pin.repository == self.repository.address or bool(self.repository.in_folder(pin.commit))

    def pin_file(self, ref: str) -> Path:
        name = value_digest([self.settings.release_url, ref])[:16]
        return self.settings.results_dir / "inputs" / f"ref-{name}.json"

    def pin(self) -> None:
        """Put on record what the config's refs stand for."""
        for ref in self.named:
            pin = Pin(ref=ref, commit=self.commit(ref), repository=self.repository.address)
            if ref != pin.commit and pin != Pin.find(self.pin_file(ref)):
                pin.save(self.pin_file(ref))

    def moved(self) -> list[str]:
        """Return a warning for each pinned ref that has moved, or that may have moved on its server."""
        warnings = []
        for ref in self.named:
            if not self.pin_file(ref).exists():
                continue
            pinned = self.commit(ref)
            if self.repository.folder is None:
                if not pinned.startswith(ref):
                    warnings.append(
                        f"{ref} is pinned to {pinned[:12]}, whatever has been pushed since. "
                        "`seatrial update` follows it."
                    )
            elif (now := self.repository.in_folder(ref)) and now != pinned:
                warnings.append(
                    f"{ref} is pinned to {pinned[:12]}, and has since moved to {now[:12]}. "
                    "`seatrial update` follows it."
                )
        return warnings


@cache
def _resolved(repository: Repository, ref: str) -> str:
    """Resolve a ref once, so that one that is not pinned keeps its meaning while a command runs."""
    return repository.resolve(ref)


@cache
def _at_url(url: str, cache_dir: Path) -> Repository:
    is_path = not re.match(r"[^/]*:", url)
    repository = Repository(str(Path(url).expanduser().absolute()) if is_path else url, cache_dir)
    folder = repository.folder
    if folder and not any((folder / name).exists() for name in (".git", "objects")):
        raise InputError(f"`release_url`: {folder} is not a git repository. Check the path.")
    return repository


@cache
def _around(folder: Path, cache_dir: Path) -> tuple[Repository, str]:
    """Return the repository that holds a folder, and the folder's path inside it."""
    remedy = "Set `release_dir` to a clone, or set `release_url`."
    try:
        inside = run_git_in(folder, "rev-parse", "--show-prefix").removesuffix("\n")
    except GitError as error:
        raise InputError(f"A ref needs a git repository; {error} {remedy}") from None
    if inside and not run_git_in(folder, "ls-files"):
        raise InputError(f"A ref needs a git repository, and git tracks no file in {folder}. {remedy}")
    return Repository(str(enclosing_repository(folder)), cache_dir), inside
