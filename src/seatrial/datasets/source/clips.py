"""A source's files, matched into clips."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from seatrial.config.encoding import Encoding, Span
from seatrial.datasets.findings import Finding
from seatrial.datasets.lerobot.metadata import Dataset, Episode


class Video(NamedTuple):
    source: str
    target: str
    """Its path in the staged tree; in a LeRobot dataset, what it is known by."""
    role: str = "video"
    """`video`, `hdmap`, or a LeRobot camera key."""
    edges: bool = False
    """Whether the staged video is an edge map derived from the source."""
    span: Span | None = None
    """Its part of a source that holds several episodes."""


class Clip(NamedTuple):
    name: str
    camera: str
    videos: tuple[Video, ...]
    caption: str | None = None
    label: int | None = None
    episode: Episode | None = None
    file: str | None = None
    """In the `files` layout, a clip is this one file."""

    @property
    def title(self) -> str:
        return f"{self.camera}/{self.name}" if self.camera else self.name


class Listing(NamedTuple):
    clips: list[Clip]
    left_out: list[Finding]
    notes: list[str]
    robot: Dataset | None = None
    """The metadata of a LeRobot source."""


def clips_per_camera(clips: Iterable[Clip]) -> dict[str, int]:
    cameras: Counter[str] = Counter()
    for clip in clips:
        if clip.videos:
            cameras.update(
                [video.role for video in clip.videos] if clip.episode else [clip.camera or "video"]
            )
    return dict(sorted(cameras.items()))


def distinct(clips: Iterable[Clip]) -> int:
    return len({clip.name for clip in clips})


def unique_name(wanted: str, taken: set[str]) -> str:
    """Return the name, with a number if it is taken in any letter case."""
    name, number = wanted, 1
    while name.lower() in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name.lower())
    return name


def for_robot(encoding: Encoding, video: Video, listing: Listing) -> Encoding:
    """Return the encoding with what a LeRobot dataset's metadata says of the video."""
    if listing.robot is None:
        return encoding
    return encoding._replace(exact=listing.robot.is_depth(video.role), fps=listing.robot.fps)
