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
    shown,
    whole_number,
)
from seatrial.datasets.layouts.lerobot.v2 import DEFINED, set_episodes, set_tasks, tasks_of
from seatrial.datasets.parquet import batches, read_table
from seatrial.text import some
from seatrial.video.facts import TOLERANCE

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
UNLABELLED = -1
"""The label of rows whose episode_index is NaN."""
UNKNOWN_LENGTH = -1
_FILE_COLUMNS = ("chunk_index", "file_index")
_LISTING = EPISODE_TABLES.rstrip("/")
_CORRECT_ROW = f"Correct its row in {_LISTING}."


class RowRun(NamedTuple):
    """Rows that follow each other in one table and name the same episode."""

    label: int
    """Their episode_index."""
    table: str
    rows: range
    position: int
    """The first row's position in all tables laid end to end, as the loader reads them."""


def read(dataset: Dataset, paths: Collection[str]) -> None:
    rows = _rows(dataset, lambda column: not column.startswith("stats/"))
    listed, stated, floats, found_before = [], {}, set[str](), len(dataset.findings)
    for place, cells in enumerate(rows):
        row = _EpisodeRow(dataset, cells, place)
        listed.append(row.episode())
        stated[row.number] = row.stated_rows()
        floats |= row.floats
    if floats and len(dataset.findings) == found_before:  # else NaN has made floats of them
        reason = f"it stores {some(sorted(floats))} as floats, and the loader needs whole numbers"
        dataset.findings.append(
            DataFinding(_LISTING, reason, "bad_index", (LEROBOT,), True, "Store integers.")
        )
    set_episodes(dataset, listed, _LISTING)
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


class _EpisodeRow:
    """Reads an episode's row of meta/episodes, with a finding for each cell that has no usable number."""

    def __init__(self, dataset: Dataset, cells: Json, place: int) -> None:
        self.dataset, self.cells = dataset, cells
        number = whole_number(cells["episode_index"])
        self.number = place if number is None else number  # the loader finds an episode by its place
        self.floats = {c for c in cells if c.endswith(_FILE_COLUMNS) and isinstance(cells[c], float)}
        """The columns that name a file by a float, which the path's pattern cannot format."""

    def episode(self) -> Episode:
        for column in ("episode_index", *(f"meta/episodes/{name}" for name in _FILE_COLUMNS)):
            if column in self.cells:
                self._index(column)
        length = self._index("length")
        extra = {
            key: value
            for key, value in self.cells.items()
            if key not in DEFINED and not key.startswith(DEFINED_PREFIXES)
        }
        return Episode(
            self.number,
            UNKNOWN_LENGTH if length is None else length,
            tasks_of(self.cells),
            self._path("data_path", "data"),
            tuple(map(self._segment, self.dataset.cameras)),
            range(0),
            extra or None,
        )

    def stated_rows(self) -> range | None:
        start, stop = self._index("dataset_from_index"), self._index("dataset_to_index")
        return None if start is None or stop is None else range(start, stop)

    def _index(self, column: str) -> int | None:
        number = whole_number(self.cells[column])
        if number is None:
            self._report(column, "bad_index")
        return number

    def _time(self, column: str) -> float | None:
        value = self.cells[column]
        if isinstance(value, int | float) and -TOLERANCE <= value < LATEST_START_SECONDS:
            return max(0.0, value)
        self._report(column, "bad_metadata")
        return None

    def _report(self, column: str, kind: str) -> None:
        """An episode whose frames are not found after all is left out, with this finding as the reason."""
        reason = f"its {column} in {_LISTING} is {shown(self.cells[column])}"
        finding = DataFinding(episode_name(self.number), reason, kind, (LEROBOT,), True, _CORRECT_ROW)
        self.dataset.findings.append(finding)

    def _path(self, pattern: str, prefix: str, camera: str = "") -> str:
        """Return the file that the row names, or nothing if it names none."""
        place = {name: self._index(f"{prefix}/{name}") for name in _FILE_COLUMNS}
        if None in place.values():
            return ""
        return sys.intern(filled(self.dataset.info, pattern, video_key=camera, **place))

    def _segment(self, camera: str) -> Segment:
        path = self._path("video_path", f"videos/{camera}", camera)
        start, end = (self._time(f"videos/{camera}/{side}_timestamp") for side in ("from", "to"))
        if start is None:
            return Segment(path, math.nan)
        if end is None:
            end = start + (whole_number(self.cells["length"]) or 0) / self.dataset.fps
        return Segment(path, start, end)


