"""All checks of a LeRobot dataset: of a source for the audit, and of a copy before it counts as written."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from seatrial.datasets.findings import CORRUPT, EVERY, GROOT, LEROBOT, DataFinding
from seatrial.datasets.layouts.lerobot import description, modality, motion
from seatrial.datasets.layouts.lerobot.inspection import InspectionRules, Seen, Subject, inspect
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
    episode_name,
    stated_sizes,
)
from seatrial.datasets.layouts.lerobot.reading import list_clips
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


class Review(NamedTuple):
    dataset: Dataset
    seen: dict[int, Seen]
    """By episode number, for those whose files could be read."""
    findings: list[DataFinding]
    notes: list[str]


def review(
    dataset: Dataset,
    paths: Collection[str],
    clips: list[Clip],
    facts: Mapping[Video, Facts],
    restamped: Callable[[Video], bool],
    cores: int,
) -> Review:
    """Check the dataset with those of its episodes that are given as clips."""
    subjects = [
        Subject(
            dataset.episodes_by_name[clip.name],
            tuple(map(facts.get, clip.videos)),
            tuple(map(restamped, clip.videos)),
        )
        for clip in clips
    ]
    every = _inspected(dataset, subjects, cores)
    seen = {number: found for number, found in every.items() if found.rows}
    columns = {column for schema in {found.schema for found in seen.values()} for column, _ in schema.widths}
    described, notes = description.check(
        dataset, paths, {number: found.rows for number, found in seen.items()}
    )
    moved, motion_notes = motion.review(dataset, {number: found.traces for number, found in seen.items()})
    findings = [
        *dataset.findings,
        *described,
        *faulty_files(dataset.folder, _unread(dataset, paths), cores).values(),
        *modality.problems(dataset, columns),
        *(finding for found in every.values() for finding in found.findings),
        *_indices(dataset, seen),
        *_columns(dataset, seen),
        *_tasks(dataset, seen),
        *_sizes(dataset, seen, subjects),
        *_overlaps(dataset, seen),
        *moved,
    ]
    return Review(
        dataset, seen, findings, [*notes, *modality.overlaps(dataset), *_notes(seen), *motion_notes]
    )


def verify(root: Path, known: Collection[DataFinding], cores: int) -> None:
    """Read a new copy as its loaders will, and raise if it has a fault that its source lacked."""
    paths = scan(root)
    listing = list_clips(root, paths)
    found = review(listing.details, paths, listing.clips, {}, lambda video: False, cores).findings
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


def _inspected(dataset: Dataset, subjects: list[Subject], cores: int) -> dict[int, Seen]:
    rules = InspectionRules(
        dataset.folder,
        dataset.fps,
        dataset.features,
        dataset.cameras,
        frozenset(dataset.cameras).intersection(modality.cameras(dataset).values() or dataset.cameras),
        frozenset(modality.joint_columns(dataset)),
        frozenset({"task_index", *modality.annotations(dataset).values()}),
        "meta/episodes" if dataset.version == V3 else "episodes.jsonl",
    )
    subjects = sorted(subjects, key=lambda s: (s.episode.table, (s.episode.rows or range(0)).start))
    tables = [list(group) for _, group in groupby(subjects, lambda subject: subject.episode.table)]
    tables = [
        table[at : at + EPISODES_AT_ONCE] for table in tables for at in range(0, len(table), EPISODES_AT_ONCE)
    ]
    size = 1 if dataset.version == V3 else min(TABLES_AT_ONCE, len(tables) // cores + 1)
    work = [tables[start : start + size] for start in range(0, len(tables), size)]
    found = (seen for part in each(partial(inspect, rules), work, cores, "checking") for seen in part)
    return dict(sorted(zip((subject.episode.number for subject in subjects), found, strict=True)))


def _episodes(dataset: Dataset, seen: Mapping[int, Seen]) -> Iterator[tuple[Episode, Seen]]:
    return ((episode, seen[episode.number]) for episode in dataset.episodes if episode.number in seen)


def _indices(dataset: Dataset, seen: Mapping[int, Seen]) -> Iterator[DataFinding]:
    """`index` counts rows across the dataset. An episode is not blamed for an earlier one's wrong length."""
    by_length = by_rows = following = 0
    for episode in dataset.episodes:
        found = seen.get(episode.number)
        rows, first = (found.rows, found.first_index) if found else (episode.length, None)
        if found and "index" in dict(found.schema.widths) and first not in (by_length, by_rows, following):
            reason = (
                "does not count its rows" if first is None else f"starts at {first:,}, not at {by_rows:,}"
            )
            yield DataFinding(episode.name, f"its index {reason}", "bad_index", (LEROBOT,), repaired=True)
        following = (following if first is None else first) + rows
        by_length, by_rows = by_length + episode.length, by_rows + rows


