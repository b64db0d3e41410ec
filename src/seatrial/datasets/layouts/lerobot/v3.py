"""Reading LeRobot v3.0, where episodes share files and the metadata is parquet."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Set
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from seatrial.datasets.findings import LEROBOT, DataFinding, UnreadableError
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODE_TABLES,
    TASK_TABLE,
    Dataset,
    Episode,
    Json,
    Segment,
    episode_name,
    filled,
)
from seatrial.datasets.layouts.lerobot.v2 import DEFINED, set_episodes, set_tasks, tasks_of
from seatrial.datasets.parquet import batches, read_table

DEFINED_PREFIXES = (
    "data/",
    "dataset_from_index",
    "dataset_to_index",
    "meta/episodes/",
    "videos/",
    "stats/",
    "__index",
)
"""The prefixes of the columns that v3.0 defines for an episode, besides those of v2."""
LATEST_START_SECONDS = 1e9
"""A later time than this cannot be one within a video."""


class RowRun(NamedTuple):
    """Rows that follow each other in one table and name the same episode."""

    label: int
    """Their episode_index."""
    table: str
    rows: range
    position: int
    """The first row's position in all tables laid end to end, as the loader reads them."""


def read(dataset: Dataset, paths: Collection[str]) -> None:
    listed, stated = [], {}
    for row in _rows(dataset, lambda column: not column.startswith("stats/")):
        listed.append(_episode(dataset, row))
        stated[listed[-1].number] = range(int(row["dataset_from_index"]), int(row["dataset_to_index"]))
    set_episodes(dataset, listed, EPISODE_TABLES.rstrip("/"))
    _find_rows(dataset, paths, stated)
    if TASK_TABLE in paths:
        _read_tasks(dataset)


def _rows(dataset: Dataset, wanted: Callable[[str], bool]) -> Iterator[Json]:
    files = [file for file in (dataset.folder / EPISODE_TABLES).glob("*/*.parquet") if file.name[0] != "."]
    if not files:
        raise UnreadableError(dataset.folder / EPISODE_TABLES, "it holds no table of episodes")
    for file in sorted(files):
        for batch in batches(file, wanted, size=256):
            yield from batch.to_pylist()


def _episode(dataset: Dataset, row: Json) -> Episode:
    def path(pattern: str, prefix: str, camera: str = "") -> str:
        place = {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
        return sys.intern(filled(dataset.info, pattern, video_key=camera, **place))

    def segment(camera: str) -> Segment:
        start, end = (float(row[f"videos/{camera}/{side}_timestamp"]) for side in ("from", "to"))
        if not (0 <= start < LATEST_START_SECONDS and math.isfinite(end)):
            raise ValueError(f"episode {row['episode_index']} lies from {start} to {end} s in {camera}")
        return Segment(path("video_path", f"videos/{camera}", camera), start, end)

    return Episode(
        int(row["episode_index"]),
        int(row["length"]),
        tasks_of(row),
        path("data_path", "data"),
        tuple(map(segment, dataset.cameras)),
        range(0),
        {
            key: value
            for key, value in row.items()
            if key not in DEFINED and not key.startswith(DEFINED_PREFIXES)
        }
        or None,
    )


def _find_rows(dataset: Dataset, paths: Collection[str], stated: dict[int, range]) -> None:
    """Find each episode's rows as the loader does, by their episode_index, and compare with `stated`."""
    tops = {episode.table.split("/")[0] for episode in dataset.episodes}
    tables = sorted(path for path in paths if path.endswith(".parquet") and path.split("/")[0] in tops)
    runs, all_readable = _runs(dataset, tables)
    all_readable &= all(episode.table in paths for episode in dataset.episodes)
    times = Counter(run.label for run in runs)
    found = {run.label: run for run in runs if times[run.label] == 1}
    if found.keys() != stated.keys():
        found = _by_position(dataset.episodes, runs) or found
    for place, episode in enumerate(dataset.episodes):
        if run := found.get(episode.number):
            dataset.episodes[place] = episode._replace(table=run.table, rows=run.rows)
            actual, said = range(run.position, run.position + len(run.rows)), stated[episode.number]
            if run.table != episode.table:
                _misplaced(dataset, episode, f"its rows are in {run.table}, not in {episode.table} as stated")
            if all_readable and actual != said:
                reason = f"its rows are {actual.start}:{actual.stop} of the dataset, but dataset_from_index "
                _misplaced(dataset, episode, f"{reason}and dataset_to_index say {said.start}:{said.stop}")
    _report_unlisted_rows(dataset, runs, found, stated.keys())


def _report_unlisted_rows(
    dataset: Dataset, runs: list[RowRun], found: dict[int, RowRun], listed: Set[int]
) -> None:
    used = {episode.table for episode in dataset.episodes}
    for label in sorted({run.label for run in runs if run.table in used} - listed):
        if found.keys() != listed or all(label != run.label for run in found.values()):
            reason = f"the tables hold rows of it, but {EPISODE_TABLES} does not list it"
            dataset.findings.append(DataFinding(episode_name(label), reason, "unlisted", (LEROBOT,), True))


def _misplaced(dataset: Dataset, episode: Episode, reason: str) -> None:
    advice = f"Correct its row in {EPISODE_TABLES}."
    dataset.findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), True, advice))


