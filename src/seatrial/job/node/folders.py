"""Whether a node sees one of the pipeline's folders, may write there, and shares its locks."""

import os
from pathlib import Path

from seatrial import owned
from seatrial.locks import try_lock
from seatrial.runs.spec import SurveyedFolder


def witness(folder: Path, token: str) -> Path:
    """Return the file that the pipeline's machine keeps locked in a folder while the nodes look at it."""
    return folder / f".seatrial-survey-{token}"


def try_folder(folder: SurveyedFolder, token: str) -> str:
    """Return `ok`, `not seen`, `not writable` or `locks not shared`."""
    if not os.path.exists(witness(folder.path, token) if folder.written else folder.path):  # noqa: PTH110
        return "not seen"
    if not folder.written:
        return "ok"
    try:
        with owned.temporary_folder(folder.path) as inside:
            owned.write(inside / "written", "written")
    except OSError:
        return "not writable"
    try:
        return "locks not shared" if try_lock(witness(folder.path, token)) else "ok"
    except OSError:
        return "locks not shared"
