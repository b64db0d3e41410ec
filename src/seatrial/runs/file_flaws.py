"""Telling whether one file of a checkpoint is whole, without reading its values."""

import json
import zipfile
from pathlib import Path

from seatrial.runs.tensor_files import DamagedError, distributed_parts, holds_tensors, stored_tensors


def flaw(file: Path) -> str | None:
    """Say what shows that a file is not whole, as in "is empty". It may still be being written."""
    try:
        if file.name == ".metadata":
            return _missing_shard(file)
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            stored_tensors(file)
        elif holds_tensors(file):
            return _torch_file_flaw(file)
    except DamagedError as error:
        return str(error)
    # A file that is half written can make a parser raise nearly anything.
    except Exception:
        return "is cut short"
    return None


def _missing_shard(metadata: Path) -> str | None:
    parts = sorted(distributed_parts(metadata), key=lambda part: part[2])
    ends = {path: start + size for _, path, start, size in parts}
    short = (path for path, end in ends.items() if not path.exists() or path.stat().st_size < end)
    return next((f"lists more than {path.name} holds" for path in short), None)


def _torch_file_flaw(file: Path) -> str | None:
    with file.open("rb") as stream:
        start = stream.read(2)
    if not start:
        return "is empty"
    # torch.save writes a zip file, whose directory comes last.
    return "is cut short" if start == b"PK" and not zipfile.is_zipfile(file) else None
