"""Reading a report.json or a golden file that the user has named, as a baseline or to compare."""

from contextlib import suppress
from pathlib import Path

from seatrial.errors import InputError
from seatrial.runs.golden import load_golden
from seatrial.runs.report import Report


def load_baseline(path: Path) -> Report:
    try:
        return load_report(
            path, "Set `baseline` to a copy of an earlier run's report.json, or to a golden file."
        )
    except InputError as error:
        raise InputError(f"baseline: {error}") from None


def load_report(path: Path, remedy: str) -> Report:
    """Read a report that the user has named."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {remedy}")
    try:
        return Report.load(path) if _is_json(path) else load_golden(path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a report. {remedy}") from None
    except InputError as error:
        raise InputError(f"{error} {remedy}") from None


def _is_json(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() == ".json" or file.read(100).lstrip().startswith(b"{")
    return True  # whatever it is, `Report.load` says why it cannot be read
