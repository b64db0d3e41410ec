"""Where a trial wrote, which settings led it there, and which of its files are checkpoints."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial.onboarding.hints import looks_like_output
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.trial import Trial
from seatrial.runs.checkpoints import step_in
from seatrial.runs.tensor_files import holds_tensors

_OTHER_STATE = re.compile(r"\.(?:pkl|pickle|npz|npy|msgpack|h5|keras|joblib|distcp)$")
_STATE_NAME = re.compile(r"(?i)ckpt|checkpoint|snap|state|weights|model|step|iter|epoch|save|last")
_RECORD = re.compile(r"(?i)\.(?:log|csv|jsonl|ya?ml|lock|png|tmp)$|tfevents|args\.|config|metrics|^latest$")
_NO_STEP = re.compile(r"(?i)version|rank|shard|seed|run|\d\d[-_:]\d\d")
_OF_A_RANK = re.compile(r"(?i)rng|random")
_VARYING = re.compile(r"(?<![a-z\d])(?=[a-z]*\d[a-z\d]*[a-z]\d)[a-z\d]{8,}|\d+(?:[-_.:]\d+)*")


@dataclass(frozen=True)
class Checkpoint:
    """One series of checkpoints."""

    glob: str
    """From the output folder."""
    require: list[str]
    saved_at: list[tuple[int, int]]
    """The logged steps and the updates at each save."""


@dataclass(frozen=True)
class Outputs:
    settings: dict[Setting, str]
    """Those that say where to write, each with the name that it needs in the output folder, if any."""
    strays: list[Path]
    """What was written into the working folder by no setting's doing, from there."""
    checkpoint: Checkpoint | None
    unreachable: Path | None
    """A checkpoint at a path that is neither in the working folder nor under a setting."""


def is_state(path: Path) -> bool:
    return holds_tensors(path) or bool(_OTHER_STATE.search(path.name))


def find_outputs(trial: Trial, values: Mapping[Setting, str | None], copy: Path) -> Outputs:
    """Read a trial's outputs. `values` are those that the settings had in it."""
    folders = {Path(event["path"]) for event in trial.events("write") if event["folder"]}
    written = {*trial.files, *(path for path in folders if path.is_dir())}
    inputs = trial.paths("read") - written
    settings: dict[Setting, str] = {}
    moved: dict[Path, Path] = {}
    places = {
        each: Path(os.path.normpath(copy / value))
        for each, value in values.items()
        if _is_path(each, value) and value
    }
    # What was given comes before what the trainer derived from it.
    for setting in sorted(
        places, key=lambda each: (not each.given, not each.declared, len(places[each].parts))
    ):
        place, named = places[setting], looks_like_output(setting.name)
        inside = {path for path in written if path.is_relative_to(place)}
        is_folder = place.is_dir()
        if not (inside or is_folder):
            inside = {
                path
                for path in trial.files
                if str(path).startswith(str(place)) and (named or "/" in str(values[setting]))
            }
        is_input = any(path.is_relative_to(place) for path in inputs) or copy.is_relative_to(place)
        if inside - moved.keys() and (named or not is_input):
            settings[setting] = "" if is_folder else place.name
            moved = {path: path.relative_to(place if is_folder else place.parent) for path in inside} | moved
    left = [path for path in written - moved.keys() if not any(place.is_relative_to(path) for place in moved)]
    strays = {path: path.relative_to(copy) for path in left if path.is_relative_to(copy) and path != copy}
    strays = {
        path: name
        for path, name in strays.items()
        if path in trial.files
        or (
            not any(trial.files.keys() & {path})
            and not (path in folders and any(file.is_relative_to(path) for file in trial.files))
        )
    }
    reached = {path: name for path, name in (moved | strays).items() if path in trial.files}
    checkpoint = _find_checkpoint(trial, reached)
    lost = [path for path in left if path in trial.files and holds_tensors(path) and "/." not in str(path)]
    return Outputs(
        settings, sorted(strays.values()), checkpoint, None if checkpoint else min(lost, default=None)
    )


