"""The state of a release tree: its commit and whatever differs from it. Nothing here writes to the tree."""

import os
from contextlib import suppress
from pathlib import Path

from seatrial.errors import InputError
from seatrial.files import file_digest, value_digest
from seatrial.plan.matrix import Plan
from seatrial.records import Frozen, Record
from seatrial.refs.git import GitError, enclosing_repository, run_git_in, users_ignore_rules
from seatrial.text import some

_UNVERSIONED_NOISE = {".git", "__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".venv"}


class Release(Frozen):
    commit: str | None
    dirty: bool
    digest: str
    files: dict[str, str] = {}
    """Digests of what differs from the commit; of every file, where the tree is known by content alone."""

    @property
    def label(self) -> str:
        if self.commit is None:
            return f"no commit (not a git checkout); content {self.digest[:12]}"
        return f"{self.commit} ({'with uncommitted changes' if self.dirty else 'clean'})"

    def changes_from(self, earlier: "Release") -> str:
        names = sorted(n for n in self.files | earlier.files if self.files.get(n) != earlier.files.get(n))
        moved = [f"commit {earlier.commit} became {self.commit}"] if self.commit != earlier.commit else []
        return ", ".join([*moved, some(names)] if names else moved)


class _StagedRelease(Record):
    release: Release


class ReleaseFiles(Frozen):
    """What a node needs to see a release as the login side did, though its git differs or is missing."""

    stamps: dict[str, tuple[int, int]]
    """Each file's size and time of modification."""
    ignored: list[str]
    ignore_rules: str | None = None
    """The user's own, which git takes from the home folder."""
    digest: str | None = None
    """The release's, as the files then were."""
    last_change: int = 0
    """The latest of the files' status change times, which no program can set back."""

    @classmethod
    def read(cls, folder: Path, ignored: list[str]) -> "ReleaseFiles":
        statuses = file_statuses(folder, ignored)
        return cls(
            stamps={name: stamp_of(status) for name, status in statuses.items()},
            ignored=ignored,
            ignore_rules=users_ignore_rules(folder),
            digest=read_release(folder).digest,
            last_change=max((status.st_ctime_ns for status in statuses.values()), default=0),
        )


def file_statuses(folder: Path, ignored: list[str]) -> dict[str, os.stat_result]:
    statuses, skipped = {}, {name.rstrip("/") for name in ignored}
    for parent, folders, names in os.walk(folder):
        inside = Path(parent).relative_to(folder)
        folders[:] = [n for n in folders if n not in _UNVERSIONED_NOISE and str(inside / n) not in skipped]
        for name in (inside / name for name in names if str(inside / name) not in skipped):
            with suppress(FileNotFoundError):  # a running trainer's temporary file
                statuses[_printable(str(name))] = (folder / name).lstat()
    return statuses


def stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def ignored_paths(folder: Path) -> set[str]:
    listed = git(folder, "ls-files", "-zoi", "--exclude-standard", "--directory") or ""
    return set(map(_printable, listed.split("\0"))) - {""}


def missing_submodules(folder: Path) -> list[Path]:
    """Return the submodules of the repository around a folder that are not checked out."""
    top = enclosing_repository(folder)
    if top is None or not (top / ".gitmodules").exists():
        return []
    lines = (git(top, "submodule", "status", "--recursive") or "").splitlines()
    return [top / line.partition(" ")[2] for line in lines if line.startswith("-")]


def git(folder: Path, *arguments: str) -> str | None:
    """Return git's output, or None where it fails or is not installed."""
    try:
        return run_git_in(folder, *arguments)
    except GitError:
        return None


def release_of(plan: Plan) -> Release:
    """Return what a plan validates. A ref is its commit, whatever has since befallen its checkout."""
    folder, checkout = plan.release_dir, plan.refs.release()
    if checkout is None:
        return read_release(folder)
    file = checkout.notes / f"release-{value_digest(checkout.inside)[:16]}.json"
    if (stored := _StagedRelease.cached(file)) is None:
        checkout.restore()
        (stored := _StagedRelease(release=read_release(folder))).save(file)
    return stored.release


def read_release(folder: Path) -> Release:
    """Read a checkout as its commit and changes, and any other folder, even inside one, as its content."""
    commit = (git(folder, "rev-parse", "--verify", "HEAD") or "").strip() or None
    if (folder / ".git").exists():
        if commit is None:
            raise InputError(
                f"git cannot read the commit of {folder}. See what `git status` says there; "
                "it may need a first commit, `safe.directory`, or git itself."
            )
        changes = _changes(folder)
        return Release(
            commit=commit, dirty=bool(changes), digest=value_digest([commit, changes]), files=changes
        )
    files = {str(path.relative_to(folder)): _content(path) for path in tree_files(folder)}
    if not git(folder, "ls-files"):
        commit = None
    dirty = bool(commit and git(folder, "status", "--porcelain", "--untracked-files=all", "."))
    return Release(commit=commit, dirty=dirty, digest=value_digest(files), files=files)


def tree_files(folder: Path) -> list[Path]:
    """Return the files that belong to the release, without those that git ignores."""
    if git(folder, "ls-files") and (listed := git(folder, "ls-files", "-zco", "--exclude-standard")):
        return [folder / name for name in listed.split("\0") if name and os.path.lexists(folder / name)]
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _UNVERSIONED_NOISE]
        found += [Path(parent, name) for name in names]
    return found


def _changes(folder: Path) -> dict[str, str]:
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    status = git(folder, "status", *flags)
    if status is None:
        raise InputError(f"`git status` fails in {folder}. Run it there and put right what it says.")
    names = [entry[3:] for entry in status.split("\0") if entry]
    # git does not look at files marked assume-unchanged or skip-worktree.
    entries = (git(folder, "ls-files", "-zv") or "").split("\0")
    names += [entry[2:] for entry in entries if entry and entry[0] != "H" and (folder / entry[2:]).exists()]
    return {_printable(name): _content(folder / name) for name in names}


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _content(path: Path) -> str:
    if path.is_symlink():
        return value_digest(str(path.readlink()))
    if path.is_dir():
        return read_release(path).digest
    if not path.is_file():
        return "absent"
    return file_digest(path) + ("+x" if path.stat().st_mode & 0o100 else "")
