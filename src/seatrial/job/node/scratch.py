"""Node-local folders that last as long as a run: the trainer's TMPDIR and a copy of the dataset."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from seatrial.datasets.listfile import RELATIVE_LIST, write_trainer_list
from seatrial.errors import InputError
from seatrial.locks import try_lock
from seatrial.runs.spec import SCRATCH_PREFIX

_IN_USE = ".seatrial-in-use"


@contextmanager
def scratch(folder: Path, patience: float = 0) -> Iterator[Path]:
    """Make a folder and remove it afterwards. Another task may need `patience` to sweep an older one away."""
    _sweep(folder.parent)
    deadline = time.monotonic() + patience
    while folder.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
        _sweep(folder.parent)
    folder.mkdir(mode=0o700, parents=True)
    # Locked before it gets its name, so that no sweep finds it free.
    with FileLock(folder / f"{_IN_USE}.new"):
        (folder / f"{_IN_USE}.new").rename(folder / _IN_USE)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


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
                shutil.rmtree(folder, ignore_errors=True)
                free.release()


def home_with(files: dict[str, str], folder: Path) -> Path:
    """Make a HOME that links to all that the user's own holds, and has these files where that has none."""
    folder.mkdir()
    with suppress(OSError):
        for entry in Path.home().iterdir():
            (folder / entry.name).symlink_to(entry)
    for name, text in files.items():
        if not os.path.lexists(folder / name):
            (folder / name).write_text(text)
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
    partial = target.with_suffix(".partial")
    for file in files:
        if given_up():
            return
        copy = partial / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    if (partial / RELATIVE_LIST).exists():
        write_trainer_list(partial, seen_at=target)
    partial.rename(target)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        _sweep(Path(name))
