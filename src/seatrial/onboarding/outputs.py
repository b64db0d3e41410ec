"""Where a trial wrote, and which settings led it there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial.onboarding.checkpoints import Series, find_series
from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.trial import Trial
from seatrial.runs.tensor_files import holds_tensors


@dataclass(frozen=True)
class Outputs:
    settings: dict[Setting, str]
    """Those that say where to write. One that names a file has the file's name, and a folder has none."""
    strays: list[Path]
    """What was written into the working folder by no setting's doing, from there."""
    checkpoints: Series | None
    unreachable: Path | None
    """A checkpoint at a path that is neither in the working folder nor under a setting."""


def find_outputs(trial: Trial, values: Mapping[Setting, str | None], cwd: Path) -> Outputs:
    """Read a trial's outputs. `values` are those that the settings had in it."""
    made = {Path(event["path"]) for event in trial.events("write") if event["folder"]}
    written = {*trial.files, *(path for path in made if path.is_dir())}
    inputs = trial.paths("read") - written
    settings: dict[Setting, str] = {}
    names: dict[Path, Path] = {}
    for setting, place in _places(values, cwd):
        is_named, is_folder = looks_like_output(setting.name), place.is_dir()
        inside = {path for path in written if path.is_relative_to(place)}
        if not (inside or is_folder) and (is_named or "/" in str(values[setting])):
            inside = {path for path in trial.files if str(path).startswith(str(place))}
        is_input = cwd.is_relative_to(place) or any(path.is_relative_to(place) for path in inputs)
        if inside - names.keys() and (is_named or not is_input):
            settings[setting] = "" if is_folder else place.name
            names = {path: path.relative_to(place if is_folder else place.parent) for path in inside} | names
    left = written - names.keys() - {folder for path in written for folder in path.parents}
    strays = {path: path.relative_to(cwd) for path in left if cwd in path.parents}
    series = find_series(
        trial, {path: name for path, name in (names | strays).items() if path in trial.files}
    )
    lost = [] if series else [path for path in left - strays.keys() if holds_tensors(path)]
    return Outputs(settings, sorted(strays.values()), series, min(lost, default=None))


def _places(values: Mapping[Setting, str | None], cwd: Path) -> list[tuple[Setting, Path]]:
    """Return the settings that could be paths. What was given comes before what may derive from it."""
    places = {
        setting: Path(os.path.normpath(cwd / os.path.expanduser(value)))  # noqa: PTH111 (never raises)
        for setting, value in values.items()
        if value and not (setting.switch or value.isdecimal() or "\0" in value)
        if max(map(len, value.encode(errors="replace").split(b"/"))) < 250
    }

    def order(setting: Setting) -> tuple[int, ...]:
        depth = len(places[setting].parts)
        return not setting.given, not setting.declared, depth, not looks_like_output(setting.name)

    return [(setting, places[setting]) for setting in sorted(places, key=order)]
