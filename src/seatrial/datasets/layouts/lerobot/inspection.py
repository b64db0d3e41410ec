"""The checks of a single episode, run in workers: its table against its metadata and its videos."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from seatrial.datasets.findings import (
    CORRECT_OFFSETS,
    CORRUPT,
    EVERY,
    GROOT,
    LEROBOT,
    DataFinding,
    UnreadableError,
)
from seatrial.datasets.layouts.lerobot import motion, timing
from seatrial.datasets.layouts.lerobot.columns import packed_summary
from seatrial.datasets.layouts.lerobot.feature_types import unreadable_types
from seatrial.datasets.layouts.lerobot.metadata import (
    ACTION,
    INFO,
    STATE,
    Dataset,
    Episode,
    Json,
    stated_sizes,
)
from seatrial.datasets.layouts.lerobot.table_pictures import picture_in, read_picture
from seatrial.datasets.layouts.lerobot.tables import (
    COUNTERS,
    INDICES,
    Values,
    episode_tables,
    scalar_column,
    values_of,
)
from seatrial.datasets.source.text_files import tidy
from seatrial.video.facts import BadVideoError, Facts
from seatrial.video.timeline import Timeline, timeline


class InspectionRules(NamedTuple):
    """What a worker needs to know of the dataset."""

    folder: Path
    fps: float
    features: Mapping[str, Json]
    cameras: list[str]
    opened: frozenset[str]
    """The cameras that every loader opens: GR00T opens only those of modality.json."""
    joints: frozenset[str]
    """The columns that the policy learns from."""
    task_columns: frozenset[str]
    listing: str
    """The name of the file that states the episodes' lengths."""
    normalised: Mapping[str, int]
    """The columns to summarise, with their widths."""
    sampling_stride: int


class EpisodeToInspect(NamedTuple):
    episode: Episode
    facts: tuple[Facts | None, ...]
    """What decoding each camera's frames showed, if they were decoded."""
    is_rewritten: tuple[bool, ...]
    """For each camera, whether a copy gets a newly encoded video."""


class TableSchema(NamedTuple):
    widths: tuple[tuple[str, int | None], ...]
    """Each column, with how many numbers a row has; None if it holds something else."""


class Inspected(NamedTuple):
    """What the checks of one episode found, and what the checks across episodes and a copy need of it."""

    findings: tuple[DataFinding, ...]
    notes: tuple[str, ...] = ()
    rows: int = 0
    length: int = 0
    """The length that a copy states."""
    first_index: int | None = None
    """The first row's `index`, or None if the rows' indices are not consecutive."""
    index_has_nan: bool = False
    rewrite: tuple[str, ...] = ()
    """The columns, of those in COUNTERS, that a copy writes anew because they are wrong or missing."""
    schema: TableSchema = TableSchema(())
    tasks: tuple[tuple[str, float], ...] = ()
    """Each task index that is used, with its column."""
    sizes: tuple[tuple[int, int], ...] = ()
    """Each camera's width and height."""
    shifts: tuple[float, ...] = ()
    """For each camera, what a copy adds to from_timestamp so that it meets the first frame."""
    joint_figures: tuple[bytes, ...] = (b"", b"")
    """`motion.packed_figures` of the state column and of the action column."""
    summaries: tuple[bytes, ...] = ()
    """`columns.packed_summary` of each of the normalised columns."""
    unreadable_types: tuple[str, ...] = ()
    """What `datasets` 3 would raise on in the table's metadata."""


def undeclared_columns(dataset: Dataset, schema: TableSchema) -> list[str]:
    """Return a table's columns that are not among the features. A video's feature declares no column."""
    declared = {key for key, feature in dataset.features.items() if feature["dtype"] != "video"}
    return [
        name for name, _ in schema.widths if name not in declared and name not in (*COUNTERS, "task_index")
    ]


