"""Where the steps' logs go. Snakemake deletes a rule's log before it runs, so none may be a user's file."""

import os
from collections.abc import Iterable
from io import TextIOWrapper
from pathlib import Path

from seatrial import owned

_SHARED_FOLDER = Path("logs")
_OWN_FOLDER = Path("logs/seatrial")
_RULES = (
    *("provision_caches", "stage_environment", "stage_assets", "stage_dataset", "compare_with_lock"),
    *("check_staged", "train_runs", "judge", "check", "write_report", "check_gate", "upload"),
)
_LAST_LINE_SECONDS = 2
"""How long after Snakemake's own last line a step may still have written to its log."""


def output_file(log_file: str | Path) -> Path:
    """Return the file beside a step's log that keeps what its tools print."""
    return Path(log_file).with_suffix(".out")


def log_folder(names: Iterable[str]) -> Path:
    """Return logs/, or a folder inside it if the user has a file there under one of these names."""
    files = [file for name in names for file in (Path(name), output_file(name))]
    if _in_the_way(_SHARED_FOLDER, files):
        _adopt_earlier_logs()
    if not _in_the_way(_SHARED_FOLDER, files):
        return _SHARED_FOLDER
    return owned.usable_place(_OWN_FOLDER) if _in_the_way(_OWN_FOLDER, files) else _OWN_FOLDER


def open_log(path: Path) -> TextIOWrapper:
    """Open a log of ours for appending text."""
    file = owned.open_in_place(path)
    return TextIOWrapper(file, encoding="utf-8", errors="backslashreplace", write_through=True)


def _in_the_way(folder: Path, files: list[Path]) -> bool:
    return any(os.path.lexists(folder / file) and not owned.is_ours(folder / file) for file in files)


def _adopt_earlier_logs() -> None:
    """Mark the logs that Snakemake has on record for our rules, if nobody has written to them since."""
    from seatrial.workflow.engine import logged_jobs

    for job in logged_jobs():
        if job.rule in _RULES:
            for file in (job.log_file, output_file(job.log_file)):
                unchanged = file.is_file() and file.stat().st_mtime <= job.ended + _LAST_LINE_SECONDS
                if unchanged and not owned.is_ours(file):
                    owned.adopt(file)
