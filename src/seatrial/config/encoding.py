"""What is asked of one video file and what is known of it, free of the codec library."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")
MAX_GOP, MAX_CRF = 1000, 51

Preset = Literal["ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow"]


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class Encoding(NamedTuple):
    """`check` only decodes; `transcode` encodes unless the file suits; `edges` encodes an edge map."""

    action: Literal["check", "transcode", "edges"] = "transcode"
    gop: int = 1
    crf: int = 12
    """0 is lossless."""
    preset: str = "ultrafast"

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


class BadVideoError(Exception):
    """The file's own content is at fault, not the disk or the machine."""
