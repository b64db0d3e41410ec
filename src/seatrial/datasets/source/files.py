"""Where a source lies, and which of its files count as the dataset."""

import fnmatch
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial.config.dataset import DatasetSettings
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.output import seal
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.manifest import Stamps, scan, stamp
from seatrial.errors import InputError


def locate(request: DatasetRequest) -> Path:
    """Return the folder or the file that holds the clips."""
    if request.source is None:
        return seal.place_for(request.cache / "generated", request.generator_digest)
    inner = request.source / request.origin.subpath
    # A hub source may have been handed over with its subpath already applied.
    return request.source if request.source_id and not inner.exists() else inner


def folder_of(source: Path) -> Path:
    return source.parent if source.is_file() else source


def source_stamps(
    source: Path, layout: Layout, settings: DatasetSettings, scanned: Stamps | None = None
) -> Stamps:
    """Return the files that the layout can use. Those that a list names elsewhere have absolute paths.

    Pass a scan of the source as `scanned`, if there is one already.
    """
    if source.is_dir():
        is_wanted = _filter(layout, settings)
        stamps = {path: value for path, value in (scanned or scan(source)).items() if is_wanted(path)}
    elif layout.source_may_be_a_file and source.is_file():
        stamps = {source.name: stamp(source)}
    else:
        raise InputError(f"The dataset {source} is not a folder. Correct its path.")
    folder = folder_of(source)
    for path in layout.files_elsewhere(source, stamps):
        with suppress(FileNotFoundError, NotADirectoryError):
            stamps[path] = stamp(folder / path)
    return stamps


def _filter(layout: Layout, settings: DatasetSettings) -> Callable[[str], bool]:
    if not (settings.include or settings.ignore):
        return layout.reads
    include, ignore = _pattern_of(settings.include or ("*",)), _pattern_of(settings.ignore)

    def is_wanted(path: str) -> bool:
        spellings = (path, f"{settings.subpath}/{path}")
        included = any(map(include.match, spellings)) and not any(map(ignore.match, spellings))
        return included and layout.reads(path)

    return is_wanted


def _pattern_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    patterns = [fnmatch.translate(f"{glob}*" if glob.endswith("/") else glob) for glob in globs]
    matches_nothing = "(?!)"
    return re.compile("|".join(patterns) or matches_nothing)
