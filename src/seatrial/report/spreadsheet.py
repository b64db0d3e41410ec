"""report.csv: a row for each run."""

import csv
import io

from seatrial.report.block import notes
from seatrial.report.text import one_line
from seatrial.runs.report import Report, RunResult
from seatrial.text import spreadsheet_cell

_RUN_COLUMNS = (
    *("experiment", "gpus", "nodes", "gpus_per_node", "fsdp", "cp", "dp", "device", "gpu_model", "job_id"),
    *("iters", "floor", "verdict", "cause", "summary", "loss_min", "loss_max", "first_loss", "step_seconds"),
    *("samples_per_second", "scaling_efficiency", "mfu", "gpu_hours", "started_at", "folder"),
)
_REPORT_COLUMNS = ("recipe", "tier", "sha", "dirty", "sha_tested", "release_grade")


def csv_text(report: Report) -> str:
    rows, text = [_row(report, run) for run in report.runs], io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _row(report: Report, run: RunResult) -> dict[str, object]:
    row = {name: getattr(run, name) for name in _RUN_COLUMNS} | {
        "peak_memory": run.sanity and run.sanity.peak_memory,
        "memory_capacity": run.sanity and run.sanity.capacity,
        "baseline": run.baseline and run.baseline.state,
        **{name: getattr(report, name) for name in _REPORT_COLUMNS},
        "notes": " ".join(notes(report, [run])),
    }
    return {
        name: spreadsheet_cell(one_line(value)) if isinstance(value, str) else value
        for name, value in row.items()
    }
