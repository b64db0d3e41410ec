"""Writing LeRobot v2.0 and v2.1: a table and a video for each episode, and JSON lines."""

from functools import partial

from seatrial.datasets.layouts.lerobot.cameras import entry_for
from seatrial.datasets.layouts.lerobot.copy import Copy, KeptEpisode
from seatrial.datasets.layouts.lerobot.copy_statistics import CopyStatistics
from seatrial.datasets.layouts.lerobot.feature_types import for_datasets_3
from seatrial.datasets.layouts.lerobot.metadata import EPISODE_STATS, EPISODES, TASKS, V2_1, as_lines, path_in
from seatrial.datasets.output.entries import Entry
from seatrial.datasets.parquet import as_bytes


def entries(copy: Copy) -> dict[str, Entry]:
    files: dict[str, Entry] = {}
    for kept in copy.episodes:
        differs = copy.converts or kept.changed or kept.inspected.unreadable_types
        table = partial(_table, copy, kept) if differs else copy.copied(kept.source.table)
        files[path_in(copy.info, "data_path", kept.number)] = table
        for camera, video in zip(copy.dataset.cameras, kept.videos, strict=True):
            path = path_in(copy.info, "video_path", kept.number, camera)
            files[path] = entry_for(video, path)
    files[EPISODES] = as_lines(
        {"episode_index": kept.number, "tasks": kept.source.tasks, "length": kept.inspected.length}
        | (kept.source.extra or {})
        for kept in copy.episodes
    )
    if copy.converts and copy.dataset.tasks is not None:
        files[TASKS] = as_lines({"task_index": index, "task": task} for index, task in copy.tasks.items())
    if copy.version == V2_1:
        files[EPISODE_STATS] = lambda: as_lines(
            {"episode_index": number, "stats": found}
            for number, found in enumerate(CopyStatistics(copy).by_episode())
        )
    return files


def _table(copy: Copy, kept: KeptEpisode) -> bytes:
    table = copy.table(kept)
    if copy.converts:  # pandas' metadata describes all the rows of the shared table
        stated = table.schema.metadata or {}
        table = table.replace_schema_metadata({key: stated[key] for key in stated if key != b"pandas"})
    return as_bytes(for_datasets_3(table))
