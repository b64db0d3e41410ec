"""No choice of `recipe new` rests on one failure."""

import pytest

from seatrial.onboarding.choosing import repeated_if_failed
from seatrial.onboarding.supervised_run import SupervisedRun

PASSED = SupervisedRun(2, trained=True, summary="", made_steps=True, resumed=True)
CRASHED = SupervisedRun(2, trained=False, summary="", cause="exception")
HUNG = SupervisedRun(2, trained=False, summary="", cause="hang")
LOST = SupervisedRun(2, trained=False, summary="", has_verdict=False)


@pytest.mark.parametrize(
    "runs",
    [[PASSED], [CRASHED, PASSED], [LOST, LOST, PASSED], [CRASHED, CRASHED], [HUNG, CRASHED, CRASHED]],
)
def test_a_failure_counts_only_once_it_has_happened_twice(runs):
    waiting = iter(runs)
    assert repeated_if_failed(lambda: next(waiting)) == runs[-1]
    assert next(waiting, None) is None


def test_runs_that_never_end_alike_give_no_verdict():
    waiting = iter([LOST, HUNG, LOST, CRASHED])
    assert not repeated_if_failed(lambda: next(waiting)).has_verdict