def _is_path(setting: Setting, value: str | None) -> bool:
    """Tell whether a value could be a path that the trainer was told."""
    return bool(
        value and not setting.switch and len(value) < 250 and "\0" not in value and setting.number is None
    )


def _find_checkpoint(trial: Trial, reached: Mapping[Path, Path]) -> Checkpoint | None:
    files = [path for path in reached if not _RECORD.search(path.name)]
    states = [path for path in files if is_state(path)]
    states = states or [path for path in files if _STATE_NAME.search(str(reached[path]))]
    series: defaultdict[str, dict[Path, Path]] = defaultdict(dict)
    for path in states:
        name = _checkpoint_of(reached[path], max(trial.totals))
        whole = path.parents[depth - 1] if (depth := len(reached[path].parts) - len(name.parts)) else path
        series[_as_glob(name)][whole] = name
    found = []
    for glob, members in series.items():
        saves = _saves(trial, members, glob)
        size = max(
            sum(size for path, size in trial.files.items() if path.is_relative_to(each)) for each in members
        )
        trained = any(map(any, saves)) or not saves
        rank = (
            trained,
            "best" not in glob.lower(),
            len(saves),
            "*" in Path(glob).name,
            "optim" not in glob,
            size,
        )
        others = {part for name in reached.values() for part in [name, *name.parents]} - {*members.values()}
        exact = (
            _as_glob(min(members.values()), "[0-9]*")
            if any(name.match(glob) for name in others if name.parts)
            else glob
        )
        found.append((rank, Checkpoint(exact, _required(trial, members), saves)))
    rank, best = max(found, key=lambda each: each[0], default=((False,), None))
    return best if rank[0] else None


def _checkpoint_of(file: Path, steps: int) -> Path:
    """Return the checkpoint that a file is part of: the folder that is named after a step, or itself."""
    for folder in list(file.parents)[:-1]:
        step = step_in(folder.name)
        stem = re.sub(r"[\d\W_]+", "", folder.name)
        named = not stem or _STATE_NAME.search(stem)
        if named and step is not None and step <= steps + 1 and not _NO_STEP.search(folder.name):
            return folder
    return (
        file.parent if file.suffix == ".distcp" or (file.name == ".metadata" and file.parent.parts) else file
    )


def _as_glob(name: Path, wildcard: str = "*") -> str:
    """Put a wildcard in place of each number and each random id."""

    def escaped(text: str) -> str:
        return re.sub(r"[*?\[]", "?", text)

    folders = ["*".join(map(escaped, _VARYING.split(part))) for part in name.parts[:-1]]
    stem, suffix = (name.stem, name.suffix) if name.suffix[1:2].isalpha() else (name.name, "")
    last = wildcard.join(map(escaped, _VARYING.split(stem))) + suffix
    return re.sub(r"\*+", "*", "/".join([*folders, last]))


def _saves(trial: Trial, members: Iterable[Path], glob: str) -> list[tuple[int, int]]:
    """Return when checkpoints of this series were written, including those that were since removed."""
    folders, last = {path.parent for path in members}, Path(glob).name

    def is_member(path: Path) -> bool:
        return any(part.parent in folders and part.match(last) for part in [path, *path.parents])

    writes = [event for event in trial.events("write") if is_member(Path(event["path"]))]
    return sorted(set(map(trial.steps_at, writes)))


def _required(trial: Trial, members: Iterable[Path]) -> list[str]:
    """Return the largest file of a checkpoint that is a folder, and the one that was written last."""
    contents = [
        [path for path in trial.files if each in path.parents and not _OF_A_RANK.search(path.name)]
        for each in members
    ]
    folder, files = max(zip(members, contents, strict=True), key=lambda pair: len(pair[1]))
    if not files:
        return []
    times = {Path(event["path"]): event["time"] for event in trial.events("write")}
    chosen = [max(files, key=trial.files.__getitem__), max(files, key=lambda path: times.get(path, 0))]
    return sorted({_as_glob(path.relative_to(folder)) for path in chosen})
