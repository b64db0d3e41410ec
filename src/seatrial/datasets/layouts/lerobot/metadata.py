"""A LeRobot dataset's metadata, in the same terms for every version."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from seatrial.datasets.findings import DataFinding
from seatrial.files import GIT_LFS_POINTER

INFO = "meta/info.json"
MODALITY = "meta/modality.json"
STATS = "meta/stats.json"
TRAINER_STATISTICS = (STATS, "meta/relative_stats.json")
"""GR00T writes these at every start."""
EPISODES = "meta/episodes.jsonl"
EPISODE_STATS = "meta/episodes_stats.jsonl"
TASKS = "meta/tasks.jsonl"
EPISODE_TABLES = "meta/episodes/"
TASK_TABLE = "meta/tasks.parquet"

V2_0, V2_1, V3 = "v2.0", "v2.1", "v3.0"
CHUNK = 1000
MOST_CHANNELS = 4
V2_PATHS = {
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}
V3_PATHS = {
    "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
STATE, ACTION = "observation.state", "action"

Json = dict[str, Any]


class Segment(NamedTuple):
    """Where an episode's frames of one camera lie. The times are given in v3.0, whose files are shared."""

    path: str
    start: float | None = None
    end: float = 0

    @property
    def is_known(self) -> bool:
        """False if the metadata has no usable number for its file or its start."""
        return bool(self.path) and (self.start is None or self.start >= 0)


class Episode(NamedTuple):
    number: int
    length: int
    """As the metadata states it."""
    tasks: tuple[str, ...]
    table: str
    videos: tuple[Segment, ...]
    """One for each of the dataset's cameras."""
    rows: range | None = None
    """Its rows in a table that it shares; None if the whole table is its own."""
    extra: Json | None = None
    """The fields of its metadata that the format does not define."""

    @property
    def name(self) -> str:
        return episode_name(self.number)


@dataclass
class Dataset:
    folder: Path
    info: Json
    cameras: list[str]
    """The video features, less those that have no files and that no trainer opens."""
    modality: Json | None
    episodes: list[Episode] = field(default_factory=list)
    """In the order of their numbers."""
    tasks: dict[int, str] | None = None
    """None if the dataset has no list of them."""
    findings: list[DataFinding] = field(default_factory=list)
    """What reading the metadata showed to be wrong."""
    notes: list[str] = field(default_factory=list)

    @property
    def version(self) -> str:
        return str(self.info["codebase_version"])

    @property
    def fps(self) -> float:
        return float(self.info.get("fps", 30))  # as GR00T assumes

    @property
    def features(self) -> dict[str, Json]:
        return dict(self.info["features"])

    @cached_property
    def episodes_by_name(self) -> dict[str, Episode]:
        return {episode.name: episode for episode in self.episodes}

    @cached_property
    def tops(self) -> set[str]:
        """The top folders that hold the episodes' tables and videos."""
        first = list(islice((e for e in self.episodes if all(video.path for video in e.videos)), 1))
        paths = [path for episode in first for path in (episode.table, *(v.path for v in episode.videos))]
        return {path.split("/")[0] for path in paths}

    def is_depth(self, camera: str) -> bool:
        stated = video_info(self.features[camera])
        return bool(stated.get("is_depth_map") or stated.get("video.is_depth_map"))


def dataset_prefixes(folder: Path, paths: Collection[str]) -> list[str]:
    """Return where LeRobot datasets lie in a folder, as prefixes of their files' paths."""
    prefixes = []
    for path in paths:
        if f"/{path}".endswith(f"/{INFO}"):
            # Without its zero bytes a file in UTF-16 is found too, and reading it then fails by name.
            content = (folder / path).read_bytes().replace(b"\0", b"")
            if b"codebase_version" in content or content.startswith(GIT_LFS_POINTER):
                prefixes.append(path.removesuffix(INFO))
    return prefixes


def video_features(info: Json) -> list[str]:
    return [key for key, feature in info["features"].items() if feature["dtype"] == "video"]


def info_keys(feature: Json) -> list[str]:
    """Return the keys that describe a camera's videos. Older exports have `video_info` for `info`."""
    return [key for key in ("info", "video_info") if isinstance(feature.get(key), dict)]


def video_info(feature: Json) -> Json:
    return {name: value for key in info_keys(feature) for name, value in feature[key].items()}


def side_positions(feature: Json) -> tuple[int, int] | None:
    """Return where a camera's `shape` has the height and the width; the channels come first or last."""
    shape, names = feature.get("shape"), feature.get("names")
    if not (isinstance(shape, list) and len(shape) in (2, 3) and all(isinstance(n, int) for n in shape)):
        return None
    if len(shape) == 3 and shape[0] <= MOST_CHANNELS < shape[2]:
        return 1, 2
    return (1, 0) if isinstance(names, list) and names[:2] == ["width", "height"] else (0, 1)


def stated_sizes(feature: Json) -> set[tuple[int, int]]:
    """Return each width and height that a camera's feature states; a sound one states one."""
    stated, sizes = video_info(feature), set()
    if positions := side_positions(feature):
        sizes.add((feature["shape"][positions[1]], feature["shape"][positions[0]]))
    if all(isinstance(stated.get(side), int) for side in ("video.width", "video.height")):
        sizes.add((stated["video.width"], stated["video.height"]))
    return sizes


def path_in(info: Json, pattern: str, number: int, camera: str = "") -> str:
    """Return the path of an episode's file in v2, or of the file of that number in v3.0."""
    chunk, file = divmod(number, info["chunks_size"])
    places = {"episode_chunk": chunk, "episode_index": number, "chunk_index": chunk, "file_index": file}
    return filled(info, pattern, video_key=camera, **places)


def filled(info: Json, pattern: str, **values: object) -> str:
    """Fill in the path pattern that info.json has under the key `pattern`."""
    path = PurePosixPath(info[pattern].format(**values))
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{pattern} leads out of the dataset")
    return str(path)


def whole_number(value: object) -> int | None:
    """Return the value as an index or a count, or None if it is none, such as NaN or null."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return int(number) if number.is_integer() else None


def shown(value: object) -> str:
    """Return a cell's value for a message. pandas stores NaN as null, and reads null as NaN."""
    return "NaN" if value is None or value != value else repr(value)


def episode_name(number: int) -> str:
    return f"episode_{number:06d}"


def as_lines(rows: Iterable[Json]) -> bytes:
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def as_json(value: Json) -> bytes:
    return f"{json.dumps(value, indent=4)}\n".encode()
