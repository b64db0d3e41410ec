"""Where a test start wrote, and which settings led it there."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial.onboarding.checkpoint_files import is_state
from seatrial.onboarding.checkpoints import CheckpointSeries, find_series
from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.test_starts import TestStart
from seatrial.onboarding.workspace import LONGEST_NAME, Workspace


@dataclass(frozen=True)
class OutputPlaces:
    settings: dict[Setting, str]
    """Those that say where to write. One that names a file has the file's name, and a folder has none."""
    strays: list[Path]
    """What was written into the working folder by no setting's doing, from there."""
    checkpoints: CheckpointSeries | None
    unreachable: Path | None
    """A checkpoint at a path that is neither in the working folder nor under a setting."""
    elsewhere: list[Path]
    """All files that were written at such paths."""
    made_by_the_trainer: bool
    """Whether the trainer itself made a folder that a setting names."""


def find_outputs(
    start: TestStart, values: Mapping[Setting, str | None], workspace: Workspace
) -> OutputPlaces:
    """Read a test start's outputs. `values` are those that the settings had in it."""
    cwd, places = workspace.cwd, _places(values, workspace)
    written = {*start.files, *(path for path in start.folders_made if path.is_dir())}
    inputs = start.files_read - written
    settings: dict[Setting, str] = {}
    names: dict[Path, Path] = {}
    for setting, place in places.items():
        is_named, is_folder = looks_like_output(setting.name), place.is_dir()
        inside = {path for path in written if path.is_relative_to(place)}
        if not (inside or is_folder) and (is_named or "/" in str(values[setting])):
            inside = {path for path in start.files if str(path).startswith(str(place))}
        is_input = cwd.is_relative_to(place) or any(path.is_relative_to(place) for path in inputs)
        if inside - names.keys() and (is_named or not is_input):
            settings[setting] = "" if is_folder else place.name
            names = {path: path.relative_to(place if is_folder else place.parent) for path in inside} | names
    left = written - names.keys() - {folder for path in written for folder in path.parents}
    strays = {path: path.relative_to(cwd) for path in left if cwd in path.parents}
    series = find_series(
        start, {path: name for path, name in (names | strays).items() if path in start.files}
    )
    elsewhere = sorted(left - strays.keys())
    return OutputPlaces(
        settings=settings,
        strays=sorted(strays.values()),
        checkpoints=series,
        unreachable=None if series else next(filter(is_state, elsewhere), None),
        elsewhere=elsewhere,
        made_by_the_trainer=any(places[setting] in start.folders_made for setting in settings),
    )


def _places(values: Mapping[Setting, str | None], workspace: Workspace) -> dict[Setting, Path]:
    """Return the settings that could be paths. What was given comes before what may derive from it."""
    places = {
        setting: workspace.named(value)
        for setting, value in values.items()
        if value and not (setting.switch or value.isdecimal() or "\0" in value)
        if max(map(len, value.encode(errors="replace").split(b"/"))) < LONGEST_NAME
    }

    def order(setting: Setting) -> tuple[int, ...]:
        depth = len(places[setting].parts)
        return not setting.given, not setting.declared, depth, not looks_like_output(setting.name)

    return {setting: places[setting] for setting in sorted(places, key=order)}
