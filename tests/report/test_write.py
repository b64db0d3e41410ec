import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from seatrial import owned
from seatrial.charts.curve import DEFAULT_POINTS, binned
from seatrial.config.outputs import Tolerances
from seatrial.report.comparison import side_by_side
from seatrial.report.curves import plotted_curves
from seatrial.report.files import HISTORY_PAGE, REPORT_FILES
from seatrial.report.metrics import read_gpu_samples, read_steps
from seatrial.report.write import write_report
from seatrial.runs import telemetry
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import CheckOutcome, Report
from seatrial.runs.results_folder import reserve_results
from tests.report.reports import GIB, failed, not_run, report, run, with_steps


def names_in(results):
    return {path.name for path in results.iterdir()} - {owned.MARK}


def test_every_format_shows_a_failure_and_the_json_opens_as_written(tmp_path):
    reserve_results(tmp_path)
    written = write_report(report(with_steps(tmp_path, failed(), [2.0, 1.8])), tmp_path)
    assert written.runs[0].loss_curve == {1: 2.0, 2: 1.8}
    assert Report.load(tmp_path / "report.json") == written
    assert names_in(tmp_path) == {*REPORT_FILES, HISTORY_PAGE, "runs"}
    for name in set(REPORT_FILES) - {"metrics.parquet"}:
        assert "cuda_oom" in (tmp_path / name).read_text(), name


def test_parquet_holds_every_step_of_every_run(tmp_path):
    diverged = with_steps(tmp_path, failed("E2"), [1e308, 1.7e308, None])
    write_report(report(with_steps(tmp_path, run(), [2.0]), diverged, not_run()), tmp_path)
    rows = json.loads(pd.read_parquet(tmp_path / "metrics.parquet").to_json(orient="records"))
    assert rows[0] == {"experiment": "E1", "gpus": 8, "step": 1, "loss": 2, "grad_norm": None, "seconds": 90}
    assert [(row["experiment"], row["step"], row["loss"] is None) for row in rows[1:]] == [
        ("E2", 1, False),
        ("E2", 2, False),
        ("E2", 3, True),
    ]


def test_a_report_in_which_nothing_ran_is_still_whole(tmp_path):
    reserve_results(tmp_path)
    write_report(report(not_run()), tmp_path)
    assert names_in(tmp_path) == {*REPORT_FILES, HISTORY_PAGE}
    assert pd.read_parquet(tmp_path / "metrics.parquet").shape == (0, 6)


def test_a_check_that_does_not_apply_is_shown_as_such_and_casts_no_doubt(tmp_path):
    idle = CheckOutcome(name="replicas", status="not_measured", applies=False, detail="There are no copies.")
    made = report(run(checks=[idle]))
    write_report(made, tmp_path)
    markdown, page, junit = (
        (tmp_path / name).read_text() for name in ("report.md", "report.html", "junit.xml")
    )
    assert markdown.startswith("## Verdict: PASS\n") and "| E1-8gpu | n/a |" in markdown
    assert '<dt>replicas <b class="status not_applicable">n/a</b>' in page
    assert "<span>replicas" not in page and "(not measured" not in page
    assert "<skipped>n/a: There are no copies.</skipped>" in junit
    (pair,) = side_by_side(made, made, ("a", "b"), Tolerances(), None).runs
    assert ("Check replicas", "n/a", "n/a") in pair.rows


def test_thinning_keeps_a_spike_and_leaves_out_what_is_not_finite():
    losses = np.ones(100_000)
    losses[[54_321, 70_000, 70_001]] = [50.0, float("nan"), float("inf")]
    curve = binned(np.arange(100_000), losses)
    spike = curve.high.argmax()
    assert len(curve.x) == DEFAULT_POINTS
    assert (curve.high[spike], curve.low[spike], curve.x[spike]) == (50, 1, pytest.approx(54_321, abs=500))


def test_curves_leave_out_compilation_and_span_all_nodes(tmp_path):
    made = with_steps(tmp_path, run(gpus=16), [2.0, 1.5])
    for node, (busy, used) in enumerate([([90, 100], [GIB, 3 * GIB]), ([5, None], [None, 2 * GIB])]):
        path = Attempt(tmp_path / made.folder).node_file(node)
        telemetry.append(path, sample=telemetry.Sample(1000, [None, None], [None, None]))
        telemetry.append(path, sample=telemetry.Sample(1060, busy, used))
    curves = plotted_curves(read_steps(made, tmp_path), read_gpu_samples(made, tmp_path), {})
    assert np.ravel(curves.seconds).tolist() == [2, 1, 1, 1]
    assert np.ravel(curves.utilisation).tolist() == [1, 50, 5, 95]
    assert np.ravel(curves.memory).tolist() == [1, 3, 3, 3]


def python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on virtual memory")
def test_the_report_is_whole_under_a_limit_on_virtual_memory_and_needs_no_pandas(tmp_path):
    report(with_steps(tmp_path, run(), [2.0, 1.5])).save(tmp_path / "facts.json")
    python(
        "import pathlib, resource, sys; from seatrial.report.write import Report, write_report\n"
        "resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30,) * 2); results = pathlib.Path(sys.argv[1])\n"
        "write_report(Report.load(results / 'facts.json'), results); assert 'pandas' not in sys.modules",
        tmp_path,
    )
    page = (tmp_path / "report.html").read_text()
    assert "1 of 1 run passed" in page
    assert "<svg" in page


def test_the_checks_the_snakefile_and_the_supervisor_import_nothing_heavy():
    modules = ("checks.baseline", "checks.registry", "report.block", "workflow.session", "job.supervisor")
    loaded = python(
        f"import sys, {', '.join(f'seatrial.{name}' for name in modules)}; print(*sys.modules)"
    ).stdout
    assert not {"pandas", "numpy", "pyarrow"} & set(loaded.split())
