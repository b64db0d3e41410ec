"""Finding a run's checkpoints, and telling a complete one from one that is being written or was cut short."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.files import refresh
from seatrial.records import Frozen
from seatrial.runs.file_flaws import flaw, lacking_companions

_NAMED_STEP = re.compile(r"(?i)(?:step|iter|iteration)s?[-_=]?(\d+)")
_NAMED_EPOCH = re.compile(r"(?i)(?:epoch|(?<![a-z0-9])ep)s?[-_=]?(\d+)")
_COUNTER = re.compile(r"(?i)(?:checkpoint|ckpt|chkpt)?[-_=]?(\d+)(?:[-_]*\.[a-z.]+|[-_]*)")
_NO_COUNTER = re.compile(
    r"(?i)(?:loss|acc|accuracy|score|ppl|reward|fid)[-_=]?\d+(?:\.\d+)?|\d+\.\d+(?:e-\d+)?|\.(?:h|hdf)5$"
)
_PART = re.compile(r"(?i)(?:rank|shard|part)[-_=]?\d+(?:[-_]of[-_]\d+)?|\d+-of-\d+")


class SavedCheckpoint(Frozen):
    path: str
    """Relative to the attempt's output folder."""
    step: int | None
    files: dict[str, int]
    """Sizes by name."""
    written_ns: int

    @property
    def size(self) -> int:
        return sum(self.files.values())

    @property
    def whole(self) -> str:
        """The path without its rank or shard number, which all parts of one checkpoint share."""
        return _PART.sub("", self.path)


def candidates(output_dir: Path, rule: Checkpoints) -> list[Path]:
    """Return all that may be a checkpoint, including what other nodes have just written.

    A link such as `last` is left out if it leads to another of them, or to nothing.
    """
    parts = Path(rule.glob).parts
    for depth in range(len(parts)):
        for folder in output_dir.glob("/".join(parts[:depth])) if depth else [output_dir]:
            refresh(folder)
    root = _real(output_dir)
    by_target: dict[Path, Path] = {}
    for path in sorted(output_dir.glob(rule.glob)):
        target = _real(path)
        is_link = target != root / path.relative_to(output_dir)
        if target.exists() and not (is_link and target in by_target):
            by_target[target] = path
    return [
        path
        for target, path in by_target.items()
        if not (path.is_symlink() and any(parent in by_target for parent in target.parents))
    ]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, this accepts a loop of links


def complete_checkpoints(output_dir: Path, rule: Checkpoints) -> list[SavedCheckpoint]:
    """Return the complete checkpoints, oldest first."""
    found = [saved for path in candidates(output_dir, rule) if (saved := inspect(path, output_dir, rule))]
    return sorted(found, key=_save_order)


def _epoch_and_step(saved: SavedCheckpoint) -> tuple[int, int]:
    """Return the epoch and the step that a checkpoint's name surely gives, each -1 if it gives none."""
    epochs = _NAMED_EPOCH.findall(saved.path)
    steps = _NAMED_STEP.findall(saved.path)
    if not steps and (counter := _COUNTER.fullmatch(Path(saved.whole).name)):
        steps = [counter[1]]
    epoch = int(epochs[-1]) if epochs else -1
    step = int(steps[-1]) if steps else -1
    return epoch, step


def _save_order(saved: SavedCheckpoint) -> tuple[object, ...]:
    """Order by a named epoch and step, and then by time: any other number may be a score or a hash.

    A name without any number, such as best.pt, comes first, since it may hold any step's weights.
    """
    return _epoch_and_step(saved), saved.step is not None, saved.written_ns, saved.step or 0, saved.path


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def newest(saved: list[SavedCheckpoint]) -> list[SavedCheckpoint]:
    """Return the parts of the last of these checkpoints. If each rank saved a file, rank 0's is first."""
    return sorted((each for each in saved if each.whole == saved[-1].whole), key=lambda each: each.path)


