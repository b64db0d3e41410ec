"""Whether the files under meta/ describe the dataset truly, in a form that a trainer's reader takes."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from seatrial.datasets.findings import GROOT, LEROBOT, DataFinding, UnreadableError, is_pointer
from seatrial.datasets.layouts.lerobot import v2
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODE_STATS,
    EPISODES,
    INFO,
    MODALITY,
    STATS,
    TASK_TABLE,
    TASKS,
    V2_1,
    V3,
    Dataset,
    Json,
    episode_name,
    video_info,
)
from seatrial.datasets.layouts.lerobot.modality import width_of
from seatrial.datasets.layouts.lerobot.timing import SAME_RATE
from seatrial.datasets.source.text_files import read_json
from seatrial.text import some

Remark = DataFinding | str
"""A finding, or the text of a note."""


def check(
    dataset: Dataset, paths: Collection[str], rows: Mapping[int, int]
) -> tuple[list[DataFinding], list[str]]:
    """`rows` has the number of rows of each episode whose table was read."""
    remarks = [
        *_totals(dataset, rows),
        *_files(dataset, paths),
        *_rates(dataset),
        *_statistics(dataset, paths),
    ]
    findings = [remark for remark in remarks if isinstance(remark, DataFinding)]
    return findings, [remark for remark in remarks if isinstance(remark, str)]


def _totals(dataset: Dataset, rows: Mapping[int, int]) -> Iterator[Remark]:
    info, episodes = dataset.info, dataset.episodes
    frames = sum(rows.get(episode.number, episode.length) for episode in episodes)
    totals = {"total_episodes": len(episodes), "total_frames": frames}
    if dataset.tasks is not None:
        totals["total_tasks"] = len(dataset.tasks)
    # An episode whose stated length is wrong has a finding of its own.
    stated = {"total_frames": sum(episode.length for episode in episodes)}
    for key, true in totals.items():
        if key in info and info[key] not in (true, stated.get(key, true)):
            stops = () if key == "total_tasks" else (LEROBOT,)
            reason = f"{key} is {info[key]}, and the dataset has {true}"
            yield DataFinding(INFO, reason, "totals", stops, True, f"Make it {true}.")
    videos = len(episodes) * len(dataset.cameras)
    if dataset.version != V3 and info.get("total_videos", videos) != videos:
        yield f"total_videos is {info['total_videos']}, and the dataset has {videos}. No loader reads it."
    for name, span in splits_of(dataset).items():
        if span is None or (episodes and span.stop > episodes[-1].number + 1):
            yield f"The split {name!r} is {info['splits'][name]!r}, which is no range of the episodes."


def splits_of(dataset: Dataset) -> dict[str, range | None]:
    splits = dataset.info.get("splits")
    sides = {name: str(span).split(":") for name, span in splits.items()} if isinstance(splits, dict) else {}
    return {
        name: range(*map(int, pair)) if len(pair) == 2 and all(map(str.isdecimal, pair)) else None
        for name, pair in sides.items()
    }


def _files(dataset: Dataset, paths: Collection[str]) -> Iterator[Remark]:
    if dataset.tasks is None:
        yield DataFinding(
            TASK_TABLE if dataset.version == V3 else TASKS, "it is missing", "bad_metadata", (GROOT, LEROBOT)
        )
    read = [INFO]
    if dataset.modality is not None:
        read.append(MODALITY)
    if dataset.version != V3:
        read += [EPISODES, TASKS]
    for path in read:
        if path in paths and (fault := strict_json_fault(dataset.folder / path)):
            yield DataFinding(path, fault, "strict_json", (GROOT, LEROBOT), repaired=True)


def strict_json_fault(file: Path) -> str | None:
    """Return why GR00T and lerobot cannot parse a file: they pass it, or each line, to `json.loads`."""
    try:
        with file.open(encoding="utf-8") as text:
            for number, line in enumerate(text if file.suffix == ".jsonl" else [text.read()], 1):
                if not line.strip():
                    return f"line {number} is blank, which a trainer's reader cannot parse"
                if line.startswith("\ufeff"):
                    return "it starts with a byte order mark, which a trainer's reader cannot parse"
                json.loads(line)
    except (ValueError, RecursionError):
        return "it is not JSON in UTF-8, as a trainer's reader needs"
    return None


def _rates(dataset: Dataset) -> Iterator[Remark]:
    if "fps" not in dataset.info:
        yield DataFinding(INFO, "it states no fps", "bad_metadata", (LEROBOT,))
    for camera in dataset.cameras:
        stated = video_info(dataset.features[camera]).get("video.fps")
        if isinstance(stated, int | float) and abs(stated / dataset.fps - 1) > SAME_RATE:
            reason = f"it gives {camera} a video.fps of {stated:g}, and the dataset an fps of {dataset.fps:g}"
            yield DataFinding(INFO, reason, "rate_mismatch", advice="Correct the one that is wrong.")


def _statistics(dataset: Dataset, paths: Collection[str]) -> Iterator[Remark]:
    """lerobot needs one file of statistics in each version. GR00T computes its own, and needs none."""
    needed = EPISODE_STATS if dataset.version == V2_1 else STATS
    if not (dataset.folder / needed).is_file():
        if dataset.modality is not None and dataset.version != V3:
            yield f"There is no {needed}. GR00T needs none; lerobot's loader does, and a copy gets it."
        else:
            yield DataFinding(needed, "it is missing", "bad_metadata", (LEROBOT,), repaired=True)
    elif needed == EPISODE_STATS and not is_pointer(dataset.folder / needed):
        yield from _episode_statistics(dataset)
    whole = dataset.folder / STATS
    if whole.is_file() and not is_pointer(whole) and (fault := stats_file_fault(dataset)):
        yield DataFinding(STATS, fault, "bad_metadata", repaired=True, advice="Compute it again.")


def _episode_statistics(dataset: Dataset) -> Iterator[DataFinding]:
    """lerobot merges the episodes' statistics, so one bad episode spoils those of the whole dataset."""
    listed, features = set[int](), dataset.features
    for number, stored in v2.episode_statistics(dataset):
        listed.add(number)
        for key in [key for key in stored if "float" in features.get(key, {}).get("dtype", "")]:
            if fault := statistics_fault(key, features[key], stored[key]):
                reason, advice = f"in {EPISODE_STATS}, {fault}", "Compute them again."
                yield DataFinding(episode_name(number), reason, "bad_metadata", repaired=True, advice=advice)
    if absent := [episode.name for episode in dataset.episodes if episode.number not in listed]:
        reason = f"it has no statistics for {some(absent)}"
        yield DataFinding(EPISODE_STATS, reason, "bad_metadata", (LEROBOT,), repaired=True)
    elif fault := strict_json_fault(dataset.folder / EPISODE_STATS):
        yield DataFinding(EPISODE_STATS, fault, "strict_json", (LEROBOT,), repaired=True)
    elif gone := sorted(listed - {episode.number for episode in dataset.episodes}):
        reason = f"it still has statistics of episode {some(gone)}, which lerobot takes into its own"
        yield DataFinding(EPISODE_STATS, reason, "bad_metadata", repaired=True)


def stats_file_fault(dataset: Dataset) -> str | None:
    """Return why the dataset's stats.json cannot be that of its features."""
    try:
        stored = read_json(dataset.folder / STATS)
    except UnreadableError as error:
        return error.finding.reason
    if not isinstance(stored, dict):
        return "it does not map features to their statistics"
    faults = (statistics_fault(key, feature, stored.get(key)) for key, feature in dataset.features.items())
    return next(filter(None, faults), None) or strict_json_fault(dataset.folder / STATS)


def statistics_fault(key: str, feature: Json, stored: Any) -> str | None:
    """Return why a trainer cannot normalise the feature with these statistics."""
    with suppress(LookupError, TypeError, ValueError):
        mean, width = np.array(stored["mean"], float), width_of(feature)
        if "float" in feature["dtype"] and width and mean.size != width:
            return f"it has {mean.size} values for {key}, which has {width}"
        if not np.isfinite([mean, np.array(stored["std"], float)]).all():
            return f"its statistics of {key} hold NaN or infinity"
    return None