class Inspector:
    """Works through episodes that are in the order of their tables' rows."""

    def __init__(self, rules: InspectionRules) -> None:
        self.rules = rules
        self.timeline = lru_cache(2 * len(rules.cameras))(lambda path: timeline(rules.folder / path))
        # Equal values share memory, which keeps the audit of a large dataset small.
        self.interned = lru_cache(64)(lambda value: value)

    def table(self, subjects: list[EpisodeToInspect]) -> Iterator[Inspected]:
        """Inspect the episodes of one table file."""
        path, done = subjects[0].episode.table, 0
        try:
            tables = episode_tables(self.rules.folder / path, [subject.episode for subject in subjects])
            for subject, table in zip(subjects, tables, strict=True):
                yield self._episode(subject, table)
                done += 1
        except UnreadableError as error:
            for subject in subjects[done:]:
                yield _unusable(subject.episode, f"{tidy(path)}: {error.finding.reason}")

    def _episode(self, subject: EpisodeToInspect, table: pa.Table) -> Inspected:
        episode, rows = subject.episode, table.num_rows
        if not rows:
            fault = (
                "it has no rows"
                if episode.rows is None
                else f"it has no unbroken run of {episode.name}'s rows"
            )
            return _unusable(episode, f"{tidy(episode.table)}: {fault}")
        timelines = []
        for segment in episode.videos:
            try:
                timelines.append(self.timeline(segment.path))
            except BadVideoError as error:
                return _unusable(episode, f"{tidy(segment.path)}: {error}")
        cameras = {
            camera: self._frames(subject, place, timelines[place], rows)
            for place, camera in enumerate(self.rules.cameras)
        }
        values = {column: values_of(table, column) for column in table.column_names}
        timestamps, frame_numbers = scalar_column(table, "timestamp"), scalar_column(table, "frame_index")
        counts_from_zero = frame_numbers is not None and np.array_equal(frame_numbers, np.arange(rows))
        ordered = counts_from_zero or (_never_falls(timestamps) and _never_falls(frame_numbers))
        timed = timing.check(episode.name, timestamps, ordered, cameras, self.rules.fps, rows)
        rewrite, index_findings = self._check_counters(episode, table, ordered, counts_from_zero)
        if timed.retime:
            rewrite.append("timestamp")
        length, length_findings = self._check_lengths(episode, rows, cameras)
        widths = {name: None if column is None else column.shape[1] for name, column in values.items()}
        return Inspected(
            findings=(
                *length_findings,
                *timed.findings,
                *index_findings,
                *self._check_joint_values(episode, values),
                *self._check_images(episode, table),
            ),
            notes=self.interned((*timed.notes, *self._nonfinite_notes(values))),
            rows=rows,
            length=length,
            first_index=_first_index(table),
            index_has_nan=_first_gap(table, "index") is not None,
            rewrite=self.interned(tuple(rewrite)),
            schema=self.interned(TableSchema(tuple(sorted(widths.items())))),
            tasks=self.interned(tuple(self._task_indices(values))),
            sizes=self.interned(tuple((line.width, line.height) for line in timelines)),
            shifts=self.interned(tuple(frames.shift(self.rules.fps) for frames in cameras.values())),
            joint_figures=tuple(motion.packed_figures(values.get(column)) for column in (STATE, ACTION)),
            summaries=tuple(
                packed_summary(values.get(column), width, episode.number, self.rules.sampling_stride)
                for column, width in self.rules.normalised.items()
            ),
            unreadable_types=unreadable_types(table),
        )

    def _frames(self, subject: EpisodeToInspect, place: int, line: Timeline, rows: int) -> timing.Frames:
        segment, facts, fps = subject.episode.videos[place], subject.facts[place], self.rules.fps
        times = line.times
        if segment.start is None:
            count = facts.frames if facts else len(times)
        else:
            first = int(np.searchsorted(times, segment.start - 0.5 / fps))
            times, stated = times[first : first + rows], round((segment.end - segment.start) * fps)
            count = stated if len(times) == rows else len(times)
        return timing.Frames(times, segment.start, line.tick, count, subject.is_rewritten[place])

    def _check_lengths(
        self, episode: Episode, rows: int, cameras: Mapping[str, timing.Frames]
    ) -> tuple[int, list[DataFinding]]:
        """Compare the table, the videos and the stated length. Return the length that a copy states."""
        counts = {camera: own.frames for camera, own in cameras.items()}
        videos_match_table = set(counts.values()) <= {rows}
        if videos_match_table and episode.length == rows:
            return rows, []
        counts |= {"parquet": rows, self.rules.listing: episode.length}
        reason = f"frame counts differ: {', '.join(f'{role} has {count}' for role, count in counts.items())}"
        finding = DataFinding(episode.name, reason, "frame_mismatch")
        if videos_match_table:
            return rows, [
                finding._replace(stops=(LEROBOT,), repaired=True, advice=f"Make its length {rows}.")
            ]
        if episode.rows is not None:
            finding = finding._replace(advice=f"{CORRECT_OFFSETS} If a video was cut short, fetch it again.")
        # The loader ignores to_timestamp, so in a shared file only the frames that are there count.
        available = {
            name: own.frames if own.start is None else len(own.times) for name, own in cameras.items()
        }
        if min(available.values()) >= rows:
            return rows, [finding]
        # GR00T reads no further than the stated length.
        needed = rows if episode.rows else min(rows, episode.length)
        stops = EVERY if any(available[camera] < needed for camera in self.rules.opened) else (LEROBOT,)
        return episode.length, [finding._replace(stops=stops)]

    def _check_counters(
        self, episode: Episode, table: pa.Table, ordered: bool, counts_from_zero: bool
    ) -> tuple[list[str], list[DataFinding]]:
        """Check the indices within the episode. Return the columns that a copy must write anew."""
        findings, columns = [], table.column_names
        rewrite = [name for name in COUNTERS if name in self.rules.features and name not in columns]
        for name in [name for name in INDICES if name in columns]:
            if (row := _first_gap(table, name)) is not None:
                reason, repaired = f"its {name} is NaN in row {row}", ordered or name != "frame_index"
                findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), repaired))
                columns.remove(name)
                if repaired:
                    rewrite.append(name)
            elif self._has_become_float(table, name) and (counts_from_zero or name != "frame_index"):
                rewrite.append(name)
        labels = scalar_column(table, "episode_index")
        if "episode_index" in columns and (labels is None or (labels != episode.number).any()):
            wrong = "no number" if labels is None else f"{labels[labels != episode.number][0]:g}"
            reason, advice = f"its rows have episode_index {wrong}", f"Make it {episode.number}."
            findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), True, advice))
            rewrite.append("episode_index")
        if "frame_index" in columns and not counts_from_zero:
            reason = "its frame_index does not count the rows from 0"
            advice = "Count its rows from 0." if ordered else "Put its rows in order, or drop it."
            findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), ordered, advice))
            if ordered:
                rewrite.append("frame_index")
        return rewrite, findings

    def _has_become_float(self, table: pa.Table, column: str) -> bool:
        """pandas makes floats of a whole column, in all episodes that share it, once one row has NaN."""
        declared = self.rules.features.get(column, {}).get("dtype", "")
        return "int" in declared and pa.types.is_floating(table.schema.field(column).type)

    def _check_joint_values(
        self, episode: Episode, values: Mapping[str, Values | None]
    ) -> Iterator[DataFinding]:
        for column in sorted(self.rules.joints & values.keys()):
            numbers = values[column]
            if numbers is None and self.rules.features.get(column, {}).get("dtype") != "string":
                yield DataFinding(
                    episode.name, f"{column} is empty or uneven", "bad_values", (GROOT, LEROBOT)
                )
            elif numbers is not None and not (finite := np.isfinite(numbers).all(axis=1)).all():
                reason = f"{column} holds NaN or infinity, first in row {finite.argmin()}"
                yield DataFinding(episode.name, reason, "bad_values")

    def _nonfinite_notes(self, values: Mapping[str, Values | None]) -> Iterator[str]:
        for column, numbers in values.items():
            checked = column in self.rules.joints or column in (*COUNTERS, *self.rules.task_columns)
            if not checked and numbers is not None and not np.isfinite(numbers).all():
                yield f"{column} holds NaN or infinity"

    def _task_indices(self, values: Mapping[str, Values | None]) -> Iterator[tuple[str, float]]:
        for column in sorted(self.rules.task_columns):
            if (numbers := values.get(column)) is not None:
                yield from ((column, index) for index in np.unique(numbers).tolist())

    def _check_images(self, episode: Episode, table: pa.Table) -> Iterator[DataFinding]:
        """Decode the first of the pictures that a table holds itself."""
        for column, feature in self.rules.features.items():
            if feature["dtype"] != "image" or column not in table.column_names:
                continue
            if (content := picture_in(table[column][0].as_py())) is None:
                continue
            size = read_picture(content, _decoded_size)
            if size is None:
                yield DataFinding(
                    episode.name, f"the first picture of {column} does not decode", "bad_columns", (LEROBOT,)
                )
            elif (stated := stated_sizes(feature)) and size not in stated:
                reason = "{} is {}x{}, and {} says {}x{}".format(column, *size, INFO, *min(stated))
                yield DataFinding(
                    episode.name, reason, "size_mismatch", advice="Correct the feature's shape."
                )


def _decoded_size(image: Image.Image) -> tuple[int, int]:
    image.load()
    return image.size


def _never_falls(column: Values | None) -> bool:
    return column is None or bool((np.diff(column[~np.isnan(column)]) >= 0).all())


def _first_gap(table: pa.Table, column: str) -> int | None:
    """Return the first row in which a column of numbers has NaN, null or infinity."""
    values = scalar_column(table, column)
    return None if values is None or np.isfinite(values).all() else int(np.isfinite(values).argmin())


def _first_index(table: pa.Table) -> int | None:
    index = scalar_column(table, "index")
    if index is None or not np.isfinite(index[0]):
        return None
    return int(index[0]) if np.array_equal(index, index[0] + np.arange(len(index))) else None


def _unusable(episode: Episode, reason: str) -> Inspected:
    return Inspected((DataFinding(episode.name, reason, CORRUPT, EVERY),))


def inspect(rules: InspectionRules, tables: list[list[EpisodeToInspect]]) -> list[Inspected]:
    inspector = Inspector(rules)
    return [seen for subjects in tables for seen in inspector.table(subjects)]
