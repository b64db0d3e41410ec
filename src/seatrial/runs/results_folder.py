"""Which names in the results folder are Seatrial's. All else in that folder is the user's."""

import json
from pathlib import Path

from seatrial import owned

NAMES = (
    *(".command", ".lock", "archive", "canary", "comparisons", "inputs", "runs", "steps", "survey"),
    *("plan.json", "training.json", "verdicts.json", "webhook.json", "lock.json", "history.html"),
    *("report.md", "report.html", "report.json", "report.csv", "junit.xml", "metrics.parquet"),
)

# Files that every earlier release wrote, each with a field that a stranger's file of that name would lack.
_EARLIER_RECORDS = {
    "plan.json": "recipe",
    "report.json": "provenance",
    "runs/*/*/spec.json": "identity",
    "inputs/*.json": "format",
}


def reserve_results(results: Path) -> None:
    """Mark our names in a results folder, before anything is written there.

    Raises NotOursError if the user has something of their own under one of those names.
    """
    if not all(owned.is_marked(results / name) for name in NAMES):
        owned.reserve(results, NAMES, on_record=_was_made_by_an_earlier_release(results))


def _was_made_by_an_earlier_release(results: Path) -> bool:
    if (results / owned.MARK).exists():
        return False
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
