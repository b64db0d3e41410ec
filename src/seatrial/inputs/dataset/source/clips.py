"""A source's files, matched into clips."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Video(NamedTuple):
    source: str
    target: str
    """Its path in the staged tree."""
    role: str = "video"
    """`video`, `hdmap`, or a LeRobot camera key."""
    edges: bool = False
    """Whether the staged video is an edge map derived from the source."""


class Clip(NamedTuple):
    name: str
    camera: str
    videos: tuple[Video, ...]
    caption: str | None = None
    label: int | None = None
    table: str | None = None
    """A LeRobot episode's parquet file."""

    @property
    def title(self) -> str:
        return f"{self.camera}/{self.name}" if self.camera else self.name


class Finding(NamedTuple):
    clip: str
    reason: str
    kind: str = "missing_partner"


class Listing(NamedTuple):
    clips: list[Clip]
    left_out: list[Finding]
    notes: list[str]


def clips_per_camera(clips: Iterable[Clip]) -> dict[str, int]:
    cameras: Counter[str] = Counter()
    for clip in clips:
        cameras.update([video.role for video in clip.videos] if clip.table else [clip.camera or "video"])
    return dict(sorted(cameras.items()))


def distinct(clips: Iterable[Clip]) -> int:
    return len({clip.name for clip in clips})


def unique_name(wanted: str, taken: set[str]) -> str:
    """Numbered if it is taken, in any letter case."""
    name, number = wanted, 1
    while name.lower() in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name.lower())
    return name
