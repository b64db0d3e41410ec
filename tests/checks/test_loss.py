import random

import pytest

from seatrial.checks.loss import check_logged_loss, check_loss
from seatrial.runs.verdict import Judgement

NOISY = [random.Random(step).lognormvariate(0, 1) for step in range(10)]


def columns(losses):
    return {"loss": losses, "grad_norm": [None] * len(losses)}


@pytest.mark.parametrize(
    ("losses", "resolution", "status", "cause"),
    [
        ([0.0] * 10, 1e-4, "fail", "static_loss"),
        ([0.6931] * 10, 1e-4, "fail", "static_loss"),
        ([10.0 ** (3 * step) for step in range(1, 11)], 1e-4, "fail", "diverged_loss"),
        ([2 * 1.3**step for step in range(10)], 1e-4, "fail", "diverged_loss"),
        ([0.69] * 10, 0.01, "note", None),
        ([2 - step / 10 for step in range(10)], 1e-4, "pass", None),
        ([-0.1 * step for step in range(10)], 1e-4, "pass", None),
        (NOISY, 1e-4, "pass", None),
        ([1.0, 1.0], 1e-4, "not_measured", None),
    ],
)
def test_only_a_dead_or_runaway_loss_fails(losses, resolution, status, cause):
    result = check_loss(Judgement(verdict="PASS", loss_resolution=resolution), columns(losses), None, 3)
    assert (result.status, result.cause) == (status, cause)


def test_for_a_log_alone_a_runaway_loss_fails_and_a_constant_one_is_a_warning():
    judgement = Judgement(verdict="PASS", loss_resolution=1e-4)
    runaway, constant = (
        judgement.after([check_logged_loss(judgement, columns(losses))])
        for losses in ([10.0**step for step in range(10)], [0.5] * 10)
    )
    assert (runaway.cause, runaway.blame) == ("diverged_loss", "release")
    assert constant.verdict == "PASS"
    assert "0.5 at all 10" in constant.notes[0]
