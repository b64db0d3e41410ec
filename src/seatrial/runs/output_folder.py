"""The trainer's output folder: finding it, marking it as ours, and keeping it from a further start.

A further start may write to any path that it finds in a checkpoint. So while one runs, the run's own folder
lies where no checkpoint names it, and a stand-in has its path. That takes two renames, and so holds on every
node, in any container, and for any user.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial import owned
from seatrial.runs.spec import Spec


def aside_folder(output_dir: Path) -> Path:
    """Return the folder beside `output_dir` in which a job prepares its further starts."""
    return output_dir.with_name(f"{output_dir.name}.aside")


def original_of(output_dir: Path) -> Path:
    """Return where the run's own folder lies during a further start."""
    return aside_folder(output_dir) / "original"


def _place(spec: Spec, checkpoint_dir: Path | None) -> Path:
    moved = checkpoint_dir and checkpoint_dir / spec.output_dir.name
    return moved if moved and (moved.is_dir() or original_of(moved).is_dir()) else spec.output_dir


def find_output(spec: Spec, checkpoint_dir: Path | None = None) -> Path:
    """Return where the trainer's folder is now. It may have moved, to today's `checkpoint_dir` or aside."""
    place = _place(spec, checkpoint_dir)
    return original_of(place) if original_of(place).is_dir() else place


def adopt_output(spec: Spec, checkpoint_dir: Path | None = None) -> Path | None:
    """Return the trainer's folder, marked as ours, or None if it is gone or is not ours.

    Earlier versions left no mark. Their folders are known by the token in the name, which for a resumed
    attempt is that of the attempt that it continues.
    """
    folder = find_output(spec, checkpoint_dir)
    if not folder.is_dir():
        return None
    token = "[0-9a-f]{8}" if spec.resume else re.escape(spec.token)
    if not owned.is_ours(folder) and re.fullmatch(f"{re.escape(spec.run.name)}-{token}", folder.name):
        owned.adopt(folder, mark_beside=True)
    return folder if owned.is_ours(folder) else None


def make_output(spec: Spec) -> None:
    """Make the folder that the trainer is told to write to. Its mark lies beside it, so it looks empty."""
    adopt_output(spec)
    owned.make_folder(spec.output_dir, mark_beside=True)


@contextmanager
def standing_in(stand_in: Path, output_dir: Path) -> Iterator[None]:
    """Give `stand_in` the path of `output_dir` until the block ends, and then delete it."""
    try:
        owned.move(output_dir, original_of(output_dir))
        owned.move(stand_in, output_dir)
        yield
    finally:
        _put_back(output_dir)


def _put_back(output_dir: Path) -> None:
    if not original_of(output_dir).is_dir():
        return
    # The stand-in is renamed, not deleted in place: NFS cannot delete a file that a dying process holds open.
    used = aside_folder(output_dir) / f"used-{os.urandom(4).hex()}"
    if os.path.lexists(output_dir):
        # Whatever has this path while the original is aside was made for the further start, or by it.
        owned.adopt(output_dir, mark_beside=True)
        owned.move(output_dir, used)
    owned.move(original_of(output_dir), output_dir)
    owned.discard(used)


def tidy_up(spec: Spec, checkpoint_dir: Path | None = None) -> None:
    """Put the run's own folder back, if a job was killed in a further start, and delete the copies."""
    place = _place(spec, checkpoint_dir)
    _put_back(place)
    owned.discard(aside_folder(place))
