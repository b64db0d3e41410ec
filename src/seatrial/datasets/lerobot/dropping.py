"""Writing a new LeRobot dataset without some episodes."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from seatrial.datasets.findings import CORRUPT, Finding
from seatrial.datasets.lerobot.metadata import episode_name
from seatrial.datasets.lerobot.reading import list_clips
from seatrial.datasets.lerobot.review import review, verify
from seatrial.datasets.lerobot.writing import entries
from seatrial.datasets.output.disk import explaining, refuse_overlap, scratch
from seatrial.datasets.output.entries import Copied, Footage, place
from seatrial.datasets.source.manifest import scan
from seatrial.errors import InputError


class Dropped(NamedTuple):
    kept: int
    findings: list[Finding]
    """What is wrong with the episodes that are kept; some of it is repaired."""
    shared_videos: int
    """The v3.0 files that still hold a dropped episode's frames, which no row refers to."""


def drop(source: Path, destination: Path, unwanted: Collection[int], cores: int = 1) -> Dropped:
    """The destination appears whole or not at all."""
    if not source.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder of a LeRobot dataset.")
    refuse_overlap(source, destination)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already. Give a new or empty folder.")
    with explaining(destination):
        paths = dict.fromkeys(scan(source), "")
        listing, names = list_clips(source, paths), set(map(episode_name, unwanted))
        assert listing.robot
        _check_numbers(source, [episode.number for episode in listing.robot.episodes], unwanted)
        clips = [clip for clip in listing.clips if clip.name not in names]
        reviewed = review(listing.robot, paths, clips, {}, lambda video: False, cores)
        findings = [finding for finding in reviewed.findings if finding.clip not in names]
        broken = [f for f in listing.left_out if f.clip not in names] + [
            f for f in findings if f.kind == CORRUPT and f.stops
        ]
        if broken:
            raise InputError(
                *(f"{f.clip} in {source}: {f.reason}. Restore it, or drop it too." for f in broken)
            )
        footage = {
            video: Footage(Copied(source / video.source), start=video.span.start if video.span else 0)
            for clip in clips
            for video in clip.videos
        }
        beside = destination.resolve().with_name(f".{destination.resolve().name}.partial")
        with scratch(beside, keep=False) as work:
            for path, entry in entries(reviewed, paths, clips, footage).items():
                place(entry, work / "dataset" / path, work)
            verify(work / "dataset", findings, cores)
            (work / "dataset").replace(destination.resolve())
    gone = {video.source for clip in listing.clips if clip.name in names for video in clip.videos}
    shared = gone & {video.source for video in footage}
    return Dropped(len(clips), findings, len(shared))


def _check_numbers(source: Path, numbers: list[int], unwanted: Collection[int]) -> None:
    if unknown := sorted(set(unwanted) - set(numbers)):
        span = f"{min(numbers, default=0)} to {max(numbers, default=0)}"
        raise InputError(f"{source} has no episode {', '.join(map(str, unknown[:10]))}. It has {span}.")
    if not set(numbers) - set(unwanted):
        raise InputError("That would drop every episode. Keep one at least.")
