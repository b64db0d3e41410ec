"""The supervisor's diagnosis of a log that is still growing."""

import pytest

from seatrial.runs.markers import Problem, marker_line
from tests.diagnosis.jobs import OOM, followed, nfs_cleanup, traceback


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
    assert bool(followed(err=line).crash()) == crash


def test_a_traceback_in_the_out_stops_nothing():
    assert followed(out=traceback(OOM)).crash() is None


def test_a_waived_traceback_counts_only_until_it_is_recognised_and_covers_no_other():
    waive = ["nfs_cleanup"]
    *beginning, exception = nfs_cleanup().splitlines(True)
    live = followed(err="".join(beginning), waive=waive)
    assert live.crash()
    live.feed(exception, "err")
    assert live.crash() is None
    assert followed(err=nfs_cleanup() + traceback(OOM, 1), waive=waive).crash() == OOM


def test_a_bar_gives_its_latest_step_and_hides_no_nan_before_it():
    live = followed()
    step = live.feed("Iteration 1: a | Loss: nan\rIteration 2: a | \x1b[1mLoss\x1b[0m: 0.1\n", "out")
    assert (step.step, live.divergence) == (2, "the loss or gradient norm is not finite at step 1")
