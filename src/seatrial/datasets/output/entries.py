"""The files of a tree that is to be written: where the content of each comes from."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from seatrial.video.facts import Facts


class Copied(NamedTuple):
    """A file with the content of an existing one."""

    file: Path
    digest: str = ""
    """What the copy must hash to. Empty if that is not known."""
    linkable: bool = False
    """Whether it becomes a hard link if the user asks for those. Metadata never does: trainers edit it."""


class Made(NamedTuple):
    """A file that a function creates, at the path that it is given."""

    write: Callable[[Path], None]


Entry = Copied | Made | bytes | Callable[[], bytes]
"""A function stands for content that is too large to hold in memory for a whole dataset at once."""


class Footage(NamedTuple):
    """The file that holds a clip's frames of one camera."""

    file: Copied
    facts: Facts | None = None
    written: bool = False
    """Whether it is a newly encoded file, and not the source's."""
    start: float = 0
    """Where the clip starts in it, in seconds."""
    cut: bool = False
    """Whether it was cut out of a file that the clip shared with others."""
