"""The files of a tree that is to be written."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seatrial.config.encoding import Facts
from seatrial.datasets.output.disk import link, move
from seatrial.files import file_digest


class Linked(NamedTuple):
    file: Path
    digest: str
    mtime: int
    """When the file had that digest."""


class Copied(NamedTuple):
    file: Path
    digest: str = ""
    """Empty if it is not known."""


class Made(NamedTuple):
    write: Callable[[Path], None]


class Footage(NamedTuple):
    """The file that holds a clip's frames of one camera."""

    file: Linked | Copied
    facts: Facts | None = None
    written: bool = False
    """Whether it is a new file, and not the source's."""
    start: float = 0
    """Where the clip starts in it, in seconds."""
    cut: bool = False
    """Whether it was cut out of a file that the clip shared with others."""


Entry = Linked | Copied | Made | bytes | Callable[[], bytes]
"""A function stands for content that is too large to hold for a whole dataset at once."""


def place(entry: Entry, target: Path, scratch: Path, present: str | None = None) -> str:
    """Put the entry at `target` in one step, unless it has the digest of what is `present` there.

    Return its digest; that of a copy whose digest is not known stays empty.
    """
    partial = scratch / "entry"
    if isinstance(entry, Linked | Copied):
        if entry.digest == present:
            return entry.digest
        partial.unlink(missing_ok=True)  # renaming a link onto another of the same file leaves it behind
        (link if isinstance(entry, Linked) else shutil.copyfile)(entry.file, partial)
        move(partial, target)
        return entry.digest
    if isinstance(entry, Made):
        partial.unlink(missing_ok=True)
        entry.write(partial)
        digest = file_digest(partial)
    else:
        content = entry if isinstance(entry, bytes) else entry()
        if (digest := hashlib.sha256(content).hexdigest()) != present:
            partial.unlink(missing_ok=True)
            partial.write_bytes(content)
    if digest != present:
        move(partial, target)
    return digest
