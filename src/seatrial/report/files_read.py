"""Which of a release's files a report's runs really read."""

import os
from pathlib import Path

from seatrial.runs.attempt import Attempt
from seatrial.runs.reads import IN_RELEASE, READS_FILE, Reads
from seatrial.runs.report import Report
from seatrial.runs.spec import Spec


def files_read(report: Report, results: Path) -> set[str] | None:
    """Return their paths from the top of the repository, or None unless every run is on record here."""
    attempts = [Attempt(results / run.folder) for run in report.runs if run.folder]
    found: set[str] = set()
    for attempt in attempts:
        spec, reads = Spec.cached(attempt.spec_file), Reads.cached(attempt.folder / READS_FILE)
        # A report from elsewhere names folders that other commits' attempts may have here.
        if not (spec and spec.origin and spec.origin.commit == report.sha and reads and reads.watched):
            return None
        origin = spec.origin
        tops = [folder for folder, kind in origin.folders.items() if kind == "repository"]
        for place in (*origin.files, *reads.files):
            if place.startswith(IN_RELEASE):
                path = origin.release / place.removeprefix(IN_RELEASE)
                found.add(os.path.relpath(path, tops[-1] if tops else origin.release))
    return found if attempts else None
