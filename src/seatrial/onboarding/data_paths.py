"""The data that a trainer reads in place, for the recipe's `fingerprint`."""

# The paths are any that a trainer tried, and pathlib raises on some.
# ruff: noqa: PTH112, PTH113, PTH207

import glob
import os
from collections import Counter
from pathlib import Path

from seatrial.onboarding.hints import looks_like_data
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.variations import Variations
from seatrial.probe.reads import CODE_SUFFIXES

_OF_THE_SYSTEM = ("/bin", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr")
_CODE_AND_CONFIG = CODE_SUFFIXES | {".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"}
"""These are covered by each attempt's record of what it read."""
_MOST_IN_A_FOLDER = 3
"""A short start reads only a part of the data. So a folder in which more was read is listed as a whole."""


def data_paths(variations: Variations) -> list[Path]:
    """Return the files and folders that settings name or the test starts read, as those starts saw them."""
    finder = _DataFinder(variations)
    settings = [each for each in variations.program.settings if each not in variations.outputs.settings]
    named = {path for setting in settings for path in finder.named_by(setting)}
    read = {path for result in variations.results for path in result.start.files_read}
    found = _outermost(set(filter(finder.is_data, named | set(filter(finder.may_be_data_file, read)))))
    while crowded := set(filter(finder.is_data, _crowded_folders(found))):
        found = _outermost(found | crowded)
    return sorted(found)


def _outermost(paths: set[Path]) -> set[Path]:
    return {path for path in paths if paths.isdisjoint(path.parents)}


def _crowded_folders(paths: set[Path]) -> list[Path]:
    counts = Counter(path.parent for path in paths)
    return [folder for folder, count in counts.items() if count > _MOST_IN_A_FOLDER]


class _DataFinder:
    def __init__(self, variations: Variations) -> None:
        self._workspace = workspace = variations.workspace
        trainer = variations.first.trainer
        starts = [result.start for result in variations.results]
        written = [path for start in starts for path in start.files]
        in_use = [workspace.cwd, workspace.release, Path.home(), *map(Path, trainer.modules), *written]
        self._not_only_data = {place for path in in_use for place in [path, *path.parents]}
        """The code, the outputs and the user's home, and all folders above them."""
        environment = Path(trainer.started.python).parents[1]
        self._of_tools = {*map(Path, _OF_THE_SYSTEM), workspace.caches}
        if environment not in (Path.home(), *workspace.release.parents):
            self._of_tools.add(environment)

    def is_data(self, path: Path) -> bool:
        original = self._workspace.as_the_user_knows(str(path))
        if path in self._not_only_data or path.suffix in _CODE_AND_CONFIG:
            return False
        return os.path.isfile(original) or os.path.isdir(original)

    def may_be_data_file(self, path: Path) -> bool:
        """Leave out what libraries read for themselves: the system's files, caches and hidden settings."""
        original = Path(self._workspace.as_the_user_knows(str(path)))
        is_hidden = any(
            part.startswith(".") for part in original.parts if part not in self._workspace.release.parts
        )
        return not (is_hidden or os.path.isdir(original)) and self._of_tools.isdisjoint(path.parents)

    def named_by(self, setting: Setting) -> list[Path]:
        """Return what exists at a setting's value, taken as a path, a pattern or a prefix of file names."""
        value, is_for_data = setting.value or "", looks_like_data(setting.name)
        is_argument = setting.given and setting.place != "variable"
        if not value or "\0" in value or setting.switch or not (is_argument or is_for_data):
            return []
        path = self._workspace.named(value)
        if os.path.lexists(path):
            return [path]
        pattern = str(path) if glob.has_magic(value) else glob.escape(str(path)) + "[._]*"
        return [*map(Path, glob.glob(pattern))] if "/" in value or is_for_data else []