def inspect(path: Path, output_dir: Path, rule: Checkpoints) -> SavedCheckpoint | None:
    """Return the checkpoint at `path`, if it is complete."""
    try:
        files = files_in(path)
        for file in files:
            file.open("rb").close()  # NFS fetches the true size when a file is opened
        if not (_is_named_by_pointer(path, rule) and _has_required(path, rule)) or any(_flaws(path, files)):
            return None
        statuses = {str(file.relative_to(path.parent)): file.stat() for file in files}
    except (OSError, ValueError):
        return None
    saved = SavedCheckpoint(
        path=str(path.relative_to(output_dir)),
        step=_step_of(path.relative_to(output_dir)),
        files={name: status.st_size for name, status in statuses.items()},
        written_ns=max((status.st_mtime_ns for status in statuses.values()), default=0),
    )
    return saved if saved.size else None


def prune(output_dir: Path, rule: Checkpoints, keep: int, spared: Collection[str] = ()) -> None:
    """Remove all but the newest `keep` complete checkpoints from a folder of ours, and the links to them."""
    complete = [saved for saved in complete_checkpoints(output_dir, rule) if saved.path not in spared]
    kept = [output_dir / saved.path for saved in _to_keep(complete, keep)]
    needed = [_real(link) for path in kept for link in _links_in(path)]
    older = [
        path
        for path in (output_dir / saved.path for saved in complete)
        if path not in kept and not any(target.is_relative_to(_real(path)) for target in needed)
    ]
    going = [_real(path) for path in older if owned.is_ours(path)]
    links = [link for link in _links_in(output_dir) if any(map(_real(link).is_relative_to, going))]
    for path in [*links, *older]:
        owned.discard(path)


def discard_unfinished(output_dir: Path, rule: Checkpoints, after_step: int) -> None:
    """Remove later saves that were cut short, since a trainer may resume from the latest that it finds."""
    for path in candidates(output_dir, rule):
        is_later = (_step_of(path.relative_to(output_dir)) or 0) > after_step
        if is_later and inspect(path, output_dir, rule) is None:
            owned.discard(path)


def _to_keep(complete: list[SavedCheckpoint], keep: int) -> list[SavedCheckpoint]:
    """Return the newest `keep`, and any later one whose name cannot be compared, like final.pt."""
    if not (keep and complete):
        return []
    names = list(dict.fromkeys(saved.whole for saved in reversed(complete)))[:keep]
    last = complete[-1]
    return [
        saved
        for saved in complete
        if saved.whole in names or (_naming(saved) != _naming(last) and saved.written_ns >= last.written_ns)
    ]


def _naming(saved: SavedCheckpoint) -> tuple[bool, ...]:
    """Tell whether a checkpoint's name gives an epoch, a step, and any number at all."""
    epoch, step = _epoch_and_step(saved)
    return epoch >= 0, step >= 0, saved.step is not None


def _links_in(path: Path) -> Iterator[Path]:
    return (entry for entry in [path, *path.rglob("*")] if entry.is_symlink())


def step_in(name: str) -> int | None:
    """Return the number after `step` or `iter` in a name, or else the last one that is no rank or score."""
    numbers = _NAMED_STEP.findall(name) or re.findall(r"\d+", _NO_COUNTER.sub("", _PART.sub("", name)))
    return int(numbers[-1]) if numbers else None


def _step_of(path: Path) -> int | None:
    """Return the step in a checkpoint's name, or else in a folder above it, as in global_step_10/actor."""
    step = step_in(path.name)
    return step_in(str(path)) if step is None and names_its_step(str(path)) else step


def names_its_step(name: str) -> bool:
    """Tell whether the number in a name is surely a step, and not an epoch."""
    return bool(_NAMED_STEP.search(name))


def _is_named_by_pointer(path: Path, rule: Checkpoints) -> bool:
    if rule.pointer is None:
        return True
    newest = step_in((path.parent / rule.pointer).read_text())
    return newest is not None and newest >= (step_in(path.name) or 0)


def _has_required(path: Path, rule: Checkpoints) -> bool:
    return all(any(found.stat().st_size for found in path.glob(pattern)) for pattern in rule.require)


def _flaws(path: Path, files: list[Path]) -> Iterator[tuple[Path, str]]:
    if path.is_dir():
        yield from lacking_companions(files)
    yield from ((file, text) for file in files if file.exists() and (text := flaw(file)))


def damage(path: Path, output_dir: Path) -> str | None:
    """Name the first file of a checkpoint that is not whole, or that lacks another, in a sentence."""
    flaws = _flaws(path, files_in(path))
    return next((f"{file.relative_to(output_dir)} {text}." for file, text in flaws), None)
