"""All checks of a LeRobot dataset: of a source for the audit, and of a copy before it counts as written."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

from seatrial.datasets.findings import CORRECT_OFFSETS, CORRUPT, EVERY, GROOT, LEROBOT, DataFinding
from seatrial.datasets.layouts.lerobot import description, modality, motion, scaling, stored_statistics
from seatrial.datasets.layouts.lerobot.columns import columns_of, normalised_columns, sampling_stride
from seatrial.datasets.layouts.lerobot.inspection import (
    EpisodeToInspect,
    Inspected,
    InspectionRules,
    TableSchema,
    inspect,
    undeclared_columns,
)
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODE_STATS,
    EPISODE_TABLES,
    EPISODES,
    INFO,
    MODALITY,
    STATS,
    TASK_TABLE,
    TASKS,
    V3,
    Dataset,
    Episode,
    Json,
    episode_name,
    stated_sizes,
)
from seatrial.datasets.layouts.lerobot.reading import list_clips
from seatrial.datasets.layouts.lerobot.stored_statistics import StatisticsReview
from seatrial.datasets.layouts.lerobot.tables import COUNTERS
from seatrial.datasets.source.clips import Clip, Video
from seatrial.datasets.source.manifest import scan
from seatrial.datasets.source.plain_files import faulty_files
from seatrial.datasets.workers import each
from seatrial.errors import InputError
from seatrial.text import some
from seatrial.video.facts import Facts

TABLES_AT_ONCE = 64
EPISODES_AT_ONCE = 2000
PROBLEMS_NAMED = 20

Item = TypeVar("Item")


class Review(NamedTuple):
    dataset: Dataset
    inspected: dict[int, Inspected]
    """By episode number, for those whose files could be read."""
    findings: list[DataFinding]
    notes: list[str]
    statistics: StatisticsReview

    @property
    def notes_for_copy(self) -> list[str]:
        """The notes on what a copy puts right."""
        return [*self.statistics.notes, *_type_notes(self.dataset, self.inspected)]

    def conversion_notes(self, version: str) -> list[str]:
        """Say what a copy in another version cannot hold."""
        schemas = {found.schema for found in self.inspected.values()}
        lost = sorted({name for schema in schemas for name in undeclared_columns(self.dataset, schema)})
        if not lost or version != V3 or self.dataset.version == V3:
            return []
        return [f"The copy leaves out {some(lost)}: the loader of v3.0 takes only columns that are features."]


def review(
    dataset: Dataset,
    paths: Collection[str],
    clips: list[Clip],
    facts: Mapping[Video, Facts],
    is_rewritten: Callable[[Video], bool],
    cores: int,
) -> Review:
    """Check the dataset with those of its episodes that are given as clips."""
    inspected, findings, notes = _review_files(dataset, paths, clips, facts, is_rewritten, cores)
    columns = columns_of(dataset, {number: found.summaries for number, found in inspected.items()})
    rows = {number: found.rows for number, found in inspected.items()}
    statistics = stored_statistics.review(dataset, rows, columns, cores)
    notes += [*_type_notes(dataset, inspected), *statistics.notes, *scaling.notes(dataset, columns)]
    return Review(dataset, inspected, findings + statistics.findings, notes, statistics)


def _review_files(
    dataset: Dataset,
    paths: Collection[str],
    clips: list[Clip],
    facts: Mapping[Video, Facts],
    is_rewritten: Callable[[Video], bool],
    cores: int,
) -> tuple[dict[int, Inspected], list[DataFinding], list[str]]:
    """Make all checks but those of the statistics. Return the readable episodes, findings and notes."""
    subjects = [
        EpisodeToInspect(
            dataset.episodes_by_name[clip.name],
            tuple(map(facts.get, clip.videos)),
            tuple(map(is_rewritten, clip.videos)),
        )
        for clip in clips
    ]
    every = _inspected(dataset, subjects, cores)
    inspected = {number: found for number, found in every.items() if found.rows}
    columns = {
        column for schema in {found.schema for found in inspected.values()} for column, _ in schema.widths
    }
    described, notes = description.check(
        dataset, paths, {number: found.rows for number, found in inspected.items()}
    )
    moved, motion_notes = motion.review(
        dataset, {number: found.joint_figures for number, found in inspected.items()}
    )
    findings = [
        *dataset.findings,
        *described,
        *faulty_files(dataset.folder, _unread(dataset, paths), cores).values(),
        *modality.problems(dataset, columns),
        *(finding for found in every.values() for finding in found.findings),
        *_indices(dataset, inspected),
        *_columns(dataset, inspected),
        *_tasks(dataset, inspected),
        *_sizes(dataset, inspected, subjects),
        *_overlaps(dataset, inspected),
        *moved,
    ]
    return inspected, findings, [*notes, *modality.overlaps(dataset), *_notes(inspected), *motion_notes]


def verify(root: Path, known: Collection[DataFinding], cores: int) -> None:
    """Read a new copy as its loaders will, and raise if it has a fault that its source lacked."""
    paths = scan(root)
    listing = list_clips(root, paths)
    _, found, _ = _review_files(listing.details, paths, listing.clips, {}, lambda video: False, cores)
    found += stored_statistics.reading_findings(listing.details)
    inherited = {finding.kind for finding in known if not finding.repaired} - {CORRUPT}
    if new := listing.left_out + [f for f in found if f.stops and f.kind not in inherited]:
        raise InputError(
            f"The dataset that was written to {root} would not load, so it does not count. "
            "Run this again, and report it if it happens again.",
            *(f"  {finding.clip}: {finding.reason}" for finding in new[:PROBLEMS_NAMED]),
        )


def _unread(dataset: Dataset, paths: Collection[str]) -> list[str]:
    """Return the files that no other check opens, such as masks and further tables."""
    read = (INFO, MODALITY, STATS, EPISODES, EPISODE_STATS, EPISODE_TABLES, TASKS, TASK_TABLE)
    return [path for path in paths if path.split("/")[0] not in dataset.tops and not path.startswith(read)]


def _inspected(dataset: Dataset, subjects: list[EpisodeToInspect], cores: int) -> dict[int, Inspected]:
    rules = InspectionRules(
        dataset.folder,
        dataset.fps,
        dataset.features,
        dataset.cameras,
        frozenset(dataset.cameras).intersection(modality.cameras(dataset).values() or dataset.cameras),
        frozenset(modality.joint_columns(dataset)),
        frozenset({"task_index", *modality.annotations(dataset).values()}),
        "meta/episodes" if dataset.version == V3 else "episodes.jsonl",
        normalised_columns(dataset),
        sampling_stride(dataset),
    )
    subjects = sorted(subjects, key=lambda each: (each.episode.table, (each.episode.rows or range(0)).start))
    by_table = [list(group) for _, group in groupby(subjects, lambda subject: subject.episode.table)]
    tables = [part for episodes in by_table for part in _in_parts(episodes, EPISODES_AT_ONCE)]
    tables_at_once = 1 if dataset.version == V3 else min(TABLES_AT_ONCE, len(tables) // cores + 1)
    done = each(partial(inspect, rules), _in_parts(tables, tables_at_once), cores, "checking")
    numbers = (subject.episode.number for subject in subjects)
    return dict(sorted(zip(numbers, chain.from_iterable(done), strict=True)))


def _in_parts(items: list[Item], size: int) -> list[list[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _episodes(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[tuple[Episode, Inspected]]:
    return (
        (episode, inspected[episode.number]) for episode in dataset.episodes if episode.number in inspected
    )


def _indices(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[DataFinding]:
    """`index` counts rows across the dataset.

    So that no episode is blamed for an earlier one's fault, it may start after the stated lengths, after the
    real rows, or where the episode before it ended.
    """
    by_length = by_rows = following = 0
    for episode in dataset.episodes:
        found = inspected.get(episode.number)
        rows, first = (found.rows, found.first_index) if found else (episode.length, None)
        is_checked = found and "index" in dict(found.schema.widths) and not found.index_has_nan
        if is_checked and first not in (by_length, by_rows, following):
            reason = (
                "does not count its rows" if first is None else f"starts at {first:,}, not at {by_rows:,}"
            )
            yield DataFinding(episode.name, f"its index {reason}", "bad_index", (LEROBOT,), repaired=True)
        following = (following if first is None else first) + rows
        by_length, by_rows = by_length + episode.length, by_rows + rows


def _columns(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[DataFinding]:
    """Compare the usual table with the features, and every other table with the usual one."""
    schemas = Counter(found.schema for found in inspected.values())
    if not schemas:
        return
    declared = {key: feature for key, feature in dataset.features.items() if feature["dtype"] != "video"}
    widths = {key: modality.width_of(feature) for key, feature in declared.items()}

    def likelihood(schema: TableSchema) -> tuple[int, int, int]:
        """The most common schema wins, then the one that follows the features best, then the smallest."""
        return schemas[schema], len(set(schema.widths) & widths.items()), -len(schema.widths)

    usual_schema = max(schemas, key=likelihood)
    usual = dict(usual_schema.widths)
    if dataset.version == V3 and (extra := undeclared_columns(dataset, usual_schema)):
        reason = f"its features lack {some(extra)}, which the tables have, so lerobot cannot load them"
        advice = "Add them to `features`, or remove them from the tables, as a v3.0 copy does."
        yield DataFinding(INFO, reason, "bad_columns", (LEROBOT,), True, advice)
    for key, feature in declared.items():
        if key not in usual:
            yield _absent(INFO, f"it lists the feature {key}, which the tables lack", key, feature["dtype"])
        elif usual[key] and widths[key] and usual[key] != widths[key]:
            reason = f"it gives {key} {widths[key]} values, and the tables have {usual[key]}"
            yield DataFinding(INFO, reason, "bad_columns", (LEROBOT,) if dataset.version == V3 else ())
    for episode, found in _episodes(dataset, inspected):
        if (own := dict(found.schema.widths)) != usual:
            yield from _unusual_columns(episode.name, own, usual, declared)


def _unusual_columns(
    episode: str, own: Mapping[str, int | None], usual: Mapping[str, int | None], declared: Mapping[str, Json]
) -> Iterator[DataFinding]:
    for key in sorted(usual.keys() | own.keys()):
        dtype = declared.get(key, {}).get("dtype")
        if key not in own:
            yield _absent(episode, f"its table lacks {key}", key, dtype)
        elif key not in usual:
            yield DataFinding(episode, f"its table has {key}, unlike the others", "bad_columns", (LEROBOT,))
        elif own[key] and usual[key] and own[key] != usual[key]:
            reason = f"{key} has another width: {own[key]} values for {usual[key]}"
            yield DataFinding(episode, reason, "bad_values", _readers(dtype))


def _readers(dtype: object) -> tuple[str, ...]:
    """Return the loaders that read a column in any case. GR00T computes statistics of all floats."""
    return (GROOT, LEROBOT) if "float" in str(dtype) else (LEROBOT,)


def _absent(name: str, reason: str, key: str, dtype: object) -> DataFinding:
    return DataFinding(
        name, reason, "bad_columns", _readers(dtype), repaired=key in COUNTERS and dtype is not None
    )


def _tasks(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[DataFinding]:
    if dataset.tasks is None:
        return
    annotated, texts = set(modality.annotations(dataset).values()), set(dataset.tasks.values())
    for episode, found in _episodes(dataset, inspected):
        used = set()
        for column, index in found.tasks:
            if (text := dataset.tasks.get(index)) is None:  # type: ignore[call-overload]
                reason = f"its {column} {'NaN' if math.isnan(index) else f'{index:g}'} is not among the tasks"
                yield DataFinding(episode.name, reason, "bad_task", _task_readers(column, annotated))
            elif column == "task_index":
                used.add(text)
        stated = {task for task in episode.tasks if task.strip()}
        if stated and used and not any(text.strip() for text in used):
            yield DataFinding(episode.name, "the task that its rows name is empty", "empty_caption")
        elif stated and used and stated <= texts and not stated & used and annotated <= {"task_index"}:
            reason = f"its rows name the task {min(used)!r}, and the list of episodes {min(stated)!r}"
            yield DataFinding(episode.name, reason, "bad_task")


def _task_readers(column: str, annotated: set[str]) -> tuple[str, ...]:
    """Return the loaders that are certain to look a column's tasks up. GR00T's config chooses one column."""
    readers = []
    if column == "task_index":
        readers.append(LEROBOT)
    if annotated == {column}:
        readers.append(GROOT)
    return tuple(readers)


def _sizes(
    dataset: Dataset, inspected: Mapping[int, Inspected], subjects: list[EpisodeToInspect]
) -> Iterator[DataFinding]:
    for place, camera in enumerate(dataset.cameras):
        stated = stated_sizes(dataset.features[camera])
        sizes = Counter(found.sizes[place] for found in inspected.values())
        all_alike = len(sizes) == 1
        decoded = {subject.episode.number: subject.facts[place] for subject in subjects}
        sideways = {number for number, facts in decoded.items() if facts and facts.rotation % 180}
        for episode, found in _episodes(dataset, inspected):
            size = found.sizes[place]
            acceptable = {size, size[::-1]} if episode.number in sideways else {size}
            wrong = (stated or {sizes.most_common(1)[0][0]}) - acceptable
            if not wrong:
                continue
            who = f"{INFO} says" if stated else "most others are"
            reason = "{} is {}x{}, and {} {}x{}".format(camera, *size, who, *min(wrong))
            if all_alike:
                repaired = not sideways and decoded[episode.number] is not None
                advice = f"Correct the camera's size in {INFO}."
                yield DataFinding(episode.name, reason, "size_mismatch", (), repaired, advice)
            else:
                yield DataFinding(episode.name, reason, "size_mismatch", (LEROBOT,))


def _overlaps(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[DataFinding]:
    """In a file that episodes share, each frame is one episode's."""
    fps = dataset.fps
    for place, camera in enumerate(dataset.cameras):
        spans = sorted(
            (segment.path, segment.start, segment.end, episode.name, found.rows)
            for episode, found in _episodes(dataset, inspected)
            if (segment := episode.videos[place]).start is not None
        )
        for (path, start, end, name, rows), (next_path, next_start, _, other, _) in pairwise(spans):
            if path == next_path and (shared := round(rows - (next_start - start) * fps)) > 0:
                blamed = [(name, other)]
                # If the first is stated to end in time, only its own rows run over.
                if end > next_start + 0.5 / fps:
                    blamed.append((other, name))
                for one, another in blamed:
                    reason = f"{shared} of its frames in {camera} are also those of {another}"
                    yield DataFinding(one, reason, "timestamps", EVERY, advice=CORRECT_OFFSETS)


def _type_notes(dataset: Dataset, inspected: Mapping[int, Inspected]) -> Iterator[str]:
    if dataset.version == V3:
        return
    if episodes := [episode_name(number) for number, found in inspected.items() if found.unreadable_types]:
        what = ", ".join(sorted({name for found in inspected.values() for name in found.unreadable_types}))
        yield (
            f"Tables have {what}, on which `datasets` 3 raises, as in openpi and older lerobot: "
            f"{some(episodes, 3)}. A staged or transcoded copy has tables that it can read."
        )


def _notes(inspected: Mapping[int, Inspected]) -> Iterator[str]:
    episodes = defaultdict(list)
    for number, found in inspected.items():
        for note in dict.fromkeys(found.notes):
            episodes[note].append(episode_name(number))
    return (f"{note}: {some(names, 3)}." for note, names in episodes.items())
