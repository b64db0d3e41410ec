"""The files of a tree that is to be written."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seatrial.inputs.dataset.output.disk import link, move


class Linked(NamedTuple):
    file: Path
    digest: str
    mtime: int
    """When the file had that digest."""


class Copied(NamedTuple):
    file: Path


Entry = Linked | Copied | bytes | Callable[[], bytes]
"""A function stands for content that is too large to hold for a whole dataset at once."""


def place(entry: Entry, target: Path, scratch: Path) -> str | None:
    """Put the entry at `target` in one step. Returns its digest where that costs no reading."""
    partial, digest = scratch / "entry", None
    partial.unlink(missing_ok=True)  # renaming a link onto another of the same file leaves it behind
    if isinstance(entry, Linked):
        link(entry.file, partial)
        digest = entry.digest
    elif isinstance(entry, Copied):
        shutil.copyfile(entry.file, partial)
    else:
        content = entry if isinstance(entry, bytes) else entry()
        partial.write_bytes(content)
        digest = hashlib.sha256(content).hexdigest()
    move(partial, target)
    return digest
