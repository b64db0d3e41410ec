"""The tree that a trainer reads: what goes into it, and writing or repairing it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from seatrial.config.dataset import DatasetLayout, Layout
from seatrial.datasets.layouts import camera_tree
from seatrial.datasets.listfile import RELATIVE_LIST
from seatrial.datasets.output.disk import scratch
from seatrial.datasets.output.entries import Copied, Entry, Footage, Linked, place
from seatrial.datasets.source.clips import Video
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import Selection
from seatrial.datasets.state import UNSEALED, faults, seal_of, tree_stamps
from seatrial.errors import InputError
from seatrial.files import file_digest


def contents(
    layout: DatasetLayout,
    folder: Path,
    source: Manifest,
    selection: Selection,
    footage: Mapping[Video, Footage],
) -> dict[str, Entry]:
    clips = selection.clips
    if selection.review:
        from seatrial.datasets.lerobot.writing import entries  # pyarrow is slow to import

        return entries(selection.review, source.digests, clips, footage, layout.version, for_training=True)
    if layout.layout == "files":
        paths = [clip.file for clip in clips if clip.file]
        return {path: Linked(folder / path, source.digests[path], source.stamps[path][1]) for path in paths}
    files: dict[str, Entry] = {video.target: footage[video].file for clip in clips for video in clip.videos}
    if layout.layout == "video_list":
        rows = "".join(f"{clip.videos[0].target} {clip.label}\n" for clip in clips)
        return files | {RELATIVE_LIST: rows.encode()}
    return files | {camera_tree.caption_target(clip): (clip.caption or "").encode() for clip in clips}


def assemble(
    tree: Path, layout: Layout, files: Mapping[str, Entry], store: Path, verify: Callable[[], None]
) -> int:
    """Write the files that are not as they should be, verify the whole, and then seal it.

    Return how many files were written.
    """
    damaged, unsealed = faults(tree, layout), UNSEALED.get(layout, ())
    sealed = {} if damaged is None else Manifest.load(seal_of(tree)).digests
    intact = {path: digest for path, digest in sealed.items() if path not in (damaged or ())}
    for stray in tree_stamps(tree, layout).keys() - files.keys():
        if damaged is None or stray in damaged or stray in sealed:
            (tree / stray).unlink()
    with scratch(tree.parent / "partial") as work:
        digests = {path: place(entry, tree / path, work, intact.get(path)) for path, entry in files.items()}
    digests = {path: digest for path, digest in digests.items() if path not in unsealed}
    written = [path for path, digest in digests.items() if digest != intact.get(path)]
    stamps = {path: stamp for path, stamp in tree_stamps(tree, layout).items() if path in digests}
    if lost := sorted(digests.keys() - stamps.keys()):
        raise InputError(f"{tree / lost[0]} changed while it was being staged. Run the staging again.")
    for path in written:
        entry = files[path]
        if isinstance(entry, Copied) or (
            isinstance(entry, Linked) and (damaged or stamps[path][1] != entry.mtime)
        ):
            _confirm(tree / path, entry, store)
    verify()
    Manifest(stamps, {path: digests[path] for path in stamps}).save(seal_of(tree))
    return len(written)


def _confirm(staged: Path, entry: Linked | Copied, store: Path) -> None:
    """A link shares its content with the store or the source, so harm to one is harm to both."""
    if file_digest(staged) != entry.digest:
        staged.unlink()
        if entry.file.is_relative_to(store):
            entry.file.unlink()
        raise InputError(f"{entry.file} changed while it was being staged. Run the staging again.")
