"""A camera's statistics, measured on frames from all over the dataset."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image

from seatrial.datasets.layouts.lerobot.metadata import Dataset, Episode, Json
from seatrial.datasets.layouts.lerobot.statistics import QUANTILES
from seatrial.datasets.layouts.lerobot.table_pictures import picture_in, read_picture
from seatrial.datasets.layouts.lerobot.tables import Values, episode_tables
from seatrial.datasets.workers import each_in_groups
from seatrial.video.facts import BadVideoError, Span
from seatrial.video.picture import is_deep_grey
from seatrial.video.reader import reading

PIXELS_ACROSS = 150
"""Frames are thinned to about this width by skipping pixels, since averaging would lower the std."""
LEVELS = 256
_DEEP_MODES = ("I", "F")
"""Pillow's modes for measurements, such as depth, start with these letters."""
_GOLDEN_RATIO = 0.6180339887


class Pixels(NamedTuple):
    histograms: NDArray[np.int64]
    """For each frame and each of red, green and blue, how many pixels have each level."""

    @property
    def uncertainty(self) -> Values:
        """The standard error of each channel's mean, which comes from looking at only some frames."""
        means = self.histograms @ _levels() / self.histograms.sum(axis=2)
        return np.asarray(means.std(axis=0) / np.sqrt(len(means)))

    @property
    def statistics(self) -> Json:
        """As LeRobot stores them: from 0 to 1, in the shape 3x1x1."""
        counts, levels = self.histograms.sum(axis=0), _levels()
        shares = counts / counts.sum(axis=1, keepdims=True)
        mean = shares @ levels
        found = {
            "min": levels[(counts > 0).argmax(axis=1)],
            "max": levels[counts.cumsum(axis=1).argmax(axis=1)],
            "mean": mean,
            "std": np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1)),
        }
        for name, share in QUANTILES.items():
            found[name] = levels[(shares.cumsum(axis=1) >= share).argmax(axis=1)]
        shaped = {name: values.reshape(3, 1, 1).tolist() for name, values in found.items()}
        return shaped | {"count": [len(self.histograms)]}


def _levels() -> Values:
    return np.linspace(0, 1, LEVELS)


class _FramesOfFile(NamedTuple):
    camera: str
    file: Path
    frames: list[tuple[Episode, int]]
    video_place: int | None
    """The camera's place among each episode's videos, or None if the tables hold its pictures."""


def measure(
    dataset: Dataset, rows: Mapping[int, int], cameras: list[str], frames: int, cores: int
) -> dict[str, Pixels]:
    """Look at about `frames` frames of each camera. `rows` has the length of each episode to choose from.

    A camera is left out of the result if it holds depth, or if none of those frames decodes.
    """
    chosen, work = _spread(dataset, rows, frames), []
    for camera in cameras:
        place = dataset.cameras.index(camera) if camera in dataset.cameras else None
        by_file = defaultdict(list)
        for episode, frame in chosen:
            by_file[episode.table if place is None else episode.videos[place].path].append((episode, frame))
        work += [_FramesOfFile(camera, dataset.folder / path, own, place) for path, own in by_file.items()]
    histograms: dict[str, list[NDArray[np.int64]]] = defaultdict(list)
    done = each_in_groups(partial(_histograms, dataset.fps), work, cores, "measuring")
    for item, found in zip(work, done, strict=True):
        histograms[item.camera] += found
    return {camera: Pixels(np.array(found)) for camera, found in histograms.items() if found}


def _spread(dataset: Dataset, rows: Mapping[int, int], count: int) -> list[tuple[Episode, int]]:
    """Choose a frame from each of `count` equal parts, at uneven places so as not to meet one phase only."""
    episodes = [episode for episode in dataset.episodes if episode.number in rows]
    starts = np.cumsum([0, *(rows[episode.number] for episode in episodes)])
    parts = np.arange(count)
    positions = np.unique(((parts + (parts + 1) * _GOLDEN_RATIO % 1) * starts[-1] / count).astype(int))
    places = np.searchsorted(starts, positions, side="right") - 1
    return [
        (episodes[place], int(position - starts[place]))
        for place, position in zip(places, positions, strict=True)
        if place < len(episodes)
    ]


def _histograms(fps: float, wanted: _FramesOfFile) -> list[NDArray[np.int64]]:
    """Other checks report the frames that do not decode."""
    pictures = _from_table(wanted) if wanted.video_place is None else _from_video(wanted, fps)
    found = []
    for picture in pictures:
        stride = max(1, picture.shape[1] // PIXELS_ACROSS)
        channels = picture[::stride, ::stride].reshape(-1, 3).T
        found.append(np.array([np.bincount(channel, minlength=LEVELS) for channel in channels]))
    return found


def _from_video(wanted: _FramesOfFile, fps: float) -> Iterator[NDArray[np.uint8]]:
    assert wanted.video_place is not None
    reformatter = VideoReformatter()
    with suppress(BadVideoError, av.FFmpegError), reading(wanted.file) as reader:
        for episode, number in wanted.frames:
            start = episode.videos[wanted.video_place].start or 0
            for frame in reader.span(Span(start + number / fps, 1, fps)):
                if not is_deep_grey(frame.format):
                    yield np.asarray(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def _from_table(wanted: _FramesOfFile) -> Iterator[NDArray[np.uint8]]:
    frames = sorted(wanted.frames, key=lambda pair: ((pair[0].rows or range(0)).start, pair[1]))
    episodes = list({episode.number: episode for episode, _ in frames}.values())
    for episode, table in zip(episodes, episode_tables(wanted.file, episodes), strict=True):
        if wanted.camera not in table.column_names:
            continue
        for cell in (table[wanted.camera][row].as_py() for own, row in frames if own is episode):
            content = picture_in(cell)
            if content is not None and (pixels := read_picture(content, _rgb_unless_deep)) is not None:
                yield pixels


def _rgb_unless_deep(image: Image.Image) -> NDArray[np.uint8] | None:
    return None if image.mode.startswith(_DEEP_MODES) else np.asarray(image.convert("RGB"))
