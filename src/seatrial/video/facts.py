"""What is known of one video. This module does not import the codec library."""

from fractions import Fraction
from typing import NamedTuple

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")
TOLERANCE = 1e-4
"""In seconds: lerobot's loader accepts a frame that is this close to the time that it asks for."""
NEAR = 0.4
"""In frame periods: a frame that is closer than this to its due time can only be meant for that time."""
PAST_THE_END = "it has no frame from"
"""How the fault starts if a span lies beyond the end of a file, which may itself be sound."""


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def frame_rate(fps: float) -> Fraction:
    """Return the exact rate, such as 30000/1001 for 29.97003."""
    return Fraction(fps).limit_denominator(1001)


class Span(NamedTuple):
    """One episode's part of a video that holds several."""

    start: float
    """In seconds."""
    frames: int
    fps: float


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
    """Whether it was not encoded as H.264, because that would change its values."""


class BadVideoError(Exception):
    """The file's own content is at fault, not the disk or the machine."""
