"""An episode's timestamps against its videos' frames, as lerobot's loader matches them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from seatrial.datasets.findings import EVERY, LEROBOT, DataFinding
from seatrial.datasets.layouts.lerobot.metadata import INFO
from seatrial.datasets.layouts.lerobot.tables import Values
from seatrial.video.facts import NEAR, TOLERANCE

MILLISECOND = 1e-3
SAME_RATE = 5e-4
"""Rates that differ by less than this share are taken for one: half the step from 29.97 to 30."""
ROUNDING_MARGIN = 0.01
"""In ticks: room for the error of floating-point arithmetic."""
COARSE = (
    "The container rounds frame times to a millisecond, so lerobot's loader needs a `tolerance_s` of 0.001 "
    "for videos that are not transcoded"
)
FLOAT32 = (
    "Frames lie so far into their file that a loader which compares times as float32 misses its tolerance; "
    "a transcoded copy has a file for each episode"
)


class Frames(NamedTuple):
    """One camera's frames of one episode."""

    times: Values
    """As the file has them."""
    start: float | None
    """Where the episode starts in a file that it shares."""
    tick: float
    """The container's unit of time, in seconds."""
    frames: int
    """How many the episode has, by the file or by the metadata."""
    is_rewritten: bool
    """Whether a copy gets a new file, in which frames that are near their due times are put on them."""

    @property
    def allowed(self) -> float:
        """How far from its due time a frame may lie. Matroska can do no better than a millisecond."""
        if not TOLERANCE < self.tick <= MILLISECOND:
            return TOLERANCE
        # A frame's time is rounded by half a tick, and in a shared file so is the episode's start.
        ticks = 0.5 if self.start is None else 1
        return self.tick * (ticks + ROUNDING_MARGIN)

    @property
    def from_start(self) -> Values:
        """The times from the episode's start."""
        return self.times - (self.start or 0)

    def shift(self, fps: float) -> float:
        """Return what to add to `start` if the frames are all a little off by the same time, and else 0."""
        if self.start is None or not len(self.times):
            return 0
        offsets = self.from_start - np.arange(len(self.times)) / fps
        all_equal = np.ptp(offsets) <= self.allowed
        return float(offsets[0]) if all_equal and self.allowed < abs(offsets[0]) < NEAR / fps else 0


class Timing(NamedTuple):
    findings: list[DataFinding]
    notes: list[str]
    retime: bool
    """Whether a copy's rows are to get the timestamps `frame_index / fps`."""


def check(
    name: str, timestamps: Values | None, ordered: bool, cameras: Mapping[str, Frames], fps: float, rows: int
) -> Timing:
    """`ordered` says that the rows are in the order in which they were recorded."""
    videos = {
        camera: _video_finding(name, camera, frames, fps)
        for camera, frames in cameras.items()
        if len(frames.times)
    }
    findings = [finding for finding in videos.values() if finding]
    notes = [
        note
        for camera, frames in cameras.items()
        if not videos.get(camera)
        for note in _notes(frames, timestamps, fps)
    ]
    if timestamps is None:
        return Timing(findings, notes, False)
    due = np.arange(rows) / fps
    off = np.nan_to_num(abs(timestamps - due), nan=np.inf)
    # Beyond a quarter of an hour, float32 cannot hold a timestamp any closer.
    wrong = np.flatnonzero(off > np.maximum(TOLERANCE, np.spacing(due.astype(np.float32))))
    if not len(wrong):
        # Every frame that the rows ask for may be there although the video's own rate is another.
        harmless = [videos[camera] for camera in videos if _finds_all(timestamps, cameras[camera])]
        findings = [
            finding._replace(stops=()) if finding in harmless and finding.stops != EVERY else finding
            for finding in findings
        ]
        return Timing(findings, notes, False)
    if cameras:
        each_row_has_its_frame = all(frames.frames == rows for frames in cameras.values())
        retime = ordered and each_row_has_its_frame and all(finding.repaired for finding in findings)
    else:
        retime = ordered and bool(off.max() < NEAR / fps)
    worst = int(off.argmax())
    reason = (
        f"{len(wrong):,} of its {rows:,} timestamps are more than the loader's {TOLERANCE} s from "
        f"frame_index / fps: row {worst} has {timestamps[worst]:.4f} s for {due[worst]:.4f}"
    )
    stops = () if _loads_anyway(timestamps, cameras, fps) else (LEROBOT,)
    advice = "Write frame_index / fps as its timestamps." if retime else ""
    return Timing([*findings, DataFinding(name, reason, "timestamps", stops, retime, advice)], notes, retime)


