"""Copying a release for a test start. What is large is not copied, but shown through links."""

import os
from collections.abc import Callable
from pathlib import Path

from seatrial.onboarding import mirrors

_LARGEST_COPIED = 32 << 20
_MOST_COPIED_ENTRIES = 2000
"""A folder with more is taken for data."""


def copy_release(release: Path, copy: Path, is_left_out: Callable[[Path], bool]) -> list[Path]:
    """Copy a release, and return the files that were really copied. `release` has no link in its path."""
    copied = []
    waiting = [(release, list(release.iterdir()))]
    while waiting:
        folder, found = waiting.pop()
        (copy / folder.relative_to(release)).mkdir()
        for path in (path for path in found if not is_left_out(path)):
            target = copy / path.relative_to(release)
            if path.is_symlink():
                _copy_link(path, target, release, copy)
            elif not os.access(path, os.R_OK) or _is_only_read(path):
                target.symlink_to(path)
            elif path.is_dir() and (inside := mirrors.entries(path, _MOST_COPIED_ENTRIES)) is not None:
                waiting.append((path, inside))
            elif path.is_dir():
                mirrors.mirror(path, target)
            # A file named .git points at a repository elsewhere, whose index git would then write.
            elif path.is_file() and path.name != ".git":
                mirrors.copy_file(path, target)
                copied.append(target)
    return copied


def _copy_link(link: Path, target: Path, release: Path, copy: Path) -> None:
    real = Path(os.path.realpath(link))
    if real.is_relative_to(release):
        target.symlink_to(copy / real.relative_to(release))
    elif os.access(real, os.R_OK | os.X_OK) and real.is_dir() and not _is_only_read(real):
        mirrors.mirror(real, target)
    else:
        target.symlink_to(real)


def _is_only_read(path: Path) -> bool:
    """Tell whether this is a large file, an environment or git's objects."""
    if not path.is_dir():
        return path.stat().st_size > _LARGEST_COPIED
    is_environment = any(os.path.lexists(path / name) for name in ("pyvenv.cfg", "conda-meta"))
    return is_environment or path.parts[-2:] in ((".git", "objects"), (".git", "lfs"))
