"""What is asked of one video file and what is known of it, free of the codec library."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Literal, NamedTuple

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")
MAX_GOP, MAX_CRF = 1000, 51
TOLERANCE = 1e-4
"""How many seconds from the time that it asks for lerobot's loader accepts a frame."""
NEAR = 0.4
"""A frame that is less than this share of a period from its due time can only be meant for that time."""

Preset = Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"]
RobotVersion = Literal["v2.1", "v3.0"]
"""The LeRobot versions that are written on request."""


def spelled_version(version: object) -> str:
    """Return `v3.0` for 3, 3.0 and V3."""
    number = str(version).strip().lower().removeprefix("v")
    return f"v{number}.0" if number.isdecimal() else f"v{number}"


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def frame_rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1001)


class Span(NamedTuple):
    """One episode's part of a video that holds several."""

    start: float
    """In seconds."""
    frames: int
    fps: float


class Encoding(NamedTuple):
    action: Literal["check", "cut", "transcode", "edges"] = "transcode"
    """`check` only decodes. `cut` gives a span a file of its own, without loss. `transcode` encodes unless
    the file suits. `edges` encodes an edge map."""
    gop: int = 1
    crf: int = 12
    """0 is lossless."""
    preset: str = "ultrafast"
    exact: bool = False
    """Whether the values are measurements, such as depth, which no coding may change."""
    fps: float = 0
    """The rate that the dataset states. Frames that come near it are put exactly on it."""

    @property
    def is_lossy(self) -> bool:
        return self.action == "transcode" and self.crf > 0

    def for_path(self, path: str, lossless: Iterable[str]) -> "Encoding":
        return self._replace(crf=0) if any(word.lower() in path.lower() for word in lossless) else self


DEFAULT = Encoding()


class Facts(NamedTuple):
    """What decoding every frame of a video showed."""

    frames: int
    width: int
    height: int
    codec: str
    pixel_format: str
    rotation: int
    black: bool
    frozen: bool
    container: str
    start: float
    """The time of the first frame in the source. A file that is written starts at 0."""
    seconds: float
    """From the first frame to the last."""
    uneven: bool
    """Whether the frame rate varies."""
    hidden: int
    """How many more frames the header counts than the file shows, as after a cut with an edit list."""
    exact: bool = False
    """Whether it is kept from H.264, which would change its values."""


class BadVideoError(Exception):
    """The file's own content is at fault, not the disk or the machine."""
