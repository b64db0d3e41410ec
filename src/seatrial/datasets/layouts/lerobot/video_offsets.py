"""Where v3.0 episodes really lie in their videos, when a merge has left wrong offsets or file numbers."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from seatrial.datasets.findings import CORRECT_OFFSETS, EVERY, DataFinding
from seatrial.datasets.layouts.lerobot.metadata import EPISODE_TABLES, Dataset, Segment, filled
from seatrial.datasets.layouts.lerobot.tables import Values
from seatrial.datasets.source.text_files import tidy
from seatrial.video.facts import NEAR, BadVideoError
from seatrial.video.timeline import timeline


def correct(dataset: Dataset, paths: Collection[str]) -> None:
    """Move episodes to their true places, with a finding for each, wherever those are beyond doubt.

    They are if the stated places cannot be right, and the episodes, end to end in the order of their numbers,
    fill the camera's files exactly. That is how lerobot writes and merges them.
    """
    lengths = [len(episode.rows or ()) or episode.length for episode in dataset.episodes]
    for place, camera in enumerate(dataset.cameras):
        stated = [episode.videos[place] for episode in dataset.episodes]
        files = _files_of(dataset, camera, paths)
        if _follow_each_other(stated, lengths, files, dataset.fps):
            continue  # which spares opening the videos
        try:
            times = {path: timeline(dataset.folder / path).times for path in files}
        except BadVideoError:
            continue
        true = _end_to_end(lengths, times, dataset.fps)
        if true and _only_offsets_are_wrong(stated, lengths, times, dataset.fps):
            _move(dataset, place, true)


def _files_of(dataset: Dataset, camera: str, paths: Collection[str]) -> list[str]:
    """Return the camera's videos in the order of their numbers, whether or not an episode names them."""

    def pattern(path: str) -> str:
        return re.sub(r"\d+", "#", path.replace(camera, "*"))

    wanted = pattern(filled(dataset.info, "video_path", video_key=camera, chunk_index=0, file_index=0))
    files = [path for path in paths if camera in path and pattern(path) == wanted]
    return sorted(files, key=lambda path: [int(digits) for digits in re.findall(r"\d+", path)])


def _follow_each_other(stated: Sequence[Segment], lengths: list[int], files: list[str], fps: float) -> bool:
    """Tell whether, by the metadata, every file has episodes, and each starts where the one before ends."""
    frames = dict.fromkeys(files, 0)
    for segment, length in zip(stated, lengths, strict=True):
        if segment.path not in frames or not abs((segment.start or 0) * fps - frames[segment.path]) < NEAR:
            return False
        frames[segment.path] += length
    return all(frames.values())


def _end_to_end(lengths: list[int], times: Mapping[str, Values], fps: float) -> list[Segment] | None:
    """Return each episode's place, or None unless every file ends just where an episode does."""
    placed: list[Segment] = []
    for path, own in times.items():
        frame = 0
        while frame < len(own) and len(placed) < len(lengths):
            start, length = float(own[frame]), lengths[len(placed)]
            placed.append(Segment(path, start, start + length / fps))
            frame += length
        if frame != len(own):
            return None
    return placed if len(placed) == len(lengths) else None


def _only_offsets_are_wrong(
    stated: Sequence[Segment], lengths: list[int], times: Mapping[str, Values], fps: float
) -> bool:
    """Tell whether some stated places are impossible, while the others show the episodes in their order."""
    claims: dict[str, dict[int, slice]] = defaultdict(dict)
    claimants = {path: np.zeros(len(own), int) for path, own in times.items()}
    for place, (segment, length) in enumerate(zip(stated, lengths, strict=True)):
        if segment.path in times and (start := segment.start or 0) >= 0:
            first = int(np.searchsorted(times[segment.path], start - 0.5 / fps))
            if first + length <= len(times[segment.path]):
                claims[segment.path][place] = slice(first, first + length)
                claimants[segment.path][first : first + length] += 1
    possible = [
        [frames.start for frames in own.values() if (claimants[path][frames] == 1).all()]
        for path, own in claims.items()
    ]
    in_order = all(first < second for starts in possible for first, second in pairwise(starts))
    return in_order and sum(map(len, possible)) < len(stated)


def _move(dataset: Dataset, camera_place: int, true: Sequence[Segment]) -> None:
    camera = dataset.cameras[camera_place]
    for place, (episode, segment) in enumerate(zip(dataset.episodes, true, strict=True)):
        said = episode.videos[camera_place]
        if said.path == segment.path and abs((said.start or 0) - (segment.start or 0)) < NEAR / dataset.fps:
            continue
        videos = (*episode.videos[:camera_place], segment, *episode.videos[camera_place + 1 :])
        dataset.episodes[place] = episode._replace(videos=videos)
        if said.is_known:  # else its column has a finding already
            reason = (
                f"{EPISODE_TABLES.rstrip('/')} gives {camera} the from_timestamp {said.start:.3f} s in "
                f"{tidy(said.path)}, but its frames start at {segment.start:.3f} s of {tidy(segment.path)}"
            )
            dataset.findings.append(
                DataFinding(episode.name, reason, "bad_metadata", EVERY, True, CORRECT_OFFSETS)
            )
