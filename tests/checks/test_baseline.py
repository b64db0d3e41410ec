import json
import random

import pytest

from seatrial.checks.baseline import BaselineCheck, BaselineFacts, describe_comparison
from seatrial.checks.curves import LOSS, thinned
from seatrial.checks.regression import compare
from seatrial.config.outputs import Baseline
from seatrial.errors import InputError
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import RunResult
from seatrial.runs.report_loading import load_baseline
from seatrial.runs.verdict import Judgement
from tests.checks.records import concluded
from tests.report.reports import failed, report, run

CURVE = {1: 2.0, 2: 1.5, 3: 1.0}


def against(old, new, losses=CURVE, confirmed=True, **rule):
    rule, like = Baseline(path="report.json", **rule), old if old.name == new.name else None
    comparison = compare(new.model_copy(update={"loss_curve": losses}), like, rule)
    check = concluded(BaselineCheck, BaselineFacts(comparison, rule, like is not None, confirmed))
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


def test_a_slow_step_fails_nothing_until_a_repeat_confirms_it():
    result = against(run(loss_curve=CURVE), run(step_seconds=2), gate=True, confirmed=False)
    assert (result.verdict, result.baseline.state) == ("PASS", "beyond")
    assert "No repeat has confirmed" in result.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [(0.04, 0.05, "within"), (0.045, 0.055, "within"), (0.04, 0.06, "beyond"), (0.0412, 0.0498, "beyond")],
)
def test_the_last_digit_of_a_coarse_step_time_may_turn(old, new, state):
    assert against(run(loss_curve=CURVE, step_seconds=old), run(step_seconds=new)).baseline.state == state


def test_the_fastest_training_is_the_one_that_is_compared():
    twice = run(step_seconds=2, repeatability=Repeatability(trainings=2, step_seconds=[2, 1.05]))
    assert against(run(loss_curve=CURVE), twice, gate=True).baseline.state == "within"


def noise(**shares):
    return Repeatability(trainings=2, noise=shares)


FINE = {1: 2.01234, 2: 1.51234, 3: 1.01234}


@pytest.mark.parametrize(
    ("measured", "factor", "state"),
    [
        (0, 1.003, "beyond"),
        (0, 1.0005, "within"),
        (0.001, 1.009, "within"),
        (0.001, 1.02, "beyond"),
        (0.01, 1.045, "within"),
        (0.05, 1.19, "within"),
        (0.05, 1.25, "beyond"),
    ],
)
def test_the_tolerance_follows_the_measured_noise_of_either_side(measured, factor, state):
    losses, known = FINE | {3: FINE[3] * factor}, noise(loss=measured)
    assert against(run(loss_curve=FINE, repeatability=known), run(), losses).baseline.state == state
    assert against(run(loss_curve=FINE), run(repeatability=known), losses).baseline.state == state


def test_a_small_difference_gets_a_note_only_while_the_noise_is_unknown():
    losses = FINE | {3: 1.03}
    assert "may be noise or a bug" in against(run(loss_curve=FINE), run(), losses).notes[0]
    assert against(run(loss_curve=FINE, repeatability=noise(loss=0.01)), run(), losses).notes == []
    assert against(run(loss_curve=FINE), run(), FINE).notes == []


def test_a_release_that_became_noisy_cannot_widen_the_baselines_tolerance():
    old, new = run(loss_curve=FINE, repeatability=noise(loss=0)), run(repeatability=noise(loss=0.1))
    assert against(old, new, FINE | {3: 1.03}).baseline.state == "beyond"


def test_a_tolerance_in_the_config_replaces_the_measured_one():
    old = run(loss_curve=FINE, repeatability=noise(loss=0))
    assert against(old, run(), FINE | {3: 1.03}, loss_tolerance=0.05).baseline.state == "within"


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ({1: 2.31, 2: 0.52}, {1: 2.31, 2: 0.53}, "within"),
        ({1: 2.31, 2: 0.52}, {1: 2.31, 2: 0.54}, "beyond"),
        ({1: 231.0, 2: 0.523}, {1: 232.0, 2: 0.523}, "within"),
        ({1: 2.3149, 2: 0.5249}, {1: 2.31, 2: 0.52}, "within"),
        ({1: 1.0, 2: 1.0}, {1: 1.0, 2: 2.0}, "beyond"),
    ],
)
def test_the_last_printed_digit_may_turn_in_a_trainer_that_repeats_exactly(old, new, state):
    assert against(run(loss_curve=old, repeatability=noise(loss=0)), run(), new).baseline.state == state


