"""Node-local folders that last as long as a run: the trainer's TMPDIR and a copy of the dataset."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.datasets.state import relocate
from seatrial.errors import InputError
from seatrial.locks import try_lock
from seatrial.runs.spec import SCRATCH_PREFIX

_IN_USE = ".seatrial-in-use"


@contextmanager
def scratch(folder: Path, patience: float = 0) -> Iterator[Path]:
    """Make a folder and remove it afterwards. Wait `patience` seconds for an older one of that name to go."""
    _sweep(folder.parent)
    deadline = time.monotonic() + patience
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
        _sweep(folder.parent)
    folder.mkdir(mode=0o700, parents=True)
    owned.make_folder(folder)
    # Locked before it gets its name, so that no sweep finds it free.
    with FileLock(folder / f"{_IN_USE}.new"):
        owned.move(folder / f"{_IN_USE}.new", folder / _IN_USE)
        try:
            yield folder
        finally:
            owned.discard(folder)


def _sweep(parent: Path) -> None:
    """Remove what our own earlier jobs left when they were killed outright."""
    for folder in parent.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):
            ours = (
                not folder.is_symlink()
                and folder.stat().st_uid == os.getuid()
                and (folder / _IN_USE).exists()
            )
            if ours and (free := try_lock(folder / _IN_USE)):
                if not owned.is_marked(folder):  # an earlier Seatrial's, as its lock file shows
                    owned.adopt(folder)
                owned.discard(folder)
                free.release()


def home_with(files: dict[str, str], folder: Path) -> Path:
    """Make a HOME that links to all that the user's own holds, and has these files where that has none."""
    owned.make_folder(folder, mark_beside=True)
    with suppress(OSError):
        for entry in Path.home().iterdir():
            (folder / entry.name).symlink_to(entry)
    for name, text in files.items():
        if not os.path.lexists(folder / name):
            owned.write(folder / name, text)
    return folder


def copy_dataset(source: Path, target: Path, given_up: Callable[[], bool]) -> None:
    """Copy the dataset to `target`, which appears only when it is whole."""
    files = [Path(parent, name) for parent, _, names in os.walk(source, followlinks=True) for name in names]
    needed, free = sum(file.stat().st_size for file in files), shutil.disk_usage(target.parent).free
    if needed > free:
        raise InputError(
            f"the dataset needs {needed / 1e6:,.0f} MB and {target.parents[1]} has {free / 1e6:,.0f} free; "
            "name a larger folder in `dataset.node_local`, or remove that key"
        )
    partial = owned.make_folder(target.with_suffix(".partial"), mark_beside=True)
    for file in files:
        if given_up():
            return
        owned.copy(file, partial / file.relative_to(source))
    relocate(partial, seen_at=target)
    owned.move(partial, target)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _sweep(Path(name))