def _columns(dataset: Dataset, seen: Mapping[int, Seen]) -> Iterator[DataFinding]:
    schemas = Counter(found.schema for found in seen.values())
    if not schemas:
        return
    declared = {key: feature for key, feature in dataset.features.items() if feature["dtype"] != "video"}
    widths = {key: modality.width_of(feature) for key, feature in declared.items()}
    # Of schemas that are equally common, the usual one is that which follows the features.
    usual = dict(
        max(
            schemas, key=lambda s: (schemas[s], len(set(s.widths) & widths.items()) - len(s.widths) / 100)
        ).widths
    )
    for key, feature in declared.items():
        if key not in usual:
            yield _absent(INFO, f"it lists the feature {key}, which the tables lack", key, feature["dtype"])
        elif usual[key] and widths[key] and usual[key] != widths[key]:
            reason = f"it gives {key} {widths[key]} values, and the tables have {usual[key]}"
            yield DataFinding(INFO, reason, "bad_columns", (LEROBOT,) if dataset.version == V3 else ())
    for episode, found in _episodes(dataset, seen):
        own = dict(found.schema.widths)
        for key in sorted(usual.keys() | own.keys()) if own != usual else ():
            if key not in own:
                yield _absent(episode.name, f"its table lacks {key}", key, declared.get(key, {}).get("dtype"))
            elif key not in usual:
                yield DataFinding(
                    episode.name, f"its table has {key}, unlike the others", "bad_columns", (LEROBOT,)
                )
            elif own[key] and usual[key] and own[key] != usual[key]:
                reason = f"{key} has another width: {own[key]} values for {usual[key]}"
                yield DataFinding(
                    episode.name, reason, "bad_values", _readers(declared.get(key, {}).get("dtype"))
                )


def _readers(dtype: object) -> tuple[str, ...]:
    """Return the loaders that read a column in any case. GR00T computes statistics of all floats."""
    return (GROOT, LEROBOT) if "float" in str(dtype) else (LEROBOT,)


def _absent(name: str, reason: str, key: str, dtype: object) -> DataFinding:
    return DataFinding(
        name, reason, "bad_columns", _readers(dtype), repaired=key in COUNTERS and dtype is not None
    )


def _tasks(dataset: Dataset, seen: Mapping[int, Seen]) -> Iterator[DataFinding]:
    if dataset.tasks is None:
        return
    annotated, texts = set(modality.annotations(dataset).values()), set(dataset.tasks.values())
    for episode, found in _episodes(dataset, seen):
        used = set()
        for column, index in found.tasks:
            if (text := dataset.tasks.get(index)) is None:  # type: ignore[call-overload]
                stops = (LEROBOT,) * (column == "task_index") + (GROOT,) * (annotated == {column})
                yield DataFinding(
                    episode.name, f"its {column} {index:g} is not among the tasks", "bad_task", stops
                )
            elif column == "task_index":
                used.add(text)
        stated = {task for task in episode.tasks if task.strip()}
        if stated and used and not any(text.strip() for text in used):
            yield DataFinding(episode.name, "the task that its rows name is empty", "empty_caption")
        elif stated and used and stated <= texts and not stated & used and annotated <= {"task_index"}:
            reason = f"its rows name the task {min(used)!r}, and the list of episodes {min(stated)!r}"
            yield DataFinding(episode.name, reason, "bad_task")


def _sizes(dataset: Dataset, seen: Mapping[int, Seen], subjects: list[Subject]) -> Iterator[DataFinding]:
    for place, camera in enumerate(dataset.cameras):
        stated = stated_sizes(dataset.features[camera])
        sizes = Counter(found.sizes[place] for found in seen.values())
        turned = {s.episode.number for s in subjects if (facts := s.facts[place]) and facts.rotation % 180}
        for episode, found in _episodes(dataset, seen):
            size, alike = found.sizes[place], len(sizes) == 1
            wanted = stated or {sizes.most_common(1)[0][0]}
            if wrong := wanted - {size, size[::-1] if episode.number in turned else size}:
                who = f"{INFO} says" if stated else "most others are"
                reason = "{} is {}x{}, and {} {}x{}".format(camera, *size, who, *min(wrong))
                advice = f"Correct the camera's size in {INFO}." if alike else ""
                repaired = alike and not turned and subjects[0].facts[place] is not None
                yield DataFinding(
                    episode.name, reason, "size_mismatch", () if alike else (LEROBOT,), repaired, advice
                )


def _overlaps(dataset: Dataset, seen: Mapping[int, Seen]) -> Iterator[DataFinding]:
    """In a file that episodes share, each frame is one episode's."""
    fps, advice = dataset.fps, "Correct from_timestamp and to_timestamp, or export the episode again."
    for place, camera in enumerate(dataset.cameras):
        spans = sorted(
            (segment.path, segment.start, segment.end, episode.name, found.rows)
            for episode, found in _episodes(dataset, seen)
            if (segment := episode.videos[place]).start is not None
        )
        for (path, start, end, name, rows), (next_path, next_start, _, other, _) in pairwise(spans):
            if path == next_path and (shared := round(rows - (next_start - start) * fps)) > 0:
                # An episode that is stated to be too short is at fault alone.
                alone = end <= next_start + 0.5 / fps
                for one, another in [(name, other), (other, name)][: 1 if alone else 2]:
                    reason = f"{shared} of its frames in {camera} are also those of {another}"
                    yield DataFinding(one, reason, "timestamps", EVERY, advice=advice)


def _notes(seen: Mapping[int, Seen]) -> Iterator[str]:
    episodes = defaultdict(list)
    for number, found in seen.items():
        for note in dict.fromkeys(found.notes):
            episodes[note].append(episode_name(number))
    return (f"{note}: {some(names, 3)}." for note, names in episodes.items())
