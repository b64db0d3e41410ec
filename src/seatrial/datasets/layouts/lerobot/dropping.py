"""Writing a new LeRobot dataset without some episodes."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from seatrial import owned
from seatrial.datasets.findings import CORRUPT, DataFinding
from seatrial.datasets.layouts.lerobot.metadata import episode_name
from seatrial.datasets.layouts.lerobot.reading import list_clips
from seatrial.datasets.layouts.lerobot.review import review, verify
from seatrial.datasets.layouts.lerobot.writing import entries
from seatrial.datasets.output.disk import explaining, refuse_overlap
from seatrial.datasets.output.entries import Copied, Entry, Footage
from seatrial.datasets.output.new_files import create_files
from seatrial.datasets.source.manifest import scan
from seatrial.errors import InputError
from seatrial.text import some


class Dropped(NamedTuple):
    kept: int
    findings: list[DataFinding]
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
        _check_numbers(source, [episode.number for episode in listing.details.episodes], unwanted)
        clips = [clip for clip in listing.clips if clip.name not in names]
        reviewed = review(listing.details, paths, clips, {}, lambda video: False, cores)
        findings = [finding for finding in reviewed.findings if finding.clip not in names]
        broken = [finding for finding in listing.left_out if finding.clip not in names]
        broken += [finding for finding in findings if finding.kind == CORRUPT and finding.stops]
        if broken:
            remedy = "Restore it, or drop it too."
            raise InputError(*(f"{each.clip} in {source}: {each.reason}. {remedy}" for each in broken))
        footage = {
            video: Footage(Copied(source / video.source), start=video.span.start if video.span else 0)
            for clip in clips
            for video in clip.videos
        }
        _write(entries(reviewed, paths, clips, footage), destination.resolve(), findings, cores)
    gone = {video.source for clip in listing.clips if clip.name in names for video in clip.videos}
    shared = gone & {video.source for video in footage}
    return Dropped(len(clips), findings, len(shared))


def _write(files: Mapping[str, Entry], destination: Path, findings: list[DataFinding], cores: int) -> None:
    """Write and verify the dataset beside the destination, and then move it there in one step."""
    work = owned.make_folder(owned.usable_place(destination.with_name(f".{destination.name}.partial")))
    with FileLock(work / "lock"):
        try:
            owned.remove(work / "dataset")  # what a killed run left
            create_files(files, work / "dataset", cores)
            verify(work / "dataset", findings, cores)
            owned.hand_over(work / "dataset", destination)
        finally:
            owned.discard(work)


def _check_numbers(source: Path, numbers: list[int], unwanted: Collection[int]) -> None:
    if unknown := sorted(set(unwanted) - set(numbers)):
        span = f"{min(numbers, default=0)} to {max(numbers, default=0)}"
        raise InputError(f"{source} has no episode {some(unknown, 10)}. It has {span}.")
    if not set(numbers) - set(unwanted):
        raise InputError("That would drop every episode. Keep one at least.")
