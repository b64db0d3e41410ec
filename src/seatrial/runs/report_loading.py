"""Reading a report.json that the user has named, as a baseline or to compare."""

from pathlib import Path

from seatrial.errors import InputError
from seatrial.runs.report import Report


def load_baseline(path: Path) -> Report:
    try:
        return load_report(path, "Set `baseline` to a copy of an earlier run's report.json.")
    except InputError as error:
        raise InputError(f"baseline: {error}") from None


def load_report(path: Path, remedy: str) -> Report:
    """Read a report that the user has named."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {remedy}")
    try:
        return Report.load(path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a report. {remedy}") from None
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None
