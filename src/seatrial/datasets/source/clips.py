"""A source's files, matched into clips."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from seatrial.datasets.findings import DataFinding
from seatrial.video.encoding import Encoding
from seatrial.video.facts import Facts, Span


class Video(NamedTuple):
    source: str
    target: str
    """Its path in the staged tree. Where a layout numbers its files anew, this only identifies it."""
    role: str = "video"
    """What messages call it, such as `video`, `hdmap` or a camera's name."""
    camera: str = ""
    """Given where one clip has videos of several cameras."""
    span: Span | None = None
    """Its part of a source file that holds several clips."""
    edges: bool = False
    """Whether the staged video is an edge map derived from the source."""
    may_stand_still: bool = False
    """Whether it is normal that none of its frames differs from the first."""
    exact: bool = False
    """Whether the dataset says that its values are measurements, such as depth."""
    fps: float = 0
    """The frame rate that the dataset states, or 0."""

    def adapt(self, encoding: Encoding) -> Encoding:
        """Add to an encoding what the dataset says of this video."""
        return encoding._replace(exact=self.exact, fps=self.fps)


class Clip(NamedTuple):
    """One sample of a dataset: a clip, a robot's episode, or a plain file."""

    name: str
    camera: str
    videos: tuple[Video, ...]
    caption: str | None = None
    label: int | None = None
    file: str | None = None
    """The path of a plain file, which has no videos."""

    @property
    def title(self) -> str:
        return f"{self.camera}/{self.name}" if self.camera else self.name


class Listing(NamedTuple):
    """The clips that a source's file names and metadata describe, before any video is decoded."""

    clips: list[Clip]
    left_out: list[DataFinding]
    notes: list[str]
    findings: Sequence[DataFinding] = ()
    """Faults of the metadata that leave no clip out."""
    details: Any = None
    """What the layout keeps for its own later steps. Nothing else reads it."""


class Selection(NamedTuple):
    """The clips that can be used, once their videos have been decoded."""

    clips: list[Clip]
    left_out: list[DataFinding]
    facts: dict[Video, Facts]
    findings: Sequence[DataFinding] = ()
    """What the layout's own checks found, apart from the reasons for leaving clips out."""
    notes: Sequence[str] = ()
    details: Any = None
    """What the layout keeps for its own later steps. Nothing else reads it."""

    @property
    def corrupt(self) -> list[DataFinding]:
        """The reasons for leaving out clips that the trainer would have failed on."""
        return [finding for finding in self.left_out if finding.is_grave]


def clips_per_camera(clips: Iterable[Clip]) -> dict[str, int]:
    cameras: Counter[str] = Counter()
    for clip in clips:
        cameras.update({video.camera or clip.camera or "video" for video in clip.videos})
    return dict(sorted(cameras.items()))


def count_distinct(clips: Iterable[Clip]) -> int:
    """Count the clips, with the views of one clip from several cameras as one."""
    return len({clip.name for clip in clips})


def unique_name(wanted: str, taken: set[str]) -> str:
    """Return the name, with a number if it is taken in any letter case, and add it to `taken`."""
    name, number = wanted, 1
    while name.lower() in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name.lower())
    return name
