"""Where reports are kept in the results folder, and how an outdated one is recognised and archived."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

from seatrial.config.settings import BACKEND_KEYS
from seatrial.diagnosis.attempt import evidence_key, rules_for
from seatrial.files import file_digest, source_digest, value_digest, write_atomic
from seatrial.runs.report import Report
from seatrial.validation.states import Validation

REPORT_FILES = ("report.md", "report.html", "report.json", "report.csv", "junit.xml", "metrics.parquet")
LOCK_FILE = "lock.json"
COMPARISON_PAGE = "comparison.html"
HISTORY_PAGE = "history.html"
_STAMP = "inputs/report.json"
# These say where and how fast things run, or what is done with a report, and show nowhere in it.
_NOT_REPORTED = {
    "cache_dir",
    "results_dir",
    "checkpoint_dir",
    "release_dir",
    "release_url",
    "publish",
    "accept",
    *BACKEND_KEYS,
}


def report_key(validation: Validation) -> str:
    """Return a digest of all that a report is made from, the code that makes it included."""
    inputs, plan, settings = validation.inputs, validation.plan, validation.plan.settings
    given = [settings.lock, settings.baseline and settings.baseline.path]
    runs = [
        [found.identity and found.identity.parts, found.action, [check.detail for check in found.checks]]
        + [
            [a.number, a.record().outcome, evidence_key(a, rules_for(found.plan, found.run))]
            for a in found.attempts
        ]
        for found in validation.planned + validation.further
    ]
    return value_digest(
        [
            source_digest("report"),
            settings.model_dump(mode="json", exclude=_NOT_REPORTED),
            plan.recipe.model_dump(mode="json", exclude={"embedded"}),
            [path and path.is_file() and file_digest(path) for path in given],
            list(map(plan.refs.commit, plan.refs.named)),
            [record.commit for record in inputs.assets.values()],
            runs,
        ]
    )


def current_summary(results: Path, key: str | None) -> str | None:
    """Return the stored report's terminal summary, if its files are complete and match `key` (if given)."""
    try:
        stamp = json.loads((results / _STAMP).read_bytes())
        whole = all((results / name).stat().st_size == size for name, size in stamp["sizes"].items())
        return str(stamp["summary"]) if whole and key in (None, stamp["key"]) else None
    except (OSError, ValueError, KeyError):
        return None


def mark_current(results: Path, key: str, summary: str) -> None:
    sizes = {name: (results / name).stat().st_size for name in (*REPORT_FILES, LOCK_FILE)}
    write_atomic(results / _STAMP, json.dumps({"format": 1, "key": key, "sizes": sizes, "summary": summary}))


def comparison_folder(results: Path, a: str, b: str) -> Path:
    """Return where `seatrial compare` keeps its page, and the report of each ref."""
    return results / "comparisons" / f"{a[:12]}-{b[:12]}"


def keep_for_history(report: Report, folder: Path) -> None:
    """Save a ref's report, unless it is there already with the same attempts and verdicts."""
    runs = value_digest([[run.name, run.folder, run.verdict, run.cause] for run in report.runs])
    if not (path := folder / f"{(report.sha or '')[:12]}-{runs[:8]}.json").exists():
        report.save(path)


def stored_reports(results: Path) -> list[Path]:
    """Return every report.json: those of comparisons, those moved aside, and the current one."""
    patterns = ("comparisons/*/*.json", "archive/*/report.json", "report.json")
    return [path for pattern in patterns for path in sorted(results.glob(pattern))]


def archive_folder(results: Path) -> Path:
    folder = results / "archive" / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    folder.mkdir(parents=True)
    return folder


def archive(results: Path) -> Path | None:
    """Move the report aside, so that nobody reads it as current."""
    present = [results / name for name in REPORT_FILES if (results / name).exists()]
    if not present:
        return None
    folder = archive_folder(results)
    for path in present:
        path.rename(folder / path.name)
    # Copied, since a config's `lock` may name it.
    if (results / LOCK_FILE).exists():
        shutil.copyfile(results / LOCK_FILE, folder / LOCK_FILE)
    return folder
