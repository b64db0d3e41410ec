"""Summaries of the checks across all runs, which the report's formats share."""

from collections import Counter
from typing import NamedTuple

from seatrial.config.checks import CHECK_NAMES
from seatrial.runs.report import Report, RunResult

WORDS = {"fail": "FAIL", "note": "note", "not_measured": "not measured", "pass": "pass"}
"""The word for each status, the most urgent first."""
_NAMED_RUNS = 6


class Finding(NamedTuple):
    """A check's result other than a pass, with all the runs that have this very result."""

    name: str
    status: str
    detail: str
    runs: list[RunResult]

    @property
    def where(self) -> str:
        more = len(self.runs) - _NAMED_RUNS
        return ", ".join(run.name for run in self.runs[:_NAMED_RUNS]) + f" and {more} more" * (more > 0)


def names(runs: list[RunResult]) -> list[str]:
    """Return the names of the checks that any of the runs has, in the same order for every report."""
    found = dict.fromkeys(check.name for run in runs for check in run.checks)
    return [name for name in dict.fromkeys([*CHECK_NAMES, *found]) if name in found]


def verdict_line(report: Report) -> str:
    """Return the verdict with the checks that lack evidence, as in `PASS (not measured: resume)`."""
    lacking = unmeasured(report)
    return f"{report.verdict} (not measured: {lacking})" if lacking else report.verdict


def unmeasured(report: Report) -> str:
    """Name the checks that lack evidence, as in `data, resume; gradients in 2 of 6 runs`."""
    counts = Counter(name for run in report.runs for name in set(run.unmeasured))
    by_count: dict[int, list[str]] = {}
    for name in names(report.runs):
        if counts[name]:
            by_count.setdefault(counts[name], []).append(name)
    total = len(report.runs)
    return "; ".join(
        ", ".join(alike) + f" in {count} of {total} runs" * (count < total)
        for count, alike in sorted(by_count.items(), reverse=True)
    )


def findings(report: Report) -> list[Finding]:
    """Return what the checks that did not pass say: failures, then notes, then what was not measured."""
    alike: dict[tuple[str, str, str], list[RunResult]] = {}
    for run in report.runs:
        for check in run.checks:
            if check.status != "pass":
                alike.setdefault((check.name, check.status, check.detail), []).append(run)
    found = [Finding(*said, runs) for said, runs in alike.items()]
    return sorted(found, key=lambda finding: list(WORDS).index(finding.status))


def worst_first(run: RunResult) -> int:
    """Return a sort key that puts failed runs first, and then those that did not run."""
    return ("FAIL", "NOT_RUN", "PASS").index(run.verdict)
