"""Reading a LeRobot dataset of any version, and listing its episodes as clips."""

import math
import re
import sys
from collections.abc import Collection
from pathlib import Path

from seatrial.datasets.findings import LEROBOT, DataFinding, UnreadableError
from seatrial.datasets.layouts.lerobot import modality, v2, v3, video_offsets
from seatrial.datasets.layouts.lerobot.metadata import (
    EPISODE_TABLES,
    EPISODES,
    INFO,
    V2_0,
    V2_1,
    V3,
    Dataset,
    Episode,
    Json,
    episode_name,
    video_features,
)
from seatrial.datasets.source.clips import Clip, Listing, Video
from seatrial.datasets.source.text_files import read_json, tidy
from seatrial.errors import InputError
from seatrial.text import some
from seatrial.video.facts import Span, is_video

EPISODE_IN_NAME = re.compile(r"(?<=episode_)\d+")
_RESTORE_OR_CORRECT = "Restore the file, or correct the episode's file_index in meta/episodes."


def read_dataset(folder: Path, paths: Collection[str], cameras_read: Collection[str] = ()) -> Dataset:
    """`cameras_read` are those that the recipe names, if it names any."""
    info = _read_info(folder)
    dataset = Dataset(folder, info, [], None)
    _check_version(dataset, paths)
    try:
        dataset.cameras = video_features(info)
        if not (0 < dataset.fps < math.inf and info["chunks_size"] > 0):
            raise ValueError("fps and chunks_size must be above 0")
        modality.read(dataset, paths)
        _pass_over_unused_cameras(dataset, paths, cameras_read)
        if dataset.version == V3:
            v3.read(dataset, paths)
            video_offsets.correct(dataset, paths)
        else:
            v2.read(dataset, paths)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        what = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UnreadableError(
            folder / "meta", f"it does not follow LeRobot {dataset.version}: {what}"
        ) from None
    return dataset


def _read_info(folder: Path) -> Json:
    if not (folder / INFO).is_file():
        raise InputError(f"{folder} has no {INFO}, so it is no LeRobot dataset. Correct the dataset's path.")
    info = read_json(folder / INFO)
    version = info.get("codebase_version") if isinstance(info, dict) else None
    if version not in (V2_0, V2_1, V3):
        raise InputError(
            f"{folder / INFO} gives the version {version!r}; LeRobot {V2_0}, {V2_1} and {V3} are read. "
            "Convert the dataset with lerobot."
        )
    return dict(info)


def _check_version(dataset: Dataset, paths: Collection[str]) -> None:
    """A loader's complaint about the version tempts people to change only its number."""
    has_lines, has_tables = EPISODES in paths, any(path.startswith(EPISODE_TABLES) for path in paths)
    if has_lines != has_tables and has_tables != (dataset.version == V3):
        real = V3 if has_tables else V2_1
        raise UnreadableError(
            dataset.folder / INFO,
            f"it says {dataset.version}, and the files are laid out as in {real}",
            advice=f"Make it {real}. To convert a dataset, use `seatrial transcode --lerobot-version`.",
        )


def _pass_over_unused_cameras(dataset: Dataset, paths: Collection[str], named: Collection[str]) -> None:
    if not named and dataset.modality is None:
        return  # lerobot's own loader opens every camera
    used = {*modality.cameras(dataset).values(), *named}
    for camera in list(dataset.cameras):
        wanted = camera in used or camera.rpartition(".")[2] in named
        in_name = re.compile(rf"(?<![\w.]){re.escape(camera)}(?=[/_]|\.\w+$)")
        if not wanted and not any(in_name.search(path) for path in paths if is_video(path)):
            dataset.cameras.remove(camera)
            dataset.notes.append(
                f"{INFO} lists the camera {camera}, which has no files and which the trainer is not told to "
                "read. A staged copy leaves it out, since lerobot's own loader would look for it."
            )


def list_clips(folder: Path, paths: Collection[str], cameras_read: Collection[str] = ()) -> Listing:
    dataset = read_dataset(folder, paths, cameras_read)
    listing = Listing([], [], dataset.notes, dataset.findings, details=dataset)
    unplaced = {
        episode.name for episode in dataset.episodes if not all(own.is_known for own in episode.videos)
    }
    listing.left_out.extend(
        each._replace(repaired=False) for each in dataset.findings if each.clip in unplaced
    )
    dataset.findings[:] = [finding for finding in dataset.findings if finding.clip not in unplaced]
    for episode in dataset.episodes:
        files = (episode.table, *(segment.path for segment in episode.videos))
        if episode.name in unplaced:
            continue
        if absent := [path for path in files if path not in paths]:
            advice = _RESTORE_OR_CORRECT if dataset.version == V3 else ""
            listing.left_out.append(
                DataFinding(episode.name, f"it has no {' and no '.join(absent)}", advice=advice)
            )
        else:
            caption = sys.intern("; ".join(episode.tasks))
            listing.clips.append(Clip(episode.name, "", _videos(dataset, episode), caption))
    _note_strays(dataset, paths)
    return listing


def _videos(dataset: Dataset, episode: Episode) -> tuple[Video, ...]:
    frames = max(1, len(episode.rows or ()) or episode.length)
    videos = []
    for camera, (path, start, _) in zip(dataset.cameras, episode.videos, strict=True):
        span = None if start is None else Span(start, frames, dataset.fps)
        target = f"videos/{camera}/{episode.name}.mp4" if span else path
        videos.append(
            Video(path, target, camera, camera, span, exact=dataset.is_depth(camera), fps=dataset.fps)
        )
    return tuple(videos)


def _note_strays(dataset: Dataset, paths: Collection[str]) -> None:
    """Loaders and GR00T's statistics read every table that they find, listed or not."""
    listed = {episode.table for episode in dataset.episodes}
    listed |= {segment.path for episode in dataset.episodes for segment in episode.videos}
    strays = [path for path in paths if path not in listed and path.split("/")[0] in dataset.tops]
    for path in strays:
        if path.endswith(".parquet"):
            number = EPISODE_IN_NAME.search(path)
            name = episode_name(int(number[0])) if number else tidy(path)
            reason = f"no episode of the metadata has {tidy(path)}, yet loaders read every table"
            dataset.findings.append(DataFinding(name, reason, "unlisted", (LEROBOT,), repaired=True))
    if others := [tidy(path) for path in strays if not path.endswith(".parquet")]:
        dataset.notes.append(f"These belong to no episode, and a copy leaves them out: {some(others)}.")
