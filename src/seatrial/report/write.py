"""Writing the report in each of its formats, and the history page that it links to."""

from pathlib import Path

import numpy as np

from seatrial import owned
from seatrial.checks.curves import thinned
from seatrial.report.curves import plotted_curves
from seatrial.report.history import read_history
from seatrial.report.junit import junit_text
from seatrial.report.markdown import markdown_text
from seatrial.report.metrics import metrics_file, read_gpu_samples, read_metrics, read_steps
from seatrial.report.page import page_text, write_history_page
from seatrial.report.scaling import across_shapes
from seatrial.report.spreadsheet import csv_text
from seatrial.runs.report import Report


def write_report(report: Report, results: Path, folder: Path | None = None) -> Report:
    """Add the loss curves and the figures across shapes, write each file, and return what was written.

    The files go into `folder`, or else into the results folder itself.
    """
    runs, curves, folder = [], {}, folder or results
    names = list(dict.fromkeys(name for run in report.runs for name in run.metric_curves))
    with metrics_file(folder / "metrics.parquet", names) as add:
        for run in report.runs:
            steps = read_steps(run, results)
            metrics = read_metrics(run, results)
            add(run, steps, metrics)
            curves[run.name] = plotted_curves(steps, read_gpu_samples(run, results), metrics)
            logged = np.isfinite(steps["loss"])
            losses = dict(zip(steps["step"][logged].tolist(), steps["loss"][logged].tolist(), strict=True))
            runs.append(run.model_copy(update={"loss_curve": thinned(losses)}))
    report = across_shapes(report.model_copy(update={"runs": runs}))
    owned.write(folder / "report.md", markdown_text(report))
    owned.write(folder / "report.csv", csv_text(report))
    owned.write(folder / "junit.xml", junit_text(report))
    owned.write(folder / "report.html", page_text(report, curves))
    report.save(folder / "report.json")
    write_history_page(read_history(results), results)
    return report