def _video_finding(name: str, camera: str, frames: Frames, fps: float) -> DataFinding | None:
    times = frames.from_start
    due = np.arange(len(times)) / fps
    off = abs(times - due)
    if off.max() <= frames.allowed:
        return None
    # A file of its own is written from 0; a shared one is cut where the metadata says.
    near = (abs(times - times[0] - due) if frames.start is None else off).max() < NEAR / fps
    stops = (LEROBOT,) if near or frames.start is None else EVERY
    repaired = bool(near and (frames.is_rewritten or frames.shift(fps)))
    rate = _constant_rate(times, frames.tick)
    if rate and abs(fps / rate - 1) > SAME_RATE:
        reason = f"{camera} runs at {rate:.4g} fps, and {INFO} says {fps:g}"
        advice = "Encode the video again at that rate, or correct `fps` and the timestamps."
        return DataFinding(name, reason, "rate_mismatch", stops, repaired, advice)
    worst = int((off > frames.allowed).argmax())
    reason = (
        f"frame {worst} of {camera} is at {frames.times[worst]:.4f} s, where the loader looks within "
        f"{TOLERANCE} s of {due[worst] + (frames.start or 0):.4f}"
    )
    advice = "Encode the video again at a constant rate"
    if frames.start is not None:
        advice += ", or correct from_timestamp"
    return DataFinding(name, reason, "timestamps", stops, repaired, f"{advice}.")


def _constant_rate(times: Values, tick: float) -> float | None:
    """Return the frames' rate, or None if they are not evenly spaced as far as the container can tell."""
    steps = np.diff(times)
    if not len(steps) or steps.min() <= 0:
        return None
    rounding = 2 * max(TOLERANCE, min(tick, MILLISECOND)) * (1 + ROUNDING_MARGIN)
    return float(1 / steps.mean()) if np.ptp(steps) <= rounding else None


def _finds_all(timestamps: Values, frames: Frames) -> bool:
    """Return whether each timestamp has a frame within the tolerance."""
    times = frames.from_start
    after = np.searchsorted(times, timestamps).clip(0, len(times) - 1)
    distance = np.minimum(abs(times[after] - timestamps), abs(times[(after - 1).clip(0)] - timestamps))
    return bool((distance <= frames.allowed).all())


def _loads_anyway(timestamps: Values, cameras: Mapping[str, Frames], fps: float) -> bool:
    """Rows and frames that are late by the same amount still match, unless a copy moves the frames to 0."""
    evenly = bool((abs(np.diff(timestamps) - 1 / fps) <= TOLERANCE).all())
    return evenly and all(
        len(frames.times) and not frames.is_rewritten and _finds_all(timestamps, frames)
        for frames in cameras.values()
    )


def _notes(frames: Frames, timestamps: Values | None, fps: float) -> Iterator[str]:
    if not len(frames.times):
        return
    if abs(frames.from_start - np.arange(len(frames.times)) / fps).max() > TOLERANCE:
        yield COARSE
    elif timestamps is not None and frames.start and len(timestamps) == len(frames.times):
        asked, there = ((timestamps + frames.start).astype(np.float32), frames.times.astype(np.float32))
        if abs(asked - there).max() > TOLERANCE >= abs(timestamps - frames.from_start).max():
            yield FLOAT32
