"""Plain files are staged as they are, under the same paths."""

from collections.abc import Collection, Mapping
from pathlib import Path

from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.output.entries import Copied, Entry, Footage
from seatrial.datasets.source.clips import Clip, Listing, Selection, Video
from seatrial.datasets.source.text_files import tidy


class PlainFiles(Layout):
    name = "files"
    item = "file"
    has_clips = False
    source_may_be_a_file = True
    trainer_folders = ("",)

    def list_clips(self, source: Path, paths: Collection[str]) -> Listing:
        return Listing([Clip(tidy(path), "", (), file=path) for path in paths], [], [])

    def fingerprint(
        self, selection: Selection, digests: Mapping[str, str], kept_exact: list[str]
    ) -> list[object]:
        return [{path: digests[path] for path in _paths(selection)}]

    def staged_files(
        self, folder: Path, digests: Mapping[str, str], selection: Selection, footage: Mapping[Video, Footage]
    ) -> dict[str, Entry]:
        return {path: Copied(folder / path, digests[path], linkable=True) for path in _paths(selection)}


def _paths(selection: Selection) -> list[str]:
    return [clip.file for clip in selection.clips if clip.file]
