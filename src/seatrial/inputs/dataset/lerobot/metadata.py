"""LeRobot v2.1 datasets: their metadata, and their episodes as clips."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from seatrial.config.encoding import Facts
from seatrial.errors import InputError
from seatrial.inputs.dataset.source.clips import Clip, Finding, Listing, Video
from seatrial.inputs.dataset.text import parse_json, read_text

INFO = "meta/info.json"
EPISODES = "meta/episodes.jsonl"
EPISODE_STATS = "meta/episodes_stats.jsonl"
VERSION = "v2.1"

Json = dict[str, Any]


class Metadata(NamedTuple):
    info: Json
    episodes: dict[int, Json]

    @property
    def cameras(self) -> list[str]:
        return [key for key, feature in self.info["features"].items() if feature["dtype"] == "video"]

    def table(self, episode: int) -> str:
        return self._path("data_path", episode)

    def video(self, episode: int, camera: str) -> str:
        return self._path("video_path", episode, camera)

    def _path(self, pattern: str, episode: int, camera: str = "") -> str:
        chunk = episode // self.info["chunks_size"]
        path = PurePosixPath(
            self.info[pattern].format(episode_chunk=chunk, episode_index=episode, video_key=camera)
        )
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"{pattern} leads out of the dataset")
        return str(path)


def read_metadata(folder: Path) -> Metadata:
    if not (folder / INFO).is_file():
        raise InputError(f"{folder} has no {INFO}, so it is no LeRobot dataset. Correct the dataset's path.")
    info = parse_json(read_text(folder / INFO), str(folder / INFO))
    version = info.get("codebase_version") if isinstance(info, dict) else None
    if version != VERSION:
        remedy = "GR00T's scripts/lerobot_conversion/convert_v3_to_v2.py" if version == "v3.0" else "lerobot"
        raise InputError(
            f"{folder} is a LeRobot {version} dataset; only {VERSION} is read. Convert it with {remedy}."
        )
    if not (folder / EPISODES).is_file():
        raise InputError(f"{folder / EPISODES} is missing. Fetch the dataset's whole meta folder.")
    try:
        rows = read_lines(folder / EPISODES)
        metadata = Metadata(
            info, {int(row["episode_index"]): row | {"length": int(row["length"])} for row in rows}
        )
        for episode in list(metadata.episodes)[:1]:
            metadata.table(episode)
            for camera in metadata.cameras:
                metadata.video(episode, camera)
        if len(metadata.episodes) != len(rows):
            raise ValueError("an episode_index is used twice")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder}/meta does not follow LeRobot {VERSION} ({error!r}). "
            "Correct info.json or episodes.jsonl."
        ) from None
    return metadata


def read_lines(file: Path) -> list[Json]:
    lines = enumerate(read_text(file).split("\n"), 1)
    return [parse_json(line, f"{file}, line {number},") for number, line in lines if line.strip()]


def as_lines(rows: Iterable[Json]) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def as_json(value: Json) -> bytes:
    return f"{json.dumps(value, indent=4)}\n".encode()


def episode_name(episode: int) -> str:
    return f"episode_{episode:06d}"


def episode_of(clip: Clip) -> int:
    return int(clip.name.rpartition("_")[2])


def list_clips(folder: Path, paths: Collection[str]) -> Listing:
    metadata = read_metadata(folder)
    listing = Listing([], [], [])
    cameras = metadata.cameras
    for episode, row in sorted(metadata.episodes.items()):
        table = metadata.table(episode)
        videos = [Video(path := metadata.video(episode, camera), path, camera) for camera in cameras]
        if absent := [path for path in (table, *(video.source for video in videos)) if path not in paths]:
            listing.left_out.append(Finding(episode_name(episode), f"it has no {' and no '.join(absent)}"))
        else:
            tasks = row.get("tasks") or []
            caption = "; ".join(map(str, tasks)) if isinstance(tasks, list) else str(tasks)
            listing.clips.append(Clip(episode_name(episode), "", tuple(videos), caption, table=table))
    return listing


def with_codecs(info: Json, cameras: Mapping[str, Facts]) -> Json:
    """info.json, describing each camera's videos as they now are."""
    features = dict(info["features"])
    for camera, facts in cameras.items():
        now = {"video.codec": facts.codec, "video.pix_fmt": facts.pixel_format}
        feature = dict(features[camera])
        # Older exports call the object video_info.
        for key in [key for key in ("info", "video_info") if key in feature] or ["info"]:
            feature[key] = (feature.get(key) or {}) | now
        features[camera] = feature
    return info | {"features": features}
