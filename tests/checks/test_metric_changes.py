"""Metrics against a baseline, and golden files as one."""

import pytest

from seatrial.checks.metric_changes import metric_noise
from seatrial.checks.regression import compare
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.runs.comparison import Repeatability
from seatrial.runs.golden import golden_text
from seatrial.runs.report import MetricCurve
from seatrial.runs.report_loading import load_baseline
from tests.report import reports

LOSSES = {step: 2 / step**0.3 for step in range(1, 101)}


def run(score, better="higher", tolerance=None, noise=None, step=10, **changes):
    curve = MetricCurve(values={1: 0.1, step: score}, better=better, tolerance=tolerance)
    known = None if noise is None else Repeatability(trainings=2, metric_noise={"score": noise})
    facts = {"metrics": {"score": score}, "metric_curves": {"score": curve}, "repeatability": known}
    return reports.run(**{"loss_curve": LOSSES, **facts, **changes})


def beyond(new, old):
    return [each.quantity for each in compare(new, old, Tolerances()).differences if each.beyond]


@pytest.mark.parametrize(
    ("new", "old", "is_beyond"),
    [
        (run(0.76), run(0.8), False),
        (run(0.75), run(0.8), True),
        (run(0.99), run(0.8), False),
        (run(0.99, better="lower"), run(0.8), True),
        (run(0.5, better="lower"), run(0.8), False),
        (run(-1.2), run(-1.0), True),
        (run(0.99, better=None), run(0.8), True),
        (run(0.79, tolerance=0.01), run(0.8, noise=0.1), True),
        (run(0.6), run(0.8, noise=0.1), False),
        (run(0.79), run(0.8, noise=0), True),
        (run(0.5, step=12), run(0.8, step=11), True),
        (run(0.5, floor=20, step=20), run(0.8), False),
    ],
)
def test_only_a_change_for_the_worse_beyond_the_tolerance_or_the_noise_counts(new, old, is_beyond):
    assert beyond(new, old) == (["score"] if is_beyond else [])


def test_equal_values_show_no_noise_unless_the_losses_repeat_too():
    same, other = run(0.8).metric_curves, run(0.6).metric_curves
    assert metric_noise([same, same], loss_noise=0) == {"score": 0}
    assert metric_noise([same, same], loss_noise=0.02) == {}
    assert metric_noise([same, other], loss_noise=0) == {"score": pytest.approx(0.25)}


@pytest.fixture
def golden(tmp_path):
    path = tmp_path / "golden.yaml"
    path.write_text(golden_text(reports.report(run(0.812345678, noise=0))))
    return path


def test_a_golden_file_is_small_and_has_the_same_bytes_for_the_same_results(golden):
    again = reports.report(run(0.8123456779, noise=0, job_id="9", folder="runs/E1-8gpu/007"))
    assert golden.read_text() == golden_text(again.model_copy(update={"created_at": "2040-01-01"}))
    assert golden.read_text() == golden_text(load_baseline(golden))
    assert golden.stat().st_size < 2000


def test_a_golden_file_judges_as_its_report_did_on_the_same_hardware(golden):
    golden.write_text("\ufeff" + golden.read_text(), newline="\r\n")
    (old,) = load_baseline(golden).runs
    assert beyond(run(0.812345678), old) == []
    assert beyond(run(0.8, step_seconds=2, loss_curve=LOSSES | {30: 9}), old) == [
        "score",
        "loss",
        "step_seconds",
    ]


def test_on_other_hardware_only_what_carries_over_is_compared_and_it_says_so(golden):
    (old,) = load_baseline(golden).runs
    elsewhere = {"gpu_model": "NVIDIA B200", "step_seconds": 9}
    jittered = {step: loss * (1.1 if step % 2 else 0.95) for step, loss in LOSSES.items()}
    found = compare(run(0.8, loss_curve=jittered, **elsewhere), old, Tolerances())
    assert (found.state, "other hardware, NVIDIA B200" in found.summary) == ("within", True)
    doubled = {step: 2 * loss for step, loss in LOSSES.items()}
    assert beyond(run(0.7, loss_curve=doubled, **elsewhere), old) == ["score", "loss"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format: 1", "format: 2", "has format 2; this Seatrial reads up to 1"),
        ("format: 1", "", "neither a report nor a golden file"),
        ("value: 0.812346", "value: good", "metrics.score.value"),
        ("    floor: 10", "<<<<<<< HEAD", "line"),
    ],
)
def test_a_newer_or_damaged_golden_file_is_refused(golden, old, new, words):
    golden.write_text(golden.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        load_baseline(golden)
