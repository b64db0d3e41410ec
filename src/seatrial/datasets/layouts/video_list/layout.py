"""Labelled videos are staged in one folder, with a list of their absolute paths and labels."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.config.dataset import GeneratorSettings
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.layouts.video_list.listfile import (
    LIST_SUFFIXES,
    choose_list,
    is_list,
    read_list,
    with_new_names,
)
from seatrial.datasets.layouts.video_list.listing import list_clips
from seatrial.datasets.output.entries import Entry, Footage
from seatrial.datasets.source.clips import Listing, Selection, Video
from seatrial.video.facts import VIDEO_SUFFIXES

if TYPE_CHECKING:
    from seatrial.datasets.generate.scenes import GeneratedSource

TRAINER_LIST = "clips.csv"
RELATIVE_LIST = "clips.relative"
"""The same list with relative paths, from which the trainer's is made wherever the tree lies."""
_SUFFIXES = (*VIDEO_SUFFIXES, *LIST_SUFFIXES, ".json")


class VideoList(Layout):
    name = "video_list"
    source_may_be_a_file = True
    unsealed_files = (TRAINER_LIST,)

    @staticmethod
    def recognises(source: Path) -> bool:
        """Any folder of videos will do: with no list, each of its folders is a class."""
        return True

    def reads(self, path: str) -> bool:
        return path.lower().endswith(_SUFFIXES)

    def files_elsewhere(self, source: Path, paths: Collection[str]) -> Iterable[str]:
        if source.is_file():
            return [path for path, _ in read_list(source)]
        list_file = choose_list(source, paths)
        return [path for path, _ in read_list(source / list_file) if path[0] == "/"] if list_file else []

    def list_clips(self, source: Path, paths: Collection[str]) -> Listing:
        if source.is_file():
            return list_clips(source.parent, paths, source.name)
        return list_clips(source, paths, choose_list(source, paths))

    def generated_source(self, settings: GeneratorSettings) -> "GeneratedSource":
        from seatrial.datasets.generate.scenes import Film, GeneratedSource, Scene

        films = [Film(f"videos/clip_{clip:06d}.mp4", Scene(settings, clip)) for clip in range(settings.clips)]
        rows = "".join(f"{film.path} {film.scene.label}\n" for film in films)
        return GeneratedSource(films, {"train.csv": rows.encode()})

    @staticmethod
    def with_new_video_names(file: Path, renamed: Mapping[str, str]) -> bytes | None:
        if file.name.lower().endswith(LIST_SUFFIXES) and is_list(file):
            return with_new_names(file, renamed)
        return None

    def cache_problem(self, cache: Path) -> str | None:
        if not any(letter.isspace() for letter in str(cache)):
            return None
        return (
            f"The trainer's list of clips cannot hold a path with a space, as in {cache}. "
            "Set `cache_dir` to a path without one; a symbolic link will do."
        )

    def staged_files(
        self, folder: Path, digests: Mapping[str, str], selection: Selection, footage: Mapping[Video, Footage]
    ) -> dict[str, Entry]:
        labelled = [(clip.videos[0], clip.label) for clip in selection.clips]
        files: dict[str, Entry] = {video.target: footage[video].file for video, _ in labelled}
        files[RELATIVE_LIST] = "".join(f"{video.target} {label}\n" for video, label in labelled).encode()
        return files

    @staticmethod
    def located_files(tree: Path, seen_at: Path) -> dict[str, bytes]:
        if not (tree / RELATIVE_LIST).is_file():
            return {}
        prefix, rows = bytes(seen_at) + b"/", (tree / RELATIVE_LIST).read_bytes().splitlines(keepends=True)
        return {TRAINER_LIST: b"".join([prefix + row for row in rows])}
