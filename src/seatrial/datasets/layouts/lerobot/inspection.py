"""Looking at episodes one by one, in workers: each table against its metadata and its videos' frames."""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from seatrial.datasets.findings import CORRUPT, EVERY, GROOT, LEROBOT, DataFinding, UnreadableError
from seatrial.datasets.layouts.lerobot import motion, timing
from seatrial.datasets.layouts.lerobot.metadata import ACTION, INFO, STATE, Episode, Json, stated_sizes
from seatrial.datasets.layouts.lerobot.tables import COUNTERS, Values, counter, tables_of, values_of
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


class Subject(NamedTuple):
    episode: Episode
    facts: tuple[Facts | None, ...]
    """What decoding each camera's frames showed, if they were decoded."""
    restamped: tuple[bool, ...]


class Schema(NamedTuple):
    widths: tuple[tuple[str, int | None], ...]
    """Each column, with how many numbers a row has; None if it holds something else."""


class Seen(NamedTuple):
    findings: tuple[DataFinding, ...]
    notes: tuple[str, ...] = ()
    rows: int = 0
    length: int = 0
    """The length that a copy states."""
    first_index: int | None = None
    """The first row's `index`, if the others count on from it."""
    rewrite: tuple[str, ...] = ()
    """The counters that are wrong, or declared and absent, and that have only one right value."""
    schema: Schema = Schema(())
    tasks: tuple[tuple[str, float], ...] = ()
    """Each task index that is used, with its column."""
    sizes: tuple[tuple[int, int], ...] = ()
    shifts: tuple[float, ...] = ()
    """For each camera, what a copy adds to from_timestamp so that it meets the first frame."""
    traces: tuple[bytes, ...] = (b"", b"")
    """Of the state and of the action."""


