"""report.html: one file, which needs no script and no network."""

from collections.abc import Mapping
from pathlib import Path

import jinja2

from seatrial.report import block, chart, checks, tables
from seatrial.report.plots import plots_of
from seatrial.report.scaling import by_experiment
from seatrial.report.text import printable, shortened
from seatrial.report.traces import Traces
from seatrial.runs.report import Report, RunResult

_LONGEST_LINE = 2_000


def page_text(report: Report, traces: Mapping[str, Traces]) -> str:
    """Return the page, given each run's traces by its name. Experiments with a failure come first."""
    in_order = by_experiment(report.runs).items()
    experiments = dict(sorted(in_order, key=lambda item: min(map(checks.worst_first, item[1]))))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["log"] = lambda lines: "\n".join(shortened(line, _LONGEST_LINE) for line in lines)
    templates.globals.update(block=block, checks=checks, tables=tables, area=(chart.WIDTH, chart.HEIGHT))
    page = templates.get_template("report.html.j2").render(
        report=report,
        experiments=experiments,
        plots={name: plots_of(runs, traces) for name, runs in experiments.items()},
        causes=_by_cause(report),
        notes=_notes(report),
    )
    return printable(page)


def _by_cause(report: Report) -> dict[str | None, list[RunResult]]:
    causes: dict[str | None, list[RunResult]] = {}
    for run in report.runs:
        if run.verdict == "FAIL":
            causes.setdefault(run.cause, []).append(run)
    return causes


def _notes(report: Report) -> dict[str, list[RunResult]]:
    """Return each note with the runs that have it. A note on the whole report has none."""
    notes: dict[str, list[RunResult]] = {note: [] for note in report.notes}
    for run in report.runs:
        for note in block.run_notes(run):
            notes.setdefault(note, []).append(run)
    return notes
