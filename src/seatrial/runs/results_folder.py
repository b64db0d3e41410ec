"""The results folder's lock, and which names in that folder are Seatrial's. All else there is the user's."""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.errors import InputError
from seatrial.locks import is_held, try_lock

NAMES = (
    *(
        ".command",
        ".lock",
        "archive",
        "canary",
        "commits",
        "comparisons",
        "inputs",
        "runs",
        "steps",
        "survey",
    ),
    *("plan.json", "training.json", "verdicts.json", "webhook.json", "lock.json", "history.html"),
    *("report.md", "report.html", "report.json", "report.csv", "junit.xml", "metrics.parquet"),
)

# Files that every earlier Seatrial wrote, each with a field that a stranger's file of that name would lack.
_EARLIER_RECORDS = {
    "plan.json": "recipe",
    "report.json": "provenance",
    "runs/*/*/spec.json": "identity",
    "inputs/*.json": "format",
    "survey/spec.json": "identity",
}
_LOCK = ".lock"
SHARER_LOCK = "alive"
"""In the folder of a command that shares the results with others: held for as long as it lives."""
_LOCK_WAIT_SECONDS = 1
"""Long enough for `status`, which holds the lock for an instant to see whether it is free."""


class ResultsInUseError(InputError):
    """Another command holds the results folder."""


@contextmanager
def holding_results(results: Path) -> Iterator[None]:
    """Lock the results folder and reserve our names in it. Every command that writes there does this first.

    Raises ResultsInUseError, or NotOursError if the user has something under one of those names.
    """
    reserve_results(results)
    lock = try_lock(results / _LOCK, _LOCK_WAIT_SECONDS)
    if lock and sharers(results):
        lock.release()
        lock = None
    if lock is None:
        raise ResultsInUseError(
            f"Another Seatrial command ({_named_holder(results)}) is using {results}. "
            "Wait for it, or stop it with `seatrial cancel`; `seatrial status` shows its runs. "
            "To validate several refs at once, use `seatrial validate` for each."
        )
    try:
        _sign(results)
        yield
    finally:
        lock.release()


@contextmanager
def taking_a_turn(results: Path) -> Iterator[None]:
    """Like `holding_results`, for a command that shares the folder: it waits, and minds no other sharer."""
    reserve_results(results)
    with FileLock(results / _LOCK):
        _sign(results)
        yield


def _sign(results: Path) -> None:
    # On a full disk, the command's next write gives the error, with a more useful file name.
    with suppress(OSError), owned.open_in_place(results / _LOCK, truncate=True) as file:
        file.write(f"process {os.getpid()} on {socket.gethostname()}\n".encode())


def sharer_folder(results: Path, token: str) -> Path:
    return results / ".command" / f"sharer-{token}"


def sharers(results: Path) -> list[Path]:
    """Return the folder of each living command that shares the results folder."""
    found = results.glob(str(sharer_folder(Path(), "*")))
    return [folder for folder in found if is_held(folder / SHARER_LOCK)]


def results_holder(results: Path) -> str | None:
    """Name the command that holds the results folder, or return None if none does."""
    return _named_holder(results) if is_held(results / _LOCK) or sharers(results) else None


def _named_holder(results: Path) -> str:
    with suppress(OSError, ValueError):
        return (results / _LOCK).read_text(encoding="utf-8").strip() or "unnamed"
    return "unnamed"


def reserve_results(results: Path) -> None:
    """Mark our names in a results folder, before anything is written there.

    Raises NotOursError if the user has something of their own under one of those names.
    """
    if not all(owned.is_marked(results / name) for name in NAMES):
        owned.reserve(results, NAMES, on_record=_was_made_by_an_earlier_version(results))


def _was_made_by_an_earlier_version(results: Path) -> bool:
    """A folder whose mark is lost or damaged is recognised in the same way."""
    if owned.is_marked(results / _LOCK):
        return False
    if re.fullmatch(r"process \d+ on \S+", _named_holder(results)):
        return True
    return any(
        _is_record(file, field)
        for pattern, field in _EARLIER_RECORDS.items()
        for file in results.glob(pattern)
    )


def _is_record(file: Path, field: str) -> bool:
    try:
        content = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and isinstance(content.get("format"), int) and field in content
