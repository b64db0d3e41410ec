"""Log formats unlike the default, each set by a recipe's `logs:` section alone."""

import pytest
from pydantic import ValidationError

from seatrial.config.logs import LogFormat
from seatrial.runs.markers import Checkpoint, End, Start
from tests.diagnosis.jobs import COMPLETED, judge, judge_all, marks, steps

DICTS = LogFormat(
    steps=r"\{'loss': (?P<loss>[^,]+), 'grad_norm': (?P<grad_norm>[^,}]+)",
    bar={"total": "max_steps"},
    loss_every=10,
    zero_loss_fails=True,
    checkpoint="Copying config",
)
MEANS = LogFormat(
    steps=r"\[(?P<epoch>\d+), +(?P<itr>\d+)\] loss: (?P<loss>\S+) \[iter: (?P<ms>\S+) ms",
    steps_per_epoch="ipe",
    running_mean=True,
    every_rank=True,
)


def ours(**variables):
    start = Start(world=1, gpus_per_node=1, floor=10, variables=variables)
    return marks(start, Checkpoint(path="/c", size=1), End(exit_code=0))


def bar(last, total, description=""):
    clock = [f"{2 * n // 60:02}:{2 * n % 60:02}" for n in range(last + 1)]
    return (
        "".join(
            f"\r{description}{100 * n // total:3}%|#| {n}/{total} [{clock[n]}<00:01, 9.9it/s]"
            for n in range(last + 1)
        )
        + "\n"
    )


def dicts(*losses):
    return "".join(f"{{'loss': {loss}, 'grad_norm': 1.5}}\n" for loss in losses) + "Copying config\n"


def test_steps_come_from_the_training_bar_among_others():
    err = ours(max_steps=40) + bar(40, 40, "Loading: ") + bar(90, 90) + bar(25, 40)
    result, series = judge_all((dicts(0.5, "'2.5e-01'"), err, COMPLETED), format=DICTS)
    assert (result.verdict, result.iters, result.step_seconds) == ("PASS", 25, 2)
    columns = series.columns()
    assert [row for row in zip(columns["step"], columns["loss"], strict=True) if row[1]] == [
        (10, 0.5),
        (20, 0.25),
    ]


def test_bar_of_unknown_total_counts_only_as_far_as_loss_lines_bear_it_out():
    assert judge(dicts(0.5, 0.4), bar(25, 40), format=DICTS).iters == 25
    assert (
        judge(dicts(0.5), bar(90, 90) + bar(12, 40), format=DICTS, min_iters=20).cause == "too_few_iterations"
    )


def test_loss_lines_alone_do_not_count_steps_when_a_bar_should():
    assert judge(dicts(0.5, 0.4), ours(max_steps=40) + bar(2, 40), format=DICTS).iters == 2


def test_bar_with_no_loss_line_is_no_evidence():
    assert judge(dicts(), ours(max_steps=40) + bar(40, 40), format=DICTS).cause == "no_evidence"


@pytest.mark.parametrize("loss", ["0.0", "'0'", "'nan'"])
def test_zero_can_stand_for_nan(loss):
    assert judge(dicts(0.5, loss), bar(20, 20), format=DICTS).cause == "nonfinite_loss"


def test_hang_behind_a_bar_is_found_from_elapsed():
    causes = [
        judge(dicts(0.5), bar(15, 40), f"7|TIMEOUT|0:0|00:{minutes}:00|n1", format=DICTS).cause
        for minutes in ("05", "30")
    ]
    assert causes == [None, "hang"]


def means(*rows):
    return "".join(
        f"{task}: [{epoch}, {itr:5}] loss: {loss} [iter: {ms} ms]\n"
        for epoch, itr, loss, ms in rows
        for task in (0, 1)
    )


def test_running_means_are_undone_and_epochs_add_up():
    out = means((1, 0, 1.2, 12000), (1, 10, 0.2, 2000), (2, 0, 0.05, 1000))
    result, series = judge_all((out, ours(ipe=20), COMPLETED), format=MEANS)
    assert (result.iters, result.step_seconds) == (21, pytest.approx(1))
    assert series.columns()["loss"] == pytest.approx([1.2, 0.1, 0.05])


def test_epoch_length_is_inferred_when_no_variable_gives_it():
    assert judge(means((1, 0, 1, 1), (1, 14, 1, 1), (2, 10, 1, 1)), format=MEANS).iters == 26


def test_nan_on_any_rank_fails():
    out = means((1, 10, 0.2, 1)) + "2: [1,    10] loss: nan [iter: 1 ms]\n"
    assert judge(out, ours(), format=MEANS).cause == "nonfinite_loss"


def test_step_time_comes_from_stamps_when_none_is_printed():
    format = LogFormat(steps=r"rollout (?P<step>\d+)/\d+  loss=(?P<loss>\S+)")
    out = "".join(
        f"[2026-06-14 09:00:0{2 * n},{n}50][a][INFO] - rollout {n}/9  loss=-0.1\n" for n in (1, 2, 3)
    )
    assert judge(out, format=format).step_seconds == pytest.approx(2.1)


def test_throughput_is_read():
    format = LogFormat(throughput=r"Samples per step: (?P<samples>\d+) \| FLOPs per step: (?P<flops>\S+)")
    result = judge("Samples per step: 4 | FLOPs per step: 1.234e+12\n" + steps(), format=format)
    assert (result.samples_per_step, result.flops_per_step) == (4, 1.234e12)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"steps": "Loss: (?P<loss"}, "not a Python regular expression"),
        ({"steps": r"(?P<stpe>\d+) (?P<loss>\S+)"}, "Did you mean 'step'"),
        ({"steps": r"Step (?P<step>\d+)"}, "a NaN would go unseen"),
        ({"steps": r"(?P<itr>\d+) (?P<loss>\S+)"}, "both of the groups"),
        ({"rank": r"Rank (?P<rank>\d+)"}, "needs the group"),
        ({"checkpoint": "saved|"}, "matches every line"),
        ({"signatures": [{"cause": "exception", "pattern": "x", "harmless": True}]}, "needs an `id`"),
    ],
)
def test_bad_format_says_what_is_wrong(fields, words):
    with pytest.raises(ValidationError, match=words):
        LogFormat(**fields)
