"""Write a new LeRobot dataset without some episodes."""

from collections.abc import Collection
from pathlib import Path

from seatrial.errors import InputError
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.lerobot import writing as episodes
from seatrial.inputs.dataset.output.disk import explaining, refuse_overlap, scratch
from seatrial.inputs.dataset.output.entries import Copied, place
from seatrial.inputs.dataset.source.manifest import scan


def drop(source: Path, destination: Path, unwanted: Collection[int]) -> int:
    """The destination appears whole or not at all. Returns the number of episodes kept."""
    metadata = lerobot.read_metadata(source)
    refuse_overlap(source, destination)
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(f"{destination} exists already. Give a new or empty folder.")
    if unknown := sorted(set(unwanted) - metadata.episodes.keys()):
        span = f"{min(metadata.episodes, default=0)} to {max(metadata.episodes, default=0)}"
        raise InputError(f"{source} has no episode {', '.join(map(str, unknown[:10]))}. It has {span}.")
    keep = sorted(metadata.episodes.keys() - set(unwanted))
    if not keep:
        raise InputError("That would drop every episode. Keep one at least.")
    with explaining(destination):
        paths = scan(source)
        names = {lerobot.episode_name(episode) for episode in keep}
        if broken := [
            finding for finding in lerobot.list_clips(source, paths).left_out if finding.clip in names
        ]:
            raise InputError(
                *(f"{clip} in {source}: {why}. Restore it, or drop it too." for clip, why, _ in broken)
            )
        files = episodes.entries(source, paths, keep, lambda path: Copied(source / path), {})
        beside = destination.resolve().with_name(f".{destination.resolve().name}.partial")
        with scratch(beside, keep=False) as work:
            for path, entry in files.items():
                place(entry, work / "dataset" / path, work)
            (work / "dataset").replace(destination.resolve())
    return len(keep)
