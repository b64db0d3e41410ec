"""report.csv: a row for each run."""

import pandas as pd

from seatrial.report.block import notes
from seatrial.report.text import one_line
from seatrial.runs.report import Report, RunResult

_OF_RUN = (
    *("experiment", "gpus", "nodes", "gpus_per_node", "fsdp", "cp", "dp", "device", "gpu_model", "job_id"),
    *("iters", "floor", "verdict", "cause", "summary", "loss_min", "loss_max", "first_loss", "step_seconds"),
    *("samples_per_second", "scaling_efficiency", "mfu", "gpu_hours", "started_at", "folder"),
)
_OF_REPORT = ("recipe", "tier", "sha", "dirty", "sha_tested", "release_grade")


def csv_text(report: Report) -> str:
    # As objects, so that a column of integers with a gap does not turn into floats.
    table = pd.DataFrame([_row(report, run) for run in report.runs], dtype=object)
    return table.to_csv(index=False, lineterminator="\n")


def _row(report: Report, run: RunResult) -> dict[str, object]:
    row = {name: getattr(run, name) for name in _OF_RUN} | {
        "peak_memory": run.sanity and run.sanity.peak_memory,
        "memory_capacity": run.sanity and run.sanity.capacity,
        "baseline": run.baseline and run.baseline.state,
        **{name: getattr(report, name) for name in _OF_REPORT},
        "notes": " ".join(notes(report, [run])),
    }
    return {name: _inert(value) if isinstance(value, str) else value for name, value in row.items()}


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that starts with one of these for a formula, quoted or not."""
    text = one_line(text)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
