import json

import pytest

from seatrial.config.outputs import Baseline
from seatrial.errors import InputError
from seatrial.judge.checks.baseline import compare, describe_comparison, load_baseline, loss_curve
from seatrial.runs.report import RunResult
from seatrial.runs.verdict import Judgement
from tests.report.reports import failed, report, run

CURVE = {1: 2.0, 2: 1.5, 3: 1.0}


def against(old, new, losses=CURVE, recipe="reference", **rule):
    check = compare(recipe, new, losses, report(old), Baseline(path="report.json", **rule))
    verdict = Judgement(verdict=new.verdict, cause=new.cause).after([check])
    shown = verdict.model_dump(include={"verdict", "cause", "summary", "notes"})
    return RunResult(**new.model_dump() | shown | check.report_fields)


@pytest.mark.parametrize(
    ("losses", "seconds", "state"),
    [
        (CURVE, 1.0, "within"),
        (CURVE | {3: 1.05}, 1.1, "within"),
        (CURVE, 0.2, "within"),
        (CURVE | {3: 1.051}, 1.0, "beyond"),
        (CURVE | {3: 0.94}, 1.0, "beyond"),
        (CURVE | {2: 3.0}, 1.0, "beyond"),
        (CURVE, 1.101, "beyond"),
        ({1: 2.0}, 1.0, "within"),
        (CURVE | {4: 0.1}, 1.0, "within"),
    ],
)
def test_loss_may_differ_by_five_per_cent_and_a_step_be_ten_slower(losses, seconds, state):
    assert against(run(loss_curve=CURVE), run(step_seconds=seconds), losses).baseline.state == state


def test_tolerances_come_from_the_config():
    old, new, losses = run(loss_curve=CURVE), run(step_seconds=1.4), CURVE | {3: 1.15}
    assert against(old, new, losses, loss_tolerance=0.2, time_tolerance=0.5).baseline.state == "within"
    assert against(old, new, losses, loss_tolerance=0.2).baseline.state == "beyond"
    assert against(old, new, losses, time_tolerance=0.5).baseline.state == "beyond"


@pytest.mark.parametrize(
    ("old", "new", "state"), [(0, 0, "within"), (0, 0.01, "beyond"), (-2, -2.05, "within"), (-2, 2, "beyond")]
)
def test_zero_and_negative_losses_compare_too(old, new, state):
    assert against(run(loss_curve={1: old}), run(), {1: new}).baseline.state == state


def test_a_regression_only_warns_by_default():
    result = against(run(loss_curve=CURVE), run(), CURVE | {2: 1.8})
    assert result.verdict == "PASS"
    assert result.notes == [
        "Warning: The loss at step 2 is 1.8 against the baseline's 1.5 (+20.0%; tolerance 5%)."
    ]


def test_a_baseline_that_gates_fails_the_run():
    result = against(run(loss_curve=CURVE), run(step_seconds=2), gate=True)
    assert (result.verdict, result.cause) == ("FAIL", "regression")
    assert "2 s against the baseline's 1 s" in result.summary


def test_a_failed_run_keeps_its_own_cause():
    assert against(run(loss_curve=CURVE), failed(step_seconds=9), gate=True).cause == "cuda_oom"


@pytest.mark.parametrize(
    ("old", "reason"),
    [
        (run("E2"), "no run of this experiment at this shape"),
        (run(gpus=16), "no run of this experiment at this shape"),
        (run(cp=8, dp=1), "CP=8"),
        (run(nodes=2, gpus_per_node=4), "2 x 4"),
        (run(gpu_model="NVIDIA H100 PCIe"), "H100 PCIe"),
        (run(gpu_model=None), "unknown"),
        (run(device="CPU", gpu_model=None), "the CPU"),
        (failed(), "is FAIL"),
        (run(step_seconds=None), "share no step"),
    ],
)
def test_unlike_runs_are_not_compared_and_the_report_says_so(old, reason):
    result = against(old, run(step_seconds=9), gate=True)
    assert (result.verdict, result.baseline.state) == ("PASS", "not_compared")
    assert reason in result.notes[0]
    assert describe_comparison([result], report(old)).startswith("Nothing was compared")


def test_the_same_name_in_another_recipe_is_another_experiment():
    result = against(run(loss_curve=CURVE), run(step_seconds=9), recipe="other", gate=True)
    assert (result.verdict, result.baseline.state) == ("PASS", "not_compared")


def test_a_baseline_without_a_curve_is_compared_by_time_and_says_so():
    result = against(run(), run(step_seconds=2))
    assert result.baseline.state == "beyond"
    assert "The loss was not compared" in result.notes[0]


def test_a_long_curve_stays_small_and_shares_steps_with_any_shorter_run():
    curve = loss_curve(dict.fromkeys(range(1, 100_004), 1.0))
    assert len(curve) < 400
    assert 100_003 in curve
    for length in (1, 10, 777, 54_321):
        assert max(step for step in curve if step <= length) > 0.9 * length


def test_a_curve_holds_only_steps_that_were_logged():
    losses = {step: 1 / step for step in range(7, 5000, 7)}
    assert len(loss_curve(losses)) > 100
    assert loss_curve(losses).items() <= losses.items()


def test_a_baseline_saved_by_an_editor_loads(tmp_path):
    old = report(run(loss_curve=CURVE))
    text = old.model_dump_json(indent=1).replace("\n", "\r\n")
    (tmp_path / "report.json").write_bytes(text.encode("utf-8-sig"))
    assert load_baseline(tmp_path / "report.json") == old


def _with_nan():
    data = report(run()).model_dump()
    data["runs"][0]["loss_curve"] = {1: float("nan")}
    return json.dumps(data)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", "<html>", '{"format": 2}', '{"format": "x"}', "[" * 100_000, _with_nan()],
    ids=lambda text: text[:14],
)
def test_a_bad_baseline_is_named(tmp_path, text):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(InputError, match=r"baseline: .*old\.json.*Set `baseline`"):
        load_baseline(tmp_path / "old.json")


def test_a_missing_baseline_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_baseline(tmp_path / "old.json")
    with pytest.raises(InputError, match="is not a file"):
        load_baseline(tmp_path)
