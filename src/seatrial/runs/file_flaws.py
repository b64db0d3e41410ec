"""Telling whether a checkpoint's files are whole and all there, without reading their values."""

import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from seatrial.runs.tensor_files import (
    DamagedError,
    distributed_parts,
    holds_tensors,
    is_distributed_index,
    stored_tensors,
)

_NUMBERED_FILE = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})\.(?:safetensors|bin)")


def flaw(file: Path) -> str | None:
    """Say what shows that a file is not whole, as in "is empty". It may still be being written."""
    try:
        if is_distributed_index(file):
            return _missing_shard(file)
        if file.suffix == ".json":
            return _missing_from_index(file, json.loads(file.read_bytes()))
        if file.suffix == ".safetensors":
            stored_tensors(file)
        elif holds_tensors(file):
            return _torch_file_flaw(file)
    except DamagedError as error:
        return str(error)
    # A file that is half written can make a parser raise nearly anything.
    except Exception:
        return "is cut short"
    return None


def _missing_from_index(file: Path, content: object) -> str | None:
    if not (file.name.endswith(".index.json") and isinstance(content, dict)):
        return None
    files = content.get("weight_map")
    names = sorted({str(name) for name in files.values()}) if isinstance(files, dict) else []
    return next(
        (f"names {name}, which is missing" for name in names if not (file.parent / name).exists()), None
    )


def _missing_shard(metadata: Path) -> str | None:
    parts = sorted(distributed_parts(metadata), key=lambda part: part.start)
    ends = {part.file: part.start + part.size for part in parts}
    short = (path for path, end in ends.items() if not path.exists() or path.stat().st_size < end)
    return next((f"lists more than {path.name} holds" for path in short), None)


def _torch_file_flaw(file: Path) -> str | None:
    with file.open("rb") as stream:
        start = stream.read(2)
    if not start:
        return "is empty"
    # torch.save writes a zip file, whose directory comes last.
    return "is cut short" if start == b"PK" and not zipfile.is_zipfile(file) else None


def lacking_companions(files: list[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each of a folder's files that needs another which is not there, with words as `flaw` gives.

    An index is written last. Until then, only the names of the other files show what is to come.
    """
    present = set(files)
    for file in (file for file in files if file.suffix == ".distcp"):
        own_index = re.sub(r"_\d+\.distcp$", ".metadata", file.name)
        if present.isdisjoint({file.with_name(".metadata"), file.with_name(own_index)}):
            yield file, "has no .metadata beside it"
    indexed = {file.parent for file in files if file.name.endswith(".index.json")}
    series: defaultdict[tuple[Path, str, int], dict[int, Path]] = defaultdict(dict)
    for file in (file for file in files if file.parent not in indexed):
        if match := _NUMBERED_FILE.fullmatch(file.name):
            series[file.parent, re.sub(r"\d+", "", match[1]), int(match[3])][int(match[2])] = file
    for (_, _, total), found in series.items():
        if len(found) < total:
            yield min(found.values()), f"is one of {total} files, of which only {len(found)} are there"
