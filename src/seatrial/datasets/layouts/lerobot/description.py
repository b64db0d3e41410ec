"""Whether the files under meta/ describe the dataset truly, in a form that a trainer's reader takes."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from seatrial.datasets.findings import GROOT, LEROBOT, DataFinding
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODES,
    INFO,
    MODALITY,
    TASK_TABLE,
    TASKS,
    V3,
    Dataset,
    video_info,
)
from seatrial.datasets.layouts.lerobot.timing import SAME_RATE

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
