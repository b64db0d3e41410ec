"""What is asked of one video file and what is known of it, free of the codec library."""

from typing import Literal, NamedTuple

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg")


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class Encoding(NamedTuple):
    """`check` only decodes; `transcode` encodes unless the file suits; `edges` encodes an edge map."""

    action: Literal["check", "transcode", "edges"] = "transcode"
    gop: int = 1
    crf: int = 12
    """0 is lossless."""
    preset: str = "ultrafast"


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
