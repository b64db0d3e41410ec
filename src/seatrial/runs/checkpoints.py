"""Finding a run's checkpoints, and telling a complete one from one that is being written or was cut short."""

import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path
from typing import Any

from seatrial.config.launch import Checkpoints
from seatrial.files import refresh
from seatrial.records import Frozen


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


def candidates(output_dir: Path, rule: Checkpoints) -> list[Path]:
    """Return all that may be a checkpoint, oldest first, including what other nodes have just written."""
    parts = Path(rule.glob).parts
    for depth in range(len(parts)):
        for folder in output_dir.glob("/".join(parts[:depth])) if depth else [output_dir]:
            refresh(folder)
    return sorted(output_dir.glob(rule.glob), key=lambda path: (_step(path.name) or 0, path.name))


def complete_checkpoints(output_dir: Path, rule: Checkpoints) -> list[SavedCheckpoint]:
    """Return the complete checkpoints, oldest first."""
    return [saved for path in candidates(output_dir, rule) if (saved := inspect(path, output_dir, rule))]


def inspect(path: Path, output_dir: Path, rule: Checkpoints) -> SavedCheckpoint | None:
    """Return the checkpoint at `path`, if it is complete."""
    try:
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        for file in files:
            file.open("rb").close()  # NFS fetches the true size when a file is opened
        if not (_announced(path, rule) and _has_required(path, rule) and all(map(_whole, files))):
            return None
        statuses = {str(file.relative_to(path.parent)): file.stat() for file in files}
    # A file that is half written can make a parser raise nearly anything.
    except Exception:
        return None
    saved = SavedCheckpoint(
        path=str(path.relative_to(output_dir)),
        step=_step(path.name),
        files={name: status.st_size for name, status in statuses.items()},
        written_ns=max((status.st_mtime_ns for status in statuses.values()), default=0),
    )
    return saved if saved.size else None


def prune(output_dir: Path, rule: Checkpoints, keep: int) -> None:
    """Remove all but the newest `keep` complete checkpoints."""
    for saved in complete_checkpoints(output_dir, rule)[: -keep or None]:
        path = output_dir / saved.path
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _step(name: str) -> int | None:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else None


def _announced(path: Path, rule: Checkpoints) -> bool:
    if rule.pointer is None:
        return True
    newest = _step((path.parent / rule.pointer).read_text())
    return newest is not None and newest >= (_step(path.name) or 0)


def _has_required(path: Path, rule: Checkpoints) -> bool:
    return all(any(found.stat().st_size for found in path.glob(pattern)) for pattern in rule.require)


def _whole(file: Path) -> bool:
    if file.name == ".metadata":
        return all((file.parent / shard).stat().st_size >= end for shard, end in _shard_ends(file).items())
    if file.suffix == ".distcp":
        return (file.parent / ".metadata").exists()
    if file.suffix == ".json":
        json.loads(file.read_bytes())
    elif file.suffix == ".safetensors":
        return file.stat().st_size >= _safetensors_size(file)
    elif file.name.endswith((".pt", ".pth", ".pth.tar", ".bin", ".ckpt")):
        with file.open("rb") as stream:
            start = stream.read(2)
        # torch.save writes a zip file, whose directory comes last.
        return zipfile.is_zipfile(file) if start == b"PK" else bool(start)
    return True


def _safetensors_size(file: Path) -> int:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(min(length, 1 << 27)))
    ends: list[int] = [entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"]
    return 8 + length + max(ends, default=0)


class _Inert:
    """Stands in for each class in torch's pickled metadata: torch is not imported, and no code of it runs."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def _shard_ends(metadata: Path) -> dict[str, int]:
    with metadata.open("rb") as stream:
        stored = _InertUnpickler(stream).load().state["storage_data"]
    ends: dict[str, int] = {}
    for item in (entry.state for entry in stored.values()):
        ends[item["relative_path"]] = max(ends.get(item["relative_path"], 0), item["offset"] + item["length"])
    return ends
