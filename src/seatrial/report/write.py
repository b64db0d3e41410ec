"""Writing the report in each of its formats."""

from pathlib import Path

import pandas as pd

from seatrial.config.outputs import Baseline
from seatrial.files import write_atomic
from seatrial.report.block import blocks
from seatrial.report.model import Report


def write_report(report: Report, results: Path, baseline: Baseline | None) -> Report:
    """Returns the report as written."""
    write_atomic(results / "report.md", f"```\n{blocks(report)}\n```\n")
    write_atomic(results / "report.csv", pd.DataFrame([run.model_dump() for run in report.runs]).to_csv())
    report.save(results / "report.json")
    return report
