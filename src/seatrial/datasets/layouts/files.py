"""Plain files, such as tokens, shards or parquet, which are staged as they are."""

from collections import deque
from collections.abc import Collection
from functools import partial
from pathlib import Path

from seatrial.datasets.findings import CORRUPT, POINTER, PULL, Finding, UnreadableError, is_pointer
from seatrial.datasets.source.clips import Clip, Listing
from seatrial.datasets.text import tidy
from seatrial.datasets.workers import each

FILES_AT_ONCE = 64


def list_clips(paths: Collection[str]) -> Listing:
    """Return a clip for each file."""
    return Listing([Clip(tidy(path), "", (), file=path) for path in paths], [], [])


def _fault_of(folder: Path, path: str) -> Finding | None:
    """Return what shows that the file is not what its name says. Every row of a parquet file is read."""
    if is_pointer(folder / path):
        return Finding(tidy(path), f"{tidy(path)}: {POINTER}{PULL}", CORRUPT)
    if path.lower().endswith(".parquet"):
        from seatrial.datasets.parquet import batches

        try:
            deque(batches(folder / path), maxlen=0)
        except UnreadableError as error:
            return Finding(tidy(path), f"{tidy(path)}: {error.finding.reason}", CORRUPT)
    return None


def faulty_files(folder: Path, paths: list[str], cores: int) -> dict[str, Finding]:
    size = min(FILES_AT_ONCE, len(paths) // (4 * cores) + 1)
    parts = [paths[start : start + size] for start in range(0, len(paths), size)]
    found = (fault for part in each(partial(_faults, folder), parts, cores, "checking") for fault in part)
    return {path: fault for path, fault in zip(paths, found, strict=True) if fault}


def _faults(folder: Path, paths: list[str]) -> list[Finding | None]:
    return [_fault_of(folder, path) for path in paths]