def _runs(dataset: Dataset, tables: list[str]) -> tuple[list[RowRun], bool]:
    """Return the runs, and whether every table could be read. The episodes' checks report one that cannot."""
    runs: list[RowRun] = []
    position, all_readable = 0, True
    for table in tables:
        starts, labels, count = list[int](), list[int](), 0
        try:
            for batch in batches(dataset.folder / table, "episode_index".__eq__):
                column = np.asarray(batch["episode_index"].to_pylist(), np.int64).reshape(batch.num_rows)
                before = labels[-1] if labels else column[0] - 1
                for change in np.flatnonzero(np.diff(column, prepend=before)).tolist():
                    starts.append(count + change)
                    labels.append(int(column[change]))
                count += batch.num_rows
        except (UnreadableError, LookupError, TypeError, ValueError):
            all_readable = False
            continue
        spans = map(range, starts, [*starts[1:], count])
        runs += [
            RowRun(label, table, rows, position + rows.start)
            for label, rows in zip(labels, spans, strict=True)
        ]
        position += count
    return runs, all_readable


def _by_position(episodes: list[Episode], runs: list[RowRun]) -> dict[int, RowRun]:
    """Find the episodes by their lengths, if those account for every row. A bad merge repeats labels."""
    if sum(episode.length for episode in episodes) != sum(len(run.rows) for run in runs):
        return {}
    found, remaining, run = {}, iter(runs), None
    for episode, end in zip(episodes, accumulate(episode.length for episode in episodes), strict=True):
        start = end - episode.length
        if run is None or start == run.position + len(run.rows):
            run = next(remaining, None)
        if run is None or end > run.position + len(run.rows):
            return {}
        found[episode.number] = run._replace(
            rows=run.rows[start - run.position : end - run.position], position=start
        )
    return found


def _read_tasks(dataset: Dataset) -> None:
    """The loader takes a task's text from the index of the pandas frame, and finds it by its row's place."""
    table = read_table(dataset.folder / TASK_TABLE)
    index = [
        name
        for name in (table.schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(name, str)
    ]
    text = next((name for name in ("task", *index) if name in table.column_names), "task")
    numbers = [int(number) for number in table["task_index"].to_pylist()]
    set_tasks(dataset, list(zip(numbers, table[text].to_pylist(), strict=True)), TASK_TABLE)
    if text not in index or numbers != list(range(len(numbers))):
        reason = "the loader needs the texts as the frame's index, and task_index to count the rows from 0"
        dataset.findings.append(DataFinding(TASK_TABLE, reason, "bad_metadata", (LEROBOT,), repaired=True))


def episode_statistics(dataset: Dataset) -> Iterator[tuple[int, Json]]:
    for row in _rows(dataset, lambda column: column == "episode_index" or column.startswith("stats/")):
        number, statistics = row.pop("episode_index"), defaultdict[str, Json](dict)
        for column, value in row.items():
            feature, _, measure = column.removeprefix("stats/").rpartition("/")
            if value is not None:
                statistics[feature][measure] = value
        yield int(number), dict(statistics)
