"""The pages: report.html, the page of a comparison, and history.html."""

from collections.abc import Mapping
from pathlib import Path

from seatrial import owned
from seatrial.report import block, checks
from seatrial.report.curves import RunCurves
from seatrial.report.files import HISTORY_PAGE
from seatrial.report.history import History
from seatrial.report.plots import comparison_plots, plots_of, trend_plots
from seatrial.report.scaling import by_experiment
from seatrial.report.templates import render
from seatrial.runs.comparison import SideBySide
from seatrial.runs.report import Report, RunResult


def page_text(report: Report, curves: Mapping[str, RunCurves]) -> str:
    """Return report.html, given each run's curves by its name. Experiments with a failure come first."""
    in_order = by_experiment(report.runs).items()
    experiments = dict(sorted(in_order, key=lambda item: min(map(checks.worst_first, item[1]))))
    return render(
        "report.html.j2",
        report=report,
        experiments=experiments,
        plots={name: plots_of(runs, curves) for name, runs in experiments.items()},
        comparison_plots=report.comparison and comparison_plots(report.comparison),
        causes=_by_cause(report),
        notes=_notes(report),
        history_page=HISTORY_PAGE,
    )


def comparison_page_text(both: SideBySide) -> str:
    return render("comparison.html.j2", both=both, plots=comparison_plots(both))


def write_history_page(history: History, results: Path) -> None:
    trends = [(trend, trend_plots(trend)) for trend in history.trends]
    owned.write(results / HISTORY_PAGE, render("history.html.j2", history=history, trends=trends))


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
