"""Where reports are kept in the results folder, and how an outdated one is archived."""

from datetime import UTC, datetime
from pathlib import Path

from seatrial import owned
from seatrial.files import value_digest
from seatrial.runs.report import Report

REPORT_FILES = ("report.md", "report.html", "report.json", "report.csv", "junit.xml", "metrics.parquet")
LOCK_FILE = "lock.json"
COMPARISON_PAGE = "comparison.html"
HISTORY_PAGE = "history.html"
COMMITS = "commits"
"""The folder with the reports of `seatrial validate` and `seatrial nightly`."""


def comparison_folder(results: Path, a: str, b: str) -> Path:
    """Return where `seatrial compare` keeps its page, and the report of each ref."""
    return results / "comparisons" / f"{a[:12]}-{b[:12]}"


def commit_folder(results: Path, commit: str, config_digest: str) -> Path:
    return results / COMMITS / f"{commit[:12]}-{config_digest[:8]}"


def keep_for_history(report: Report, folder: Path) -> None:
    """Save a ref's report, unless it is there already with the same attempts and verdicts."""
    runs = value_digest([[run.name, run.folder, run.verdict, run.cause] for run in report.runs])
    if not (path := folder / f"{(report.sha or '')[:12]}-{runs[:8]}.json").exists():
        report.save(path)


def stored_reports(results: Path) -> list[Path]:
    """Return every report.json: those of comparisons and of refs, those moved aside, and the current one."""
    patterns = ("comparisons/*/*.json", f"{COMMITS}/*/report.json", "archive/*/report.json", "report.json")
    return [path for pattern in patterns for path in sorted(results.glob(pattern))]


def archive_folder(results: Path) -> Path:
    return owned.make_folder(results / "archive" / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ"))


def archive(results: Path) -> Path | None:
    """Move the report aside, so that nobody reads it as current. The caller holds the results folder."""
    present = [results / name for name in REPORT_FILES if (results / name).exists()]
    if not present:
        return None
    folder = archive_folder(results)
    for path in present:
        owned.move(path, folder / path.name)
    # Copied, since a config's `lock` may name it.
    if (results / LOCK_FILE).exists():
        owned.copy(results / LOCK_FILE, folder / LOCK_FILE)
    return folder
