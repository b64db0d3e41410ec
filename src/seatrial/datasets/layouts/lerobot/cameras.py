"""The videos of a copy, and metadata that describes them as they now are."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath

from seatrial.datasets.layouts.lerobot.metadata import Json, info_keys, side_positions, stated_sizes
from seatrial.datasets.output.entries import Entry, Footage, Made
from seatrial.errors import InputError
from seatrial.video.remux import as_matroska

MP4_SUFFIXES = (".mp4", ".m4v", ".mov")


def video_pattern(pattern: str, source: str, footage: Mapping[str, Sequence[Footage]]) -> str:
    """Return `video_path` for the copy. All cameras share its suffix, so one kept as it is decides."""
    videos = [video for camera in footage.values() for video in camera]
    all_in_mp4 = all(video.facts and video.facts.container == "mp4" for video in videos)
    mp4 = all_in_mp4 and any(video.written for video in videos)
    return str(PurePosixPath(pattern).with_suffix(".mp4" if mp4 else PurePosixPath(source).suffix))


def entry_for(video: Footage, path: str) -> Entry:
    """Return the video in the container that its path names."""
    suffix = PurePosixPath(path).suffix.lower()
    if not video.written or suffix in MP4_SUFFIXES:
        return video.file
    if suffix == ".mkv":
        return Made(partial(as_matroska, video.file.file))
    raise InputError(
        f"A camera that must stay exact keeps the dataset's {suffix} files, which cannot hold the others as "
        "H.264. Store the videos as .mkv, or set `dataset.transcode: false`."
    )


def described(feature: Json, videos: Sequence[Footage]) -> Json:
    """Return the camera's feature with the codec of its videos, and their size if they all have one."""
    every = [video.facts for video in videos if video.facts]
    if not every:
        return feature
    first, feature = every[0], dict(feature)
    now: Json = {"video.codec": first.codec, "video.pix_fmt": first.pixel_format}
    sizes = {(facts.width, facts.height) for facts in every}
    if len(sizes) == 1 and stated_sizes(feature) - sizes and not any(facts.rotation % 180 for facts in every):
        now |= {"video.width": first.width, "video.height": first.height}
        if positions := side_positions(feature):
            sides = dict(zip(positions, (first.height, first.width), strict=True))
            feature["shape"] = [sides.get(place, side) for place, side in enumerate(feature["shape"])]
    for key in info_keys(feature) or ["info"]:
        stated = feature[key] if info_keys(feature) else {}
        feature[key] = stated | now
        if "has_audio" in stated and all(video.written for video in videos):
            feature[key]["has_audio"] = False
    return feature
