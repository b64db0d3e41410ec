"""Writing LeRobot v3.0: tables that episodes share, and metadata that says where each episode lies."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seatrial.datasets.layouts.lerobot.cameras import entry_for
from seatrial.datasets.layouts.lerobot.copy import Copy, KeptEpisode
from seatrial.datasets.layouts.lerobot.copy_statistics import CopyStatistics
from seatrial.datasets.layouts.lerobot.metadata import EPISODE_TABLES, TASK_TABLE, Json, path_in
from seatrial.datasets.output.entries import Entry, Made
from seatrial.datasets.parquet import as_bytes, row_count

TABLE_BYTES = 100 << 20
EPISODES_AT_ONCE = 1000


def entries(copy: Copy) -> dict[str, Entry]:
    files: dict[str, Entry] = {}
    rows = [
        {"episode_index": kept.number, "tasks": list(kept.source.tasks), "length": kept.inspected.rows}
        | {"dataset_from_index": kept.start, "dataset_to_index": kept.start + kept.inspected.rows}
        | _file_position(copy, "meta/episodes", 0)
        | (kept.source.extra or {})
        for kept in copy.episodes
    ]
    for number, group in enumerate(_by_table(copy)):
        files[path_in(copy.info, "data_path", number)] = _table_entry(copy, group)
        for kept in group:
            rows[kept.number] |= _file_position(copy, "data", number)
    for place, camera in enumerate(copy.dataset.cameras):
        numbers: dict[object, int] = {}
        for kept in copy.episodes:
            video, segment = kept.videos[place], kept.source.videos[place]
            number = numbers.setdefault(kept.number if video.cut else segment.path, len(numbers))
            path = path_in(copy.info, "video_path", number, camera)
            files[path] = entry_for(video, path)
            start = 0 if video.cut else video.start + kept.inspected.shifts[place]
            times = {"from_timestamp": start, "to_timestamp": start + kept.inspected.rows / copy.dataset.fps}
            rows[kept.number] |= _file_position(copy, f"videos/{camera}", number)
            rows[kept.number] |= {f"videos/{camera}/{name}": float(time) for name, time in times.items()}
    files[f"{EPISODE_TABLES}chunk-000/file-000.parquet"] = Made(partial(_write_episodes, copy, rows))
    if copy.dataset.tasks is not None:
        files[TASK_TABLE] = partial(_tasks, copy)
    return files


def _file_position(copy: Copy, prefix: str, number: int) -> Json:
    """Return the columns by which an episode's row names the file with this number."""
    chunk, file = divmod(number, copy.info["chunks_size"])
    return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


def _by_table(copy: Copy) -> Iterator[list[KeptEpisode]]:
    """Keep the source's tables apart. Those of v2, one for each episode, are joined up to the usual size."""
    filled = 0

    def table_of(kept: KeptEpisode) -> object:
        nonlocal filled
        if not copy.converts:
            return kept.source.table
        filled += (copy.dataset.folder / kept.source.table).stat().st_size
        return filled // TABLE_BYTES, kept.inspected.schema

    return (list(group) for _, group in groupby(copy.episodes, table_of))


def _table_entry(copy: Copy, group: list[KeptEpisode]) -> Entry:
    """Return the source's table if it holds exactly these episodes, unchanged, and else a new one."""
    path, first = group[0].source.table, group[0].start
    in_place = all(
        not (kept.changed or copy.dropped_columns(kept))
        and kept.source.rows == range(kept.start - first, kept.start - first + kept.inspected.rows)
        for kept in group
    )
    if in_place and row_count(copy.dataset.folder / path) == sum(kept.inspected.rows for kept in group):
        return copy.copied(path)
    return Made(partial(_write_table, copy, group))


def _write_table(copy: Copy, group: list[KeptEpisode], output: Path) -> None:
    schema = copy.table(group[0]).schema
    with output.open("xb") as file, pq.ParquetWriter(file, schema) as writer:
        for kept in group:
            writer.write_table(copy.table(kept).select(schema.names).cast(schema, safe=False))


def _write_episodes(copy: Copy, rows: list[Json], output: Path) -> None:
    whole = (
        row | _statistics_columns(found)
        for row, found in zip(rows, CopyStatistics(copy).by_episode(), strict=True)
    )
    parts = []
    while part := list(islice(whole, EPISODES_AT_ONCE)):
        names = dict.fromkeys(name for row in part for name in row)
        parts.append(pa.table({name: [row.get(name) for row in part] for name in names}))
    with output.open("xb") as file:
        file.write(as_bytes(pa.concat_tables(parts, promote_options="permissive")))


def _statistics_columns(statistics: Json) -> dict[str, Any]:
    return {
        f"stats/{key}/{name}": np.atleast_1d(value).tolist()
        for key, found in statistics.items()
        for name, value in found.items()
    }


def _tasks(copy: Copy) -> bytes:
    import pandas as pd  # slow to import; the loader needs pandas' metadata, which makes the texts the index

    texts = pd.Index(list(copy.tasks.values()), name="task", dtype=object)
    return as_bytes(pa.Table.from_pandas(pd.DataFrame({"task_index": list(copy.tasks)}, index=texts)))
