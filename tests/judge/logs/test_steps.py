import pytest

from seatrial.config.logs import LogFormat
from seatrial.judge.logs.crash import is_crash
from seatrial.judge.logs.steps import StepReader
from seatrial.runs.markers import Problem, marker_line


def read(line):
    return StepReader(LogFormat()).feed(line, "out")


def test_step_is_read_through_prefixes_and_colour():
    step = read(
        " 0: [\x1b[32m07-30 10:22:05\x1b[0m|I] 120 : iter_speed 9.98 seconds per iteration | Loss: 0.07\r\n"
    )
    assert (step.step, step.loss, step.seconds, step.stamp.minute, step.nonfinite) == (
        120,
        0.07,
        9.98,
        22,
        False,
    )


def test_nan_is_not_hidden_by_a_later_step_on_the_same_line():
    assert read("Iteration 1: a | Loss: nan\rIteration 2: a | Loss: 0.1").nonfinite


@pytest.mark.parametrize(
    "line", ["Iteration 4", "Saved video to iter_000000040", "[13-45 99:00:00|INFO|a] Starting"]
)
def test_other_lines_are_no_steps(line):
    assert read(line) is None


def test_impossible_stamp_leaves_the_step():
    assert read("[13-45 99:00:00|INFO|a] Iteration 3: a | Loss: 0.1")[:2] == (3, 0.1)


def test_resumed_bar_counts_from_the_restored_step():
    format = LogFormat(steps=r"'loss': (?P<loss>[^,]+)", bar={"total": 40}, loss_every=10)
    reader = StepReader(format, {"resumed_from": 20})
    assert reader.feed(" 50%|#| 20/40 [00:00<00:00, 99it/s]", "err") is None
    assert (
        reader.feed("\r 72%|#| 29/40 [00:09<00:11, 1it/s]\r 75%|#| 30/40 [00:10<00:10, 1it/s]", "err").step
        == 30
    )
    assert reader.feed("{'loss': 0.5, 'lr': 1}", "out")[:2] == (30, 0.5)


@pytest.mark.parametrize(
    ("line", "crash"),
    [
        ("1: [rank5]: Traceback (most recent call last):", True),
        ("terminate called after throwing an instance of 'c10::DistBackendError'", True),
        ("srun: error: n2: task 1: Exited with exit code 1", True),
        ("W0305 10:00:01.1 9 torch/_dynamo/a.py:1] Traceback (most recent call last):", False),
        ("ResourceWarning: Enable tracemalloc to get the object allocation traceback", False),
        (marker_line(Problem(cause="hang", message="Fatal Python error: x")).decode().strip(), False),
    ],
)
def test_crash_is_a_dying_process(line, crash):
    assert is_crash(line) == crash
