"""Metrics from made-up attempts: how they are read, bounded, reported and compared."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from seatrial.config.checks import CHECK_NAMES
from seatrial.errors import InputError
from seatrial.report.collect import collect
from seatrial.report.history import read_history
from seatrial.report.write import write_report
from seatrial.runs.golden import golden_text
from seatrial.runs.sanity import Sanity
from seatrial.runs.scalars import scalars_of
from seatrial.workflow.webhook import payload
from tests.support.events import write_events
from tests.validation.results import HEALTHY, RECIPE

ACCURACY = {"pattern": r"accuracy (?P<value>\S+)", "better": "higher"}
EVALUATE = {"command": ["{{ python }}", "evaluate.py", "{{ checkpoint }}"]}


def declare(results, expect=None, **sections):
    Path("plain.yaml").write_text(yaml.safe_dump(RECIPE | {"metrics": {"accuracy": ACCURACY}} | sections))
    others = {name: "off" for name in CHECK_NAMES if name != "metrics"}
    results.configure(checks=others, expect=expect)


def outcome(results, name="E1-1gpu"):
    state = results.state(name)
    (check,) = [check for check in state.checks if check.name == "metrics"]
    return state.judgement.cause or check.status, check.detail


def test_a_metric_that_is_added_later_reaches_every_output_and_trains_nothing(results):
    results.train(out="step 1 loss 3.0\naccuracy 0.25\nstep 2 loss 2.0\nstep 3 loss 1.0\naccuracy 0.875\n")
    declare(results)
    validation = results.validation()
    validation.store()
    report = write_report(collect(validation), results.folder)
    assert (validation.pending, report.runs[0].metrics) == ([], {"accuracy": 0.875})
    table = pq.read_table(results.folder / "metrics.parquet").to_pydict()
    assert (table["step"], table["accuracy"]) == ([1, 2, 3], [0.25, None, 0.875])
    assert "accuracy=0.875" in (results.folder / "report.md").read_text()
    assert ">accuracy</figcaption>" in (results.folder / "report.html").read_text()
    assert [value for _, value in read_history(results.folder).trends[0].series["accuracy"]] == [0.875]
    message = payload(report, None)
    assert (message["runs"][0]["metrics"], "accuracy=0.875" in message["text"]) == ({"accuracy": 0.875}, True)


@pytest.mark.parametrize(
    ("printed", "bounds", "expected", "words"),
    [
        ("accuracy 0.9", {"min": 0.9}, "pass", "is 0.9 (expected: at least 0.9)"),
        ("accuracy 0.95\naccuracy 0.5", {"min": 0.9}, "metric_missed", "is 0.5, and at least 0.9"),
        ("accuracy 1,200.5", {"max": 1000}, "metric_missed", "is 1200.5, and at most 1000"),
        ("accuracy n/a\naccuracy tensor(0.9),", {"min": 0.9}, "pass", "is 0.9"),
        ("accuracy 0.9\naccuracy nan", None, "metric_missed", "not a number: its last value is 'nan'"),
        ("accuracy high", None, "metric_missed", "not a number: its last value is 'high'"),
        ("accuracy 3/4", {"min": 0.5}, "metric_missed", "not a number"),
        ("", {"min": 0.9}, "metric_missed", "is expected and never appeared"),
        ("", None, "not_measured", "never appeared"),
    ],
)
def test_the_last_value_is_held_to_its_bounds(results, printed, bounds, expected, words):
    declare(results, expect=bounds and {"Accuracy": bounds})
    results.train(out=f"{HEALTHY}{printed}\n")
    found, detail = outcome(results)
    assert (found, words in detail) == (expected, True), detail


def test_a_changed_bound_only_judges_again_and_the_configs_replaces_the_recipes(results):
    experiments = {"E1": {"floor": 3, "expect": {"accuracy": {"min": 0.9}}}}
    declare(results, experiments=experiments)
    results.train(out=f"{HEALTHY}accuracy 0.8\n")
    results.validation().store()
    assert outcome(results)[0] == "metric_missed"
    declare(results, expect={"accuracy": {"min": 0.7}}, experiments=experiments)
    assert (outcome(results)[0], results.validation().pending) == ("pass", [])


def test_a_release_is_held_to_its_own_golden_file(results):
    declare(results)
    results.train(out=f"{HEALTHY}accuracy 0.8\n")
    Path("release/golden.yaml").write_text(golden_text(collect(results.validation())))
    results.configure(baseline={"in_release": "golden.yaml", "gate": True})
    results.train(out=f"{HEALTHY}accuracy 0.7\n")
    report = collect(results.validation())
    assert (report.runs[0].cause, "a golden file" in report.baseline) == ("regression", True)
    assert ("accuracy", "0.8", "0.7") in report.comparison.runs[0].rows


def test_step_time_mfu_and_memory_have_bounds_too(results):
    experiments = {"E1": {"floor": 3, "flops_per_step": "989.4e12"}}
    bounds = {"step_seconds": {"max": 1.5}, "mfu": {"min": 0.6}, "peak_gpu_gb": {"max": 60}}
    declare(results, expect=bounds, metrics={}, experiments=experiments)
    results.train(step_seconds=1)
    assert outcome(results)[0] == "not_measured"  # on the CPU

    results.configure(device="gpu")
    sanity = Sanity(state="healthy", summary="", peak_memory=70 * 2**30)
    results.train(step_seconds=2, gpu_model="NVIDIA H100 80GB HBM3", sanity=sanity)
    cause, detail = outcome(results)
    assert cause == "metric_missed"
    assert all(words in detail for words in ("`step_seconds` is 2,", "`mfu` is 0.5,", "`peak_gpu_gb` is 70,"))


def test_event_files_give_metrics_even_after_their_folder_has_gone_and_damage_is_named(results):
    attempt = results.train(trainer_exit_code=0)
    write_events(attempt.spec.output_dir / "runs/today", eval__accuracy=[0.5, 0.9])
    scalars_of(attempt, Path("checkpoints")).keep_in(attempt.folder)
    shutil.rmtree(attempt.spec.output_dir)
    declare(
        results, expect={"accuracy": {"min": 0.9}}, metrics={"accuracy": {"tensorboard": "eval/accuracy"}}
    )
    assert outcome(results)[0] == "pass"
    declare(results, metrics={"accuracy": {"tensorboard": "eval/acuracy"}})
    assert "Did you mean 'eval/accuracy'?" in outcome(results)[1]

    results.configure(overrides=["seed=2"])
    path = write_events(results.train().spec.output_dir, eval__acuracy=[0.9, 0.1])
    path.write_bytes(path.read_bytes()[:-6] + b"XXXXXX")
    cause, detail = outcome(results)
    assert (cause, f"{path.name} is damaged from byte" in detail) == ("metric_missed", True)


def test_a_late_evaluation_needs_the_checkpoint_and_bounds_leave_no_pass_without_it(results):
    attempt = results.train()
    declare(results, evaluate=EVALUATE)
    assert outcome(results)[0] == "not_measured"
    assert ("no longer kept" in outcome(results)[1], results.validation().pending) == (True, [])

    declare(results, expect={"accuracy": {"min": 0.5}}, evaluate=EVALUATE)
    assert results.state().judgement.verdict == "NOT_RUN"
    attempt.spec.output_dir.mkdir(parents=True)
    (attempt.spec.output_dir / "iter_3").write_text("weights")
    (job,) = results.validation().pending
    assert (job.run.evaluates, job.run.shape.gpus) == ("E1-1gpu/001", 1)


def test_a_larger_shape_need_not_have_what_only_the_evaluation_reports(results):
    results.configure(gpus=[1, 2], ladder=False)
    declare(results, expect={"accuracy": {"min": 0.5}}, evaluate=EVALUATE)
    larger = results.train("E1-2gpu")
    assert [start.wanted.name for start in larger.spec.starts if start.wanted.command] == []
    assert "The evaluation is made in E1-1gpu" in outcome(results, "E1-2gpu")[1]
    results.train(out=f"{HEALTHY}accuracy 0.8\n")
    assert outcome(results, "E1-2gpu")[0] == "metric_missed"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metrics": {"accuracy": {"pattern": r"accuracy (\S+)"}}}, r"needs the group \(\?P<value>"),
        ({"metrics": {"accuracy": {"better": "higher"}}}, "give either `pattern`"),
        ({"metrics": {"mfu": ACCURACY}}, "Seatrial measures 'mfu' itself"),
        ({"expect": {"acuracy": {"min": 1}}}, "config: `expect`: .* Did you mean 'accuracy'"),
        ({"expect": {"accuracy": {"min": "high"}}}, "`expect.accuracy.min`: .* number"),
        ({"expect": {"accuracy": {"min": 2, "max": 1}}}, "is above `max`"),
        (
            {"experiments": {"E1": {"floor": 3, "expect": {"reward": {"min": 1}}}}},
            "E1.expect`: .* no 'reward'",
        ),
        ({"evaluate": EVALUATE | {"files": "score.py"}}, "score.py cannot be read"),
        ({"evaluate": EVALUATE | {"experiments": "E9"}}, "`evaluate` names E9"),
    ],
)
def test_bad_input_is_refused_with_its_place(results, changes, words):
    declare(results, **changes)
    with pytest.raises(InputError, match=words):
        results.validation()