class Inspector:
    """Works through episodes that are in the order of their tables' rows."""

    def __init__(self, rules: InspectionRules) -> None:
        self.rules = rules
        self.timeline = lru_cache(2 * len(rules.cameras))(lambda path: timeline(rules.folder / path))
        # Equal values share memory, which keeps the audit of a large dataset small.
        self.shared = lru_cache(64)(lambda value: value)

    def table(self, subjects: list[Subject]) -> Iterator[Seen]:
        """Inspect the episodes of one table file."""
        path, done = subjects[0].episode.table, 0
        try:
            tables = tables_of(self.rules.folder / path, [subject.episode for subject in subjects])
            for subject, table in zip(subjects, tables, strict=True):
                yield self._episode(subject, table)
                done += 1
        except UnreadableError as error:
            for subject in subjects[done:]:
                yield _unusable(subject.episode, f"{tidy(path)}: {error.finding.reason}")

    def _episode(self, subject: Subject, table: pa.Table) -> Seen:
        episode, rows = subject.episode, table.num_rows
        if not rows:
            which = "none" if episode.rows is None else "no run of rows that is its alone"
            return _unusable(episode, f"{tidy(episode.table)}: it should hold its rows, and has {which}")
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
        stamps, numbers = counter(table, "timestamp"), counter(table, "frame_index")
        in_turn = numbers is not None and np.array_equal(numbers, np.arange(rows))
        ordered = in_turn or all(c is None or bool((np.diff(c) >= 0).all()) for c in (stamps, numbers))
        timed = timing.check(episode.name, stamps, ordered, cameras, self.rules.fps, rows)
        rewrite, findings = self._counters(episode, table, ordered, in_turn)
        length, counted = self._lengths(episode, rows, cameras)
        index = counter(table, "index")
        counts_on = index is not None and np.array_equal(index, index[0] + np.arange(rows))
        return Seen(
            (
                *counted,
                *timed.findings,
                *findings,
                *self._values(episode, values),
                *self._images(episode, table),
            ),
            self.shared((*timed.notes, *self._doubtful_values(values))),
            rows,
            length,
            int(index[0]) if index is not None and counts_on and np.isfinite(index[0]) else None,
            self.shared((*rewrite, *["timestamp"] * timed.retime)),
            self.shared(
                Schema(tuple((c, v if v is None else v.shape[1]) for c, v in sorted(values.items())))
            ),
            self.shared(tuple(self._tasks(values))),
            self.shared(tuple((line.width, line.height) for line in timelines)),
            self.shared(tuple(frames.shift(self.rules.fps) for frames in cameras.values())),
            tuple(motion.trace(values.get(column)) for column in (STATE, ACTION)),
        )

    def _frames(self, subject: Subject, place: int, line: Timeline, rows: int) -> timing.Frames:
        segment, facts, fps = subject.episode.videos[place], subject.facts[place], self.rules.fps
        times = line.times
        if segment.start is None:
            count = facts.frames if facts else len(times)
        else:
            first = int(np.searchsorted(times, segment.start - 0.5 / fps))
            times, stated = times[first : first + rows], round((segment.end - segment.start) * fps)
            count = stated if len(times) == rows else len(times)
        return timing.Frames(times, segment.start, line.tick, count, subject.restamped[place])

    def _lengths(
        self, episode: Episode, rows: int, cameras: Mapping[str, timing.Frames]
    ) -> tuple[int, list[DataFinding]]:
        counts = {camera: own.frames for camera, own in cameras.items()}
        # The loader passes over to_timestamp, so in a shared file only the frames that are there count.
        there = {camera: f.frames if f.start is None else len(f.times) for camera, f in cameras.items()}
        fewest, agree = min(there.values(), default=rows), set(counts.values()) <= {rows}
        if agree and episode.length == rows:
            return rows, []
        counts |= {"parquet": rows, self.rules.listing: episode.length}
        reason = f"frame counts differ: {', '.join(f'{role} has {count}' for role, count in counts.items())}"
        if agree:
            advice = f"Make its length {rows}."
            return rows, [DataFinding(episode.name, reason, "frame_mismatch", (LEROBOT,), True, advice)]
        if fewest >= rows:
            return rows, [DataFinding(episode.name, reason, "frame_mismatch")]
        # GR00T reads no further than the stated length.
        needed = rows if episode.rows else min(rows, episode.length)
        stops = EVERY if any(there[camera] < needed for camera in self.rules.opened) else (LEROBOT,)
        return episode.length, [DataFinding(episode.name, reason, "frame_mismatch", stops)]

    def _counters(
        self, episode: Episode, table: pa.Table, ordered: bool, in_turn: bool
    ) -> tuple[list[str], list[DataFinding]]:
        def found(reason: str, repaired: bool, advice: str) -> None:
            findings.append(DataFinding(episode.name, reason, "bad_index", (LEROBOT,), repaired, advice))

        findings: list[DataFinding] = []
        rewrite = [
            name for name in COUNTERS if name in self.rules.features and name not in table.column_names
        ]
        labels = counter(table, "episode_index")
        if "episode_index" in table.column_names and (labels is None or (labels != episode.number).any()):
            said = "no number" if labels is None else f"{labels[labels != episode.number][0]:g}"
            found(f"its rows have episode_index {said}", True, f"Make it {episode.number}.")
            rewrite.append("episode_index")
        if "frame_index" in table.column_names and not in_turn:
            advice = "Count its rows from 0." if ordered else "Put its rows in order, or drop it."
            found("its frame_index does not count the rows from 0", ordered, advice)
            rewrite += ["frame_index"] * ordered
        return rewrite, findings

    def _values(self, episode: Episode, values: Mapping[str, Values | None]) -> Iterator[DataFinding]:
        for column in sorted(self.rules.joints & values.keys()):
            numbers = values[column]
            if numbers is None and self.rules.features.get(column, {}).get("dtype") != "string":
                yield DataFinding(
                    episode.name, f"{column} is empty or uneven", "bad_values", (GROOT, LEROBOT)
                )
            elif numbers is not None and not (finite := np.isfinite(numbers).all(axis=1)).all():
                reason = f"{column} holds NaN or infinity, first in row {finite.argmin()}"
                yield DataFinding(episode.name, reason, "bad_values")

    def _doubtful_values(self, values: Mapping[str, Values | None]) -> Iterator[str]:
        for column, numbers in values.items():
            checked = column in self.rules.joints or column in COUNTERS
            if not checked and numbers is not None and not np.isfinite(numbers).all():
                yield f"{column} holds NaN or infinity"

    def _tasks(self, values: Mapping[str, Values | None]) -> Iterator[tuple[str, float]]:
        for column in sorted(self.rules.task_columns):
            if (numbers := values.get(column)) is not None:
                yield from ((column, index) for index in np.unique(numbers).tolist())

    def _images(self, episode: Episode, table: pa.Table) -> Iterator[DataFinding]:
        """Decode the first of the pictures that a table holds itself."""
        for column, feature in self.rules.features.items():
            if feature["dtype"] != "image" or column not in table.column_names:
                continue
            cell, size = table[column][0].as_py(), None
            content = cell.get("bytes") if isinstance(cell, dict) else cell
            if not isinstance(content, bytes):
                continue
            with (
                suppress(OSError, ValueError, Image.DecompressionBombError),
                Image.open(io.BytesIO(content)) as image,
            ):
                image.load()
                size = image.size
            if size is None:
                yield DataFinding(
                    episode.name, f"the first picture of {column} does not decode", "bad_columns", (LEROBOT,)
                )
            elif (stated := stated_sizes(feature)) and size not in stated:
                reason = "{} is {}x{}, and {} says {}x{}".format(column, *size, INFO, *min(stated))
                yield DataFinding(
                    episode.name, reason, "size_mismatch", advice="Correct the feature's shape."
                )


def _unusable(episode: Episode, reason: str) -> Seen:
    return Seen((DataFinding(episode.name, reason, CORRUPT, EVERY),))


def inspect(rules: InspectionRules, tables: list[list[Subject]]) -> list[Seen]:
    inspector = Inspector(rules)
    return [seen for subjects in tables for seen in inspector.table(subjects)]
