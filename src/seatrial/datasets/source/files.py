"""Which files of a source count as the dataset."""

import fnmatch
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial.config.dataset import DatasetSettings, Layout
from seatrial.config.encoding import VIDEO_SUFFIXES
from seatrial.datasets.listfile import LIST_SUFFIXES, choose_list, read_list
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.manifest import Stamps, scan, stamp
from seatrial.errors import InputError

SUFFIXES = {
    "camera_tree": (*VIDEO_SUFFIXES, ".txt"),
    "video_list": (*VIDEO_SUFFIXES, *LIST_SUFFIXES, ".json"),
}
# GR00T writes these into meta/ at every start.
TRAINER_STATISTICS = ("meta/stats.json", "meta/relative_stats.json")


def locate(request: DatasetRequest) -> Path:
    """Return the folder or the file that holds the clips."""
    if request.source is None:
        return request.cache / "generated" / request.generator_digest[:16]
    inner = request.source / request.origin.subpath
    # A hub source may have been handed over with its subpath already applied.
    return request.source if request.source_id and not inner.exists() else inner


def folder_of(source: Path) -> Path:
    return source.parent if source.is_file() else source


def source_stamps(
    source: Path, layout: Layout, settings: DatasetSettings, scanned: Stamps | None = None
) -> Stamps:
    """Return the files that the layout can use. Those listed outside the folder have absolute paths."""
    if source.is_dir():
        wanted = _selector(layout, settings)
        stamps = {path: value for path, value in (scanned or scan(source)).items() if wanted(path)}
        listed = choose_list(source, stamps) if layout == "video_list" else None
    elif layout == "video_list" and source.is_file():
        stamps, listed = {source.name: stamp(source)}, source.name
    elif layout == "files" and source.is_file():
        stamps, listed = {source.name: stamp(source)}, None
    else:
        raise InputError(f"The dataset {source} is not a folder. Correct its path.")
    if listed:
        folder = folder_of(source)
        for path, _ in read_list(folder / listed):
            if path not in stamps and (path[0] == "/" or folder != source):
                with suppress(FileNotFoundError, NotADirectoryError):
                    stamps[path] = stamp(folder / path)
    return stamps


def _selector(layout: Layout, settings: DatasetSettings) -> Callable[[str], bool]:
    suffixes, rewritten = SUFFIXES.get(layout, ("",)), () if layout == "files" else TRAINER_STATISTICS
    if not (settings.include or settings.ignore):
        return lambda path: path.lower().endswith(suffixes) and path not in rewritten
    include, ignore = _matcher(settings.include or ("*",)), _matcher(settings.ignore)

    def selected(path: str) -> bool:
        spellings = (path, f"{settings.subpath}/{path}")
        return (
            path.lower().endswith(suffixes)
            and path not in rewritten
            and any(map(include.match, spellings))
            and not any(map(ignore.match, spellings))
        )

    return selected


def _matcher(globs: tuple[str, ...]) -> re.Pattern[str]:
    patterns = [fnmatch.translate(f"{glob}*" if glob.endswith("/") else glob) for glob in globs]
    return re.compile("|".join(patterns) or "(?!)")
