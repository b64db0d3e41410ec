"""The checks of files that are not videos."""

from collections import deque
from functools import partial
from pathlib import Path

from seatrial.datasets.findings import CORRUPT, POINTER, PULL, DataFinding, UnreadableError, is_pointer
from seatrial.datasets.source.text_files import tidy
from seatrial.datasets.workers import each_in_groups


def faulty_files(folder: Path, paths: list[str], cores: int) -> dict[str, DataFinding]:
    """Return a finding for each git-LFS pointer, and each parquet file of which a row cannot be read."""
    faults = each_in_groups(partial(_fault_of, folder), paths, cores, "checking")
    return {
        path: DataFinding(tidy(path), f"{tidy(path)}: {fault}", CORRUPT)
        for path, fault in zip(paths, faults, strict=True)
        if fault
    }


def _fault_of(folder: Path, path: str) -> str | None:
    if is_pointer(folder / path):
        return POINTER + PULL
    if path.lower().endswith(".parquet"):
        from seatrial.datasets.parquet import batches

        try:
            deque(batches(folder / path), maxlen=0)
        except UnreadableError as error:
            return error.finding.reason
    return None