@pytest.mark.parametrize("spread", [0.0005, 0.01, 0.1])
def test_noise_measured_by_one_repeat_seldom_raises_a_false_alarm(spread):
    chance, alarms = random.Random(0), 0
    for _ in range(200):
        old, new, again = ({step: chance.gauss(1, spread) for step in range(1, 11)} for _ in range(3))
        repeated = run(repeatability=noise(loss=LOSS.distance(again, new)))
        alarms += against(run(loss_curve=old), repeated, new).baseline.state == "beyond"
    assert alarms <= 1


@pytest.mark.parametrize(
    ("curves", "words"),
    [
        ({"grad_norm_curve": {1: 1.0, 2: 1.0, 3: 1.0}}, "The gradient norm at step 2 is 1 against"),
        ({"grad_norm_curve": {1: 3.0, 2: 30.0, 3: 3.1}}, None),
        ({"lr_curve": {1: 0.001, 2: 0.001, 3: 0.003}}, "The learning rate at step 2 is 0.001 against"),
    ],
)
def test_gradient_norms_and_rates_are_compared_and_one_spike_is_let_be(curves, words):
    same = {"grad_norm_curve": {1: 3.0, 2: 3.0, 3: 3.0}, "lr_curve": {1: 0.001, 2: 0.002, 3: 0.003}}
    result = against(run(loss_curve=CURVE, **same), run(**same | curves), gate=True)
    assert result.verdict == ("FAIL" if words else "PASS")
    assert (words or "") in result.summary


@pytest.mark.parametrize(
    ("changes", "logged", "words"),
    [
        ({}, {}, None),
        ({"probed_grad_norm_curve": {1: 6.0}}, {}, "The gradient norm on rank 0 at step 1 is 6 against"),
        ({"probed_grad_norm_curve": {1: 6.0}, "probed_tensors": "sharded otherwise"}, {}, None),
        (
            {"probed_lr_curve": {1: 0.2}, "probed_tensors": "sharded otherwise"},
            {},
            "optimizer's learning rate",
        ),
        ({"probed_grad_norm_curve": {1: 6.0}}, {"grad_norm_curve": {1: 3.0}}, None),
        ({"probed_lr_curve": {1: 0.14}}, {"lr_curve": {1: 0.1}}, "optimizer's learning rate"),
    ],
)
def test_the_probe_stands_in_for_norms_and_rates_that_are_not_logged(changes, logged, words):
    same = {"probed_grad_norm_curve": {1: 3.0}, "probed_lr_curve": {1: 0.1}, "probed_tensors": "a"} | logged
    result = against(run(loss_curve=CURVE, **same), run(**same | changes), gate=True)
    assert result.verdict == ("FAIL" if words else "PASS")
    assert (words or "") in result.summary


def test_a_probed_rate_is_exact_and_has_no_printed_digit_that_may_turn():
    old = run(loss_curve=CURVE, probed_lr_curve={1: 0.003}, repeatability=noise(probed_lr=0))
    assert against(old, run(probed_lr_curve={1: 0.0031})).baseline.state == "beyond"


@pytest.mark.parametrize("given", [{}, {"path": "a.json", "ref": "v1"}, {"ref": " "}])
def test_a_baseline_is_one_path_or_one_ref(given):
    with pytest.raises(ValueError, match="ref"):
        Baseline(**given)


def test_a_baseline_without_a_curve_is_compared_by_time_and_says_so():
    result = against(run(), run(step_seconds=2))
    assert result.baseline.state == "beyond"
    assert "The loss was not compared" in result.notes[0]


def test_a_long_curve_stays_small_and_shares_steps_with_any_shorter_run():
    curve = thinned(dict.fromkeys(range(1, 100_004), 1.0))
    assert len(curve) < 400
    assert 100_003 in curve
    for length in (1, 10, 777, 54_321):
        assert max(step for step in curve if step <= length) > 0.9 * length


def test_a_curve_holds_only_steps_that_were_logged():
    losses = {step: 1 / step for step in range(7, 5000, 7)}
    assert len(thinned(losses)) > 100
    assert thinned(losses).items() <= losses.items()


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
