"""Bad input to a command that would make a report: it exits 2, and leaves no stale report in place."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.files import explain
from seatrial.report import files as report_files
from seatrial.runs.results_folder import ResultsInUseError, holding_results


class ReportInUseError(InputError):
    """Bad input after which the present report stays where it is, since the remedy needs it."""


@contextmanager
def refusing_bad_input(sources: Sources, archive: bool) -> Iterator[None]:
    """Exit 2 with the message alone, where Snakemake would add a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        print(explain(error) if isinstance(error, OSError) else error, file=sys.stderr)
        if archive and not isinstance(error, ReportInUseError | ResultsInUseError):
            with suppress(InputError, OSError):
                _archive_report(sources)
        raise SystemExit(2) from None


def _archive_report(sources: Sources) -> None:
    results = sources.results_dir()
    if (results / "report.json").exists():
        with holding_results(results):
            folder = report_files.archive(results)
        print(f"The last report is no longer current, and is now in {folder}.", file=sys.stderr)
