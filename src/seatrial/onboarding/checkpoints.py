"""Telling which of the files that a test start wrote are its checkpoints, and when it saved them."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from seatrial.onboarding.checkpoint_files import is_state
from seatrial.onboarding.test_starts import TestStart
from seatrial.runs.checkpoints import step_in

_STATE_NAME = re.compile(r"(?i)ckpt|checkpoint|snap|state|weights|model|step|iter|epoch|save|last")
_RECORD = re.compile(r"(?i)\.(?:log|csv|jsonl|ya?ml|lock|png|tmp)$|tfevents|args\.|config|metrics|^latest$")
_STEP_FOLDER = re.compile(r"(?i)^\d+$|ckpt|checkpoint|snap|step|iter|epoch")
_NO_STEP = re.compile(r"(?i)version|rank|shard|seed|run|\d\d[-_:]\d\d")
_DATED = re.compile(r"20\d{6}[-_T]\d{4}")
"""A folder that is named after its start may also be named after settings, which a run can change."""
_OF_A_RANK = re.compile(r"(?i)rng|random")
_VARYING = re.compile(
    r"(?<![a-z\d])(?=[a-z]*\d[a-z\d]*[a-z]\d)[a-z\d]{8,}|(?:(?<==)-)?\d+(?:(?:[-_.:]|e[-+])\d+)*"
)
"""A random id, or a number. A score may be negative, or have an exponent."""


@dataclass(frozen=True)
class CheckpointSeries:
    """Checkpoints whose names differ only in their numbers."""

    glob: str
    """From the output folder."""
    require: list[str]
    saved_at: list[tuple[int, int]]
    """The logged steps and the updates at each save."""
    size: int


def find_series(start: TestStart, names: Mapping[Path, Path]) -> CheckpointSeries | None:
    """Return the series to resume from. `names` has each file's path from a run's output folder."""
    files = [path for path in names if not _RECORD.search(path.name)]
    states = [path for path in files if is_state(path)]
    states = states or [path for path in files if _STATE_NAME.search(str(names[path]))]
    states = states or [path for path in files if re.search(r"\d", str(names[path]))]
    by_glob: defaultdict[str, dict[Path, Path]] = defaultdict(dict)
    for path in states:
        name = _checkpoint_of(names[path], max(start.totals), _first_written(start, path))
        depth = len(names[path].parts) - len(name.parts)
        by_glob[_as_glob(name)][[path, *path.parents][depth]] = name
    every_name = {part for name in names.values() for part in [name, *name.parents[:-1]]}
    found = []
    for glob, members in by_glob.items():
        matches_more = any(name.match(glob) for name in every_name - {*members.values()})
        # A bare wildcard would also match a link such as `last`.
        is_too_wide = matches_more or Path(glob).name == "*"
        exact = _as_glob(min(members.values()), "[0-9]*") if is_too_wide else glob
        size = sum(size for path, size in start.files.items() if path.is_relative_to(min(members)))
        found.append(CheckpointSeries(exact, _required(start, members), _saves(start, members, exact), size))
    trained = [each for each in found if any(map(any, each.saved_at)) or not (each.saved_at and start.steps)]
    return max(trained, key=_preference, default=None)


def _preference(series: CheckpointSeries) -> tuple[int, ...]:
    name = series.glob.lower()
    is_numbered = "*" in Path(name).name
    return "best" not in name, "optim" not in name, is_numbered, len(series.saved_at), series.size


def _first_written(start: TestStart, file: Path) -> tuple[int, ...]:
    write = start.first_writes.get(file)
    return start.steps_at(write) if write else ()


def _checkpoint_of(file: Path, last_step: int, written_at: tuple[int, ...]) -> Path:
    """Return the checkpoint that a file is part of: the folder that is named after a step, or itself."""
    for folder in file.parents[:-1]:
        step = step_in(folder.name)
        if step is None or step > last_step + 1 or _NO_STEP.search(folder.name):
            continue
        if _STEP_FOLDER.search(folder.name) or any(abs(step - each) <= 1 < step for each in written_at):
            return folder
    is_part = file.suffix == ".distcp" or file.name == ".metadata"
    return file.parent if is_part and file.parent.parts else file


def _as_glob(name: Path, wildcard: str = "*") -> str:
    """Put a wildcard in place of each number and each random id."""

    def pieces(text: str) -> list[str]:
        return [re.sub(r"[*?\[]", "?", piece) for piece in _VARYING.split(text)]

    stem, suffix = (name.stem, name.suffix) if name.suffix[1:2].isalpha() else (name.name, "")
    folders = ["*" if _DATED.search(part) else "*".join(pieces(part)) for part in name.parts[:-1]]
    parts = [*folders, wildcard.join(pieces(stem)) + suffix]
    return re.sub(r"\*+", "*", "/".join(parts))


def _saves(start: TestStart, members: Collection[Path], glob: str) -> list[tuple[int, int]]:
    """Return when checkpoints of a series were written, including those that were since removed."""
    folders, last = {path.parent for path in members}, Path(glob).name

    def is_member(path: Path) -> bool:
        return any(part.parent in folders and part.match(last) for part in [path, *path.parents])

    writes = [write for write in start.writes if is_member(Path(write.path))]
    return sorted(set(map(start.steps_at, writes)))


def _required(start: TestStart, members: Collection[Path]) -> list[str]:
    """Return the largest file in each subfolder of a checkpoint, and the one that was written last."""
    shared = [path for path in start.files if not _OF_A_RANK.search(path.name)]
    contents = {folder: [path for path in shared if folder in path.parents] for folder in members}
    folder, files = max(contents.items(), key=lambda pair: len(pair[1]))
    if not files:
        return []
    times = {Path(write.path): write.time for write in start.writes}
    largest = {path.parent: path for path in sorted(files, key=start.files.__getitem__)}
    chosen = [*largest.values(), max(files, key=lambda path: times.get(path, 0))]
    return sorted({_as_glob(path.relative_to(folder)) for path in chosen if start.files[path]})
