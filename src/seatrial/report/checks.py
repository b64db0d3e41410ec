"""Summaries of the checks across all runs, which the report's formats share."""

from collections import defaultdict
from typing import NamedTuple

from seatrial.config.checks import CHECK_NAMES
from seatrial.runs.report import Report, RunResult
from seatrial.text import some

WORDS = {
    "fail": "FAIL",
    "note": "note",
    "not_measured": "not measured",
    "not_applicable": "n/a",
    "pass": "pass",
}
"""The word for each value of `CheckOutcome.shown`, the most urgent first."""
_NAMED_RUNS = 6


class SharedOutcome(NamedTuple):
    """A check's result other than a pass, with all the runs that have this very result."""

    name: str
    status: str
    """A key of `WORDS`."""
    detail: str
    runs: list[RunResult]

    @property
    def where(self) -> str:
        return some([run.name for run in self.runs], _NAMED_RUNS)


def names(runs: list[RunResult]) -> list[str]:
    """Return the names of the checks that any of the runs has, in the same order for every report."""
    found = dict.fromkeys(check.name for run in runs for check in run.checks)
    return [name for name in dict.fromkeys([*CHECK_NAMES, *found]) if name in found]


def unmeasured_names(runs: list[RunResult]) -> list[str]:
    """Return the checks that apply to one of the runs and were not measured in it."""
    lacking = {name for run in runs for name in run.unmeasured}
    return [name for name in names(runs) if name in lacking]


def verdict_line(report: Report) -> str:
    """Return the verdict with the checks that lack evidence, as in `PASS (not measured: resume)`."""
    lacking = unmeasured(report)
    return f"{report.verdict} (not measured: {lacking})" if lacking else report.verdict


def unmeasured(report: Report) -> str:
    """Name the checks that lack evidence, as in `data, resume; gradients in 2 of 6 runs`."""
    by_count = defaultdict(list)
    for name in unmeasured_names(report.runs):
        by_count[sum(name in run.unmeasured for run in report.runs)].append(name)
    total, parts = len(report.runs), []
    for count, alike in sorted(by_count.items(), reverse=True):
        where = f" in {count} of {total} runs" if count < total else ""
        parts.append(", ".join(alike) + where)
    return "; ".join(parts)


def findings(report: Report) -> list[SharedOutcome]:
    """Return what the checks that did not pass say, the most urgent first."""
    alike = defaultdict(list)
    for run in report.runs:
        for check in run.checks:
            if check.status != "pass":
                alike[check.name, check.shown, check.detail].append(run)
    found = [SharedOutcome(*said, runs) for said, runs in alike.items()]
    return sorted(found, key=lambda outcome: list(WORDS).index(outcome.status))


def worst_first(run: RunResult) -> int:
    """Return a sort key that puts failed runs first, and then those that did not run."""
    return ("FAIL", "NOT_RUN", "PASS").index(run.verdict)
