"""What a copy of a LeRobot dataset holds: its episodes in their new places, and its info.json."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seatrial.datasets.findings import UnreadableError
from seatrial.datasets.layouts.lerobot import description
from seatrial.datasets.layouts.lerobot import metadata as meta
from seatrial.datasets.layouts.lerobot.cameras import described, video_pattern
from seatrial.datasets.layouts.lerobot.inspection import Inspected, undeclared_columns
from seatrial.datasets.layouts.lerobot.metadata import V3, Dataset, Episode, Json
from seatrial.datasets.layouts.lerobot.stored_statistics import StatisticsReview
from seatrial.datasets.layouts.lerobot.tables import with_columns
from seatrial.datasets.output.entries import Copied, Footage
from seatrial.datasets.parquet import read_table

_ONLY_V2 = ("total_videos", "total_chunks")
_ONLY_V3 = {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
"""The keys of info.json that only one version has; those of v3.0 with lerobot's defaults."""


class KeptEpisode(NamedTuple):
    """An episode's place in the copy."""

    source: Episode
    inspected: Inspected
    number: int
    start: int
    """Its first row's index."""
    videos: tuple[Footage, ...]

    @property
    def changed(self) -> set[str]:
        """The columns that differ from the source's."""
        present = dict(self.inspected.schema.widths)
        moved = {
            "episode_index": self.number != self.source.number,
            "index": self.start != self.inspected.first_index,
        }
        return {
            *self.inspected.rewrite,
            *(name for name, differs in moved.items() if differs and name in present),
        }


@dataclass
class Copy:
    """All that the writers of both versions share."""

    dataset: Dataset
    digests: Mapping[str, str]
    """The source's files. A digest is empty if it is not known."""
    episodes: list[KeptEpisode]
    version: str
    statistics: StatisticsReview
    """What is known of the source's stored statistics."""

    def __post_init__(self) -> None:
        self._source_table = lru_cache(1)(lambda path: read_table(self.dataset.folder / path))

    @property
    def converts(self) -> bool:
        """Whether the copy goes from v2 to v3.0, or back."""
        return (self.version == V3) != (self.dataset.version == V3)

    @property
    def renumbered(self) -> bool:
        return [kept.source.number for kept in self.episodes] != list(range(len(self.dataset.episodes)))

    def copied(self, path: str) -> Copied:
        return Copied(self.dataset.folder / path, self.digests.get(path, ""))

    def dropped_columns(self, kept: KeptEpisode) -> list[str]:
        """The loader of v3.0 refuses a table with a column that is not among the features."""
        return undeclared_columns(self.dataset, kept.inspected.schema) if self.version == V3 else []

    def table(self, kept: KeptEpisode) -> pa.Table:
        """Return an episode's rows as the copy has them."""
        table, rows = self._source_table(kept.source.table), kept.source.rows
        table = table if rows is None else table.slice(rows.start, len(rows))
        table = table.drop_columns(self.dropped_columns(kept))
        frames = np.arange(table.num_rows)
        due = {
            "timestamp": frames / self.dataset.fps,
            "frame_index": frames,
            "episode_index": np.full_like(frames, kept.number),
            "index": kept.start + frames,
        }
        double = self.dataset.features.get("timestamp", {}).get("dtype") == "float64"
        dtypes = dict.fromkeys(due, "int64") | {"timestamp": "float64" if double else "float32"}
        return with_columns(table, {name: due[name] for name in due if name in kept.changed}, dtypes)

    @cached_property
    def info(self) -> Json:
        dataset, count = self.dataset, len(self.episodes)
        info: Json = dict(dataset.info) | {"codebase_version": self.version}
        if self.converts:
            info = {key: value for key, value in info.items() if key not in (*_ONLY_V2, *_ONLY_V3)}
            info["chunks_size"] = meta.CHUNK
            info |= (meta.V3_PATHS | _ONLY_V3) if self.version == V3 else meta.V2_PATHS
        footage = {
            camera: [kept.videos[place] for kept in self.episodes]
            for place, camera in enumerate(dataset.cameras)
        }
        if footage:
            info["video_path"] = video_pattern(info["video_path"], dataset.info["video_path"], footage)
        elif self.converts:
            info["video_path"] = None
        info["features"] = {
            key: described(feature, footage[key]) if key in footage else feature
            for key, feature in dataset.features.items()
            if feature["dtype"] != "video" or key in footage
        }
        info |= {
            "total_episodes": count,
            "total_frames": sum(kept.inspected.length for kept in self.episodes),
        }
        if dataset.tasks is not None:
            info["total_tasks"] = len(self.tasks)
        if self.version != V3:
            info |= {
                "total_videos": count * len(footage),
                "total_chunks": math.ceil(count / info["chunks_size"]),
            }
        if self.renumbered:
            info["splits"] = self._splits()
        return info

    @cached_property
    def tasks(self) -> dict[int, str]:
        """v3.0 finds a task by its row's place, so there a gap in the indices is filled."""
        tasks = self.dataset.tasks or {}
        every = range(max(tasks, default=-1) + 1) if self.version == V3 else sorted(tasks)
        return {index: tasks.get(index, f"(unused task {index})") for index in every}

    def _splits(self) -> Json:
        numbers, splits = [kept.source.number for kept in self.episodes], {}
        for name, span in description.splits_of(self.dataset).items():
            if span is None:
                reason = (
                    f"the split {name!r} is {self.dataset.info['splits'][name]!r}, not a range such as '0:50'"
                )
                raise UnreadableError(self.dataset.folder / meta.INFO, reason)
            low, high = bisect_left(numbers, span.start), bisect_left(numbers, span.stop)
            if low < high:
                splits[name] = f"{low}:{high}"
        return splits
