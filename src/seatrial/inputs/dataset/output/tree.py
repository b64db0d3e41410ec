"""The tree that a trainer reads: what goes into it, and writing or repairing it."""

from collections.abc import Collection, Mapping
from pathlib import Path

from seatrial.config.dataset import Layout
from seatrial.errors import InputError
from seatrial.files import file_digest
from seatrial.inputs.dataset.layouts import camera_tree
from seatrial.inputs.dataset.lerobot import metadata as lerobot
from seatrial.inputs.dataset.listfile import RELATIVE_LIST
from seatrial.inputs.dataset.output.disk import scratch
from seatrial.inputs.dataset.output.entries import Entry, Linked, place
from seatrial.inputs.dataset.source.clips import Video
from seatrial.inputs.dataset.source.manifest import Manifest
from seatrial.inputs.dataset.source.selection import Selection
from seatrial.inputs.dataset.state import faults, seal_of, tree_stamps


def contents(
    layout: Layout, folder: Path, paths: Collection[str], selection: Selection, videos: Mapping[Video, Linked]
) -> dict[str, Entry]:
    clips = selection.clips
    if layout == "lerobot":
        from seatrial.inputs.dataset.lerobot import writing as episodes  # pyarrow is slow to import

        by_source = {video.source: entry for video, entry in videos.items()}
        cameras = {video.role: selection.facts[video] for video in clips[0].videos}
        keep = [lerobot.episode_of(clip) for clip in clips]
        return episodes.entries(folder, paths, keep, by_source.__getitem__, cameras)
    files: dict[str, Entry] = {video.target: videos[video] for clip in clips for video in clip.videos}
    if layout == "video_list":
        rows = "".join(f"{clip.videos[0].target} {clip.label}\n" for clip in clips)
        return files | {RELATIVE_LIST: rows.encode()}
    return files | {camera_tree.caption_target(clip): (clip.caption or "").encode() for clip in clips}


def assemble(tree: Path, files: Mapping[str, Entry], store: Path) -> int:
    """Write the files that are not intact, then the seal. Returns how many were written."""
    damaged = faults(tree)
    if damaged == {}:
        return 0
    digests = {} if damaged is None else Manifest.load(seal_of(tree)).digests
    wanted = [path for path in files if damaged is None or path in damaged or path not in digests]
    for stray in tree_stamps(tree).keys() - files.keys():
        (tree / stray).unlink()
    with scratch(tree.parent / "partial") as work:
        for path in wanted:
            digests[path] = place(files[path], tree / path, work) or file_digest(tree / path)
    stamps = tree_stamps(tree)
    if lost := sorted(files.keys() ^ stamps.keys()):
        raise InputError(f"{tree / lost[0]} changed while it was being staged. Run the staging again.")
    for path in wanted:
        entry = files[path]
        if isinstance(entry, Linked) and (damaged or stamps[path][1] != entry.mtime):
            _confirm(tree / path, entry, store)
    Manifest(stamps, {path: digests[path] for path in stamps}).save(seal_of(tree))
    return len(wanted)


def _confirm(staged: Path, entry: Linked, store: Path) -> None:
    """A link shares its content with the store or the source, so harm to one is harm to both."""
    if file_digest(staged) != entry.digest:
        staged.unlink()
        if entry.file.is_relative_to(store):
            entry.file.unlink()
        raise InputError(f"{entry.file} changed while it was being staged. Run the staging again.")
