"""Comparing the runs, and writing the report in each of its formats."""

from pathlib import Path

from seatrial.config.outputs import Baseline
from seatrial.files import write_atomic
from seatrial.report.baseline import compared, concluded, load_baseline, loss_curve
from seatrial.report.junit import junit_text
from seatrial.report.markdown import markdown_text
from seatrial.report.metrics import metrics_file, read_gpu_samples, read_steps
from seatrial.report.model import Report
from seatrial.report.page import page_text
from seatrial.report.scaling import across_shapes
from seatrial.report.spreadsheet import csv_text
from seatrial.report.traces import traces_of


def write_report(report: Report, results: Path, baseline: Baseline | None) -> Report:
    """Returns the report as written, in which a baseline that gates may have failed some runs."""
    earlier = load_baseline(baseline.path) if baseline else None
    runs, traces = [], {}
    with metrics_file(results / "metrics.parquet") as add:
        for run in report.runs:
            steps = read_steps(run, results)
            add(run, steps)
            traces[run.name] = traces_of(steps, read_gpu_samples(run, results))
            logged = steps.dropna(subset="loss")
            losses = dict(zip(logged["step"].tolist(), logged["loss"].tolist(), strict=True))
            run = run.model_copy(update={"loss_curve": loss_curve(losses)})
            if earlier and baseline:
                run = compared(report.recipe, run, losses, earlier, baseline)
            runs.append(run)
    report = across_shapes(report.model_copy(update={"runs": runs}))
    if earlier:
        report = concluded(report, earlier)
    write_atomic(results / "report.md", markdown_text(report))
    write_atomic(results / "report.csv", csv_text(report))
    write_atomic(results / "junit.xml", junit_text(report))
    write_atomic(results / "report.html", page_text(report, traces))
    report.save(results / "report.json")
    return report
