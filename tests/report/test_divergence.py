"""Where a run parts from its baseline: in the verdict, the terminal, the page and `seatrial compare`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from seatrial.charts.curve import binned
from seatrial.checks.traces.between_runs import compare_runs
from seatrial.cli.main import build
from seatrial.config.load import Sources
from seatrial.releases.configs import is_config, plan_with
from seatrial.report.block import terminal_summary
from seatrial.report.curves import RunCurves
from seatrial.report.page import page_text
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import RunResult
from tests.checks.made_up_traces import trace
from tests.checks.test_baseline import CURVE, against
from tests.report.reports import HOSTILE, failed, report, run
from tests.support.project import ROOT

WRONG = {"wrong_layer": "c", "off": 0.2}
SENTENCE = "It parts from the baseline at step 1, forward: c differs by 30%; its input and weights agree."


def traced(row=run, repeatability=None, **changes):
    return row(loss_curve=CURVE, trace=trace(**changes).packed(), repeatability=repeatability)


def test_a_divergence_fails_a_gate_although_the_curves_agree():
    result = against(traced(), traced(**WRONG), gate=True)
    assert (result.verdict, result.cause, result.summary) == ("FAIL", "regression", SENTENCE)


@pytest.mark.parametrize("rule", [{}, {"gate": True, "gate_traces": False}])
def test_otherwise_it_only_warns(rule):
    result = against(traced(), traced(**WRONG), **rule)
    assert (result.verdict, result.notes) == ("PASS", [f"Warning: {SENTENCE}"])


def test_other_weights_are_no_fault_of_a_trainer_that_never_repeats_its_own():
    unseeded = compare_runs(traced(seed=1, off=1), traced(seed=2)).divergence
    known = Repeatability(trainings=2, divergence=unseeded)
    assert against(traced(), traced(seed=1, off=1), gate=True).verdict == "FAIL"
    result = against(traced(), traced(repeatability=known, seed=1, off=1), gate=True)
    assert (result.verdict, "parts from its own repeat" in result.notes[0]) == ("PASS", True)


@pytest.mark.parametrize("text", [None, "1:damaged", "9:of a later Seatrial"])
def test_a_baseline_without_a_readable_trace_is_compared_by_its_curves_and_says_so(text):
    result = against(run(loss_curve=CURVE, probed_tensors="1", trace=text), traced(**WRONG), gate=True)
    assert (result.verdict, "has no trace" in result.notes[0]) == ("PASS", True)


def test_compiled_modules_are_said_to_be_unseen():
    assert "torch.compile" in against(traced(), traced(compiled=True)).notes[0]


def test_compare_names_the_place_even_where_the_run_has_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report(traced()).save(tmp_path / "a.json")
    report(traced(failed, **WRONG)).save(tmp_path / "b.json")
    words = ["compare", "a.json", "b.json", "--html", "page.html"]
    assert SENTENCE in CliRunner().invoke(build(words), words).stdout
    (pair,) = json.loads(CliRunner().invoke(build(words), [*words, "--json"]).stdout)["runs"]
    assert pair["divergence"] == {
        "against": "the baseline",
        "step": 1,
        "stage": "forward",
        "where": "c",
        "detail": SENTENCE.partition(" at ")[2],
    }
    assert "Difference in each module" in (tmp_path / "page.html").read_text()


def test_the_terminal_says_it_once_and_the_page_draws_it_along_the_depth():
    names = ["a", "b", HOSTILE, "d"]
    fields = compare_runs(traced(names=names, **WRONG), traced(names=names)).report_fields()
    both = report(RunResult(**failed().model_dump() | fields))
    assert terminal_summary(both).count("It parts from") == 1
    page = page_text(both, {"E1-8gpu": RunCurves(*[binned(np.empty(0), np.empty(0))] * 4, metrics={})})
    assert ("modules, from input to output: d" in page, "<script>" in page) == (True, False)


def test_a_config_is_compared_with_its_settings_on_top_of_all_others(tmp_path):
    config, golden = tmp_path / "new.yaml", tmp_path / "golden.yaml"
    config.write_text("gpus: [2]\nresults_dir: elsewhere\nbaseline: old.json\n")
    golden.write_text("runs: []\n")
    sources = Sources(
        values={"recipe": str(ROOT / "tests/support/toy.yaml"), "gpus": [1]}, with_default_file=False
    )
    settings = plan_with(sources, str(config), tmp_path).settings
    assert (settings.gpus, settings.results_dir, settings.baseline) == ([2], tmp_path, None)
    assert [is_config(str(each)) for each in (config, golden, "v1.yaml")] == [True, False, False]
