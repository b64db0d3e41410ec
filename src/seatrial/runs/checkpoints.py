"""Finding a run's checkpoints, and telling a complete one from one that is being written or was cut short."""

import json
import re
import shutil
import zipfile
from pathlib import Path

from seatrial.config.launch import Checkpoints
from seatrial.files import refresh
from seatrial.records import Frozen
from seatrial.runs.tensor_files import DamagedError, distributed_parts, holds_tensors, stored_tensors

_NAMED_STEP = re.compile(r"(?i)(?:step|iter|iteration)s?[-_=]?(\d+)")
_PART = re.compile(r"(?i)(?:rank|shard|part)[-_=]?\d+(?:[-_]of[-_]\d+)?|\d+-of-\d+")


class SavedCheckpoint(Frozen):
    path: str
    """From the attempt's output folder."""
    step: int | None
    files: dict[str, int]
    """Sizes by name."""
    written_ns: int

    @property
    def size(self) -> int:
        return sum(self.files.values())

    @property
    def whole(self) -> str:
        """The same for the parts that the ranks saved at one step."""
        return _PART.sub("", self.path)


def candidates(output_dir: Path, rule: Checkpoints) -> list[Path]:
    """Return all that may be a checkpoint, oldest first, including what other nodes have just written."""
    parts = Path(rule.glob).parts
    for depth in range(len(parts)):
        for folder in output_dir.glob("/".join(parts[:depth])) if depth else [output_dir]:
            refresh(folder)
    return sorted(output_dir.glob(rule.glob), key=lambda path: (step_in(path.name) or 0, path.name))


def complete_checkpoints(output_dir: Path, rule: Checkpoints) -> list[SavedCheckpoint]:
    """Return the complete checkpoints, oldest first."""
    return [saved for path in candidates(output_dir, rule) if (saved := inspect(path, output_dir, rule))]


def files_in(path: Path) -> list[Path]:
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def newest(saved: list[SavedCheckpoint]) -> list[SavedCheckpoint]:
    """Return the parts of the last of these checkpoints. Each rank may have saved a file of its own."""
    return [each for each in saved if each.whole == saved[-1].whole]


def inspect(path: Path, output_dir: Path, rule: Checkpoints) -> SavedCheckpoint | None:
    """Return the checkpoint at `path`, if it is complete."""
    try:
        files = files_in(path)
        for file in files:
            file.open("rb").close()  # NFS fetches the true size when a file is opened
        unlisted = any(
            file.suffix == ".distcp" and not file.with_name(".metadata").exists() for file in files
        )
        if unlisted or not (_announced(path, rule) and _has_required(path, rule)) or any(map(flaw, files)):
            return None
        statuses = {str(file.relative_to(path.parent)): file.stat() for file in files}
    except (OSError, ValueError):
        return None
    saved = SavedCheckpoint(
        path=str(path.relative_to(output_dir)),
        step=step_in(path.name),
        files={name: status.st_size for name, status in statuses.items()},
        written_ns=max((status.st_mtime_ns for status in statuses.values()), default=0),
    )
    return saved if saved.size else None


def prune(output_dir: Path, rule: Checkpoints, keep: int) -> None:
    """Remove all but the newest `keep` complete checkpoints, and the copies that a resume trial left."""
    shutil.rmtree(trial_folder(output_dir), ignore_errors=True)
    complete = complete_checkpoints(output_dir, rule)
    older = list(dict.fromkeys(saved.whole for saved in complete))[: -keep or None]
    for path in (output_dir / saved.path for saved in complete if saved.whole in older):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def trial_folder(output_dir: Path) -> Path:
    """Return the folder that holds a resume trial's copy of `output_dir`, under the same name."""
    return output_dir.with_name(f"{output_dir.name}.resume")


def step_in(name: str) -> int | None:
    """Return the number after `step` or `iter` in a name, or else the last one that is no rank's."""
    numbers = _NAMED_STEP.findall(name) or re.findall(r"\d+", _PART.sub("", name))
    return int(numbers[-1]) if numbers else None


def names_its_step(name: str) -> bool:
    """Tell whether the number in a name is surely a step, and not an epoch."""
    return bool(_NAMED_STEP.search(name))


def _announced(path: Path, rule: Checkpoints) -> bool:
    if rule.pointer is None:
        return True
    newest = step_in((path.parent / rule.pointer).read_text())
    return newest is not None and newest >= (step_in(path.name) or 0)


def _has_required(path: Path, rule: Checkpoints) -> bool:
    return all(any(found.stat().st_size for found in path.glob(pattern)) for pattern in rule.require)


def flaw(file: Path) -> str | None:
    """Say what shows that a file is not whole, as in "is empty". It may still be being written."""
    try:
        if file.name == ".metadata":
            ends = {
                path: start + size
                for _, path, start, size in sorted(distributed_parts(file), key=lambda part: part[2])
            }
            short = (path for path, end in ends.items() if not path.exists() or path.stat().st_size < end)
            return next((f"lists more than {path.name} holds" for path in short), None)
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            stored_tensors(file)
        elif holds_tensors(file):
            with file.open("rb") as stream:
                start = stream.read(2)
            # torch.save writes a zip file, whose directory comes last.
            return (
                "is empty"
                if not start
                else "is cut short"
                if start == b"PK" and not zipfile.is_zipfile(file)
                else None
            )
    except DamagedError as error:
        return str(error)
    # A file that is half written can make a parser raise nearly anything.
    except Exception:
        return "is cut short"
    return None


def damage(path: Path, output_dir: Path) -> str | None:
    """Name the first file of a checkpoint that is not whole, in a sentence."""
    flaws = ((file, flaw(file)) for file in files_in(path) if file.exists())
    return next((f"{file.relative_to(output_dir)} {text}." for file, text in flaws if text), None)