def _find_rows(dataset: Dataset, paths: Collection[str], stated: dict[int, range | None]) -> None:
    """Find each episode's rows as the loader does, by their episode_index, and compare with `stated`."""
    first_table = filled(dataset.info, "data_path", chunk_index=0, file_index=0)
    tops = {(episode.table or first_table).split("/")[0] for episode in dataset.episodes}
    tables = sorted(path for path in paths if path.endswith(".parquet") and path.split("/")[0] in tops)
    runs, all_readable = _runs(dataset, tables)
    all_readable &= all(episode.table in paths for episode in dataset.episodes if episode.table)
    times = Counter(run.label for run in runs)
    found = {run.label: run for run in runs if times[run.label] == 1}
    if found.keys() != stated.keys():
        found = _by_position(dataset.episodes, runs) or found
    for place, episode in enumerate(dataset.episodes):
        if run := found.get(episode.number):
            length = len(run.rows) if episode.length == UNKNOWN_LENGTH else episode.length
            dataset.episodes[place] = episode._replace(table=run.table, rows=run.rows, length=length)
            actual, said = range(run.position, run.position + len(run.rows)), stated[episode.number]
            if episode.table and run.table != episode.table:
                _misplaced(dataset, episode, f"its rows are in {run.table}, not in {episode.table} as stated")
            if all_readable and said is not None and actual != said:
                reason = f"its rows are {actual.start}:{actual.stop} of the dataset, but dataset_from_index "
                _misplaced(dataset, episode, f"{reason}and dataset_to_index say {said.start}:{said.stop}")
        elif not episode.table:
            dataset.episodes[place] = episode._replace(table=first_table)
    _report_unlisted_rows(dataset, runs, found, stated.keys())


def _report_unlisted_rows(
    dataset: Dataset, runs: list[RowRun], found: dict[int, RowRun], listed: Set[int]
) -> None:
    used = {episode.table for episode in dataset.episodes}
    for label in sorted({run.label for run in runs if run.table in used} - listed - {UNLABELLED}):
        if found.keys() != listed or all(label != run.label for run in found.values()):
            reason = f"the tables hold rows of it, but {EPISODE_TABLES} does not list it"
            dataset.findings.append(DataFinding(episode_name(label), reason, "unlisted", (LEROBOT,), True))


def _misplaced(dataset: Dataset, episode: Episode, reason: str) -> None:
    dataset.findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), True, _CORRECT_ROW))


def _runs(dataset: Dataset, tables: list[str]) -> tuple[list[RowRun], bool]:
    """Return the runs, and whether every table could be read. The episodes' checks report one that cannot."""
    runs: list[RowRun] = []
    position, all_readable = 0, True
    for table in tables:
        starts, labels, count = list[int](), list[int](), 0
        try:
            for batch in batches(dataset.folder / table, "episode_index".__eq__):
                numbers = np.asarray(batch["episode_index"].to_pylist(), float).reshape(batch.num_rows)
                column = np.where(np.isfinite(numbers), numbers, UNLABELLED).astype(np.int64)
                before = labels[-1] if labels else column[0] - 1
                for change in np.flatnonzero(np.diff(column, prepend=before)).tolist():
                    starts.append(count + change)
                    labels.append(int(column[change]))
                count += batch.num_rows
        except (UnreadableError, LookupError, TypeError, ValueError):
            all_readable = False
            continue
        if UNLABELLED in labels:  # the episodes' lengths must then tell their rows apart
            starts, labels = [0], [UNLABELLED]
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
    numbers = table["task_index"].to_pylist()
    set_tasks(dataset, list(zip(numbers, table[text].to_pylist(), strict=True)), TASK_TABLE)
    if text not in index or numbers != list(range(len(numbers))):
        reason = "the loader needs the texts as the frame's index, and task_index to count the rows from 0"
        dataset.findings.append(DataFinding(TASK_TABLE, reason, "bad_metadata", (LEROBOT,), repaired=True))


def episode_statistics(dataset: Dataset) -> Iterator[tuple[int, Json]]:
    rows = _rows(dataset, lambda column: column == "episode_index" or column.startswith("stats/"))
    for place, row in enumerate(rows):
        number, statistics = whole_number(row.pop("episode_index")), defaultdict[str, Json](dict)
        for column, value in row.items():
            feature, _, measure = column.removeprefix("stats/").rpartition("/")
            if value is not None:
                statistics[feature][measure] = value
        yield place if number is None else number, dict(statistics)
