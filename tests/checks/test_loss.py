import random

import pytest

from seatrial.checks.loss import LossCheck, LossFacts, check_logged_loss
from seatrial.runs.verdict import Judgement
from tests.checks.records import assert_concludes

NOISY = [random.Random(step).lognormvariate(0, 1) for step in range(10)]
RISING = [0.05 * 1.38**step for step in range(10)]
EXPLODING = [2 * 6.8**step for step in range(10)]
SIGNED = [-0.2, -0.1, 0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5]
CRITIC_AND_GENERATOR = [0.015, 4.18, 4.24, 4.34, 3.55, 0.018, 4.1, 3.9, 3.8, 3.9, 0.02, 3.7]
LEARNING = {"gradients_vary": True}
CASES = {
    "falling": ([2 - step / 10 for step in range(10)], {}, "pass", "from 1.95 to 1.15 over 10"),
    "falling below 0": ([-0.1 * step for step in range(10)], {}, "pass", "went from"),
    "noisy": (NOISY, {}, "pass", "went from"),
    "zeros while warming up": ([0, 0, 0, 0, 2.0, 1.9, 1.8], {}, "pass", "went from"),
    "a spike near the end": ([1, 1.1, 1, 1.1, 1, 1.1, 1, 1.1, 9, 8], {}, "pass", "went from"),
    "too few": ([1.0, 1.0], {}, "not_measured", "Raise the floor"),
    "exploding": (EXPLODING, {}, "diverged_loss", "learning rate too high"),
    "rising below 1": (RISING, {}, "diverged_loss", "went from"),
    "rising above 1": ([40 * loss for loss in RISING], {}, "diverged_loss", "went from"),
    "rising less than is allowed": (RISING, {"rise": 20}, "pass", "went from"),
    "exploding after one 0": ([0, *EXPLODING], {}, "diverged_loss", "went from"),
    "exploding around one 0": ([*EXPLODING[:8], 0, *EXPLODING[8:]], {}, "diverged_loss", "went from"),
    "rising after one negative": ([-1, *RISING], {}, "diverged_loss", "went from"),
    "exploding after many negatives": ([-1, -1, -1, *EXPLODING], {}, "diverged_loss", "went from"),
    "rising through 0": (SIGNED, {}, "note", "both signs"),
    "a rising policy loss": (RISING, {"samples_actions": True}, "note", "policy loss"),
    "a rising generator loss": (RISING, {"optimizers": 2}, "note", "adversarial"),
    "an exploding generator loss": (EXPLODING, {"optimizers": 2}, "diverged_loss", "went from"),
    "rising within its noise": ([1, 0.5, 3, 0.7, 4, 1, 6, 2, 9, 3], {}, "note", "own noise"),
    "rising over four steps": ([1, 2, 4, 8], {}, "note", "own noise"),
    "two losses in turns": (CRITIC_AND_GENERATOR, {}, "pass", "takes turns between 2 losses"),
    "two losses, for one turn": ([*CRITIC_AND_GENERATOR[:5], 0.03], {}, "pass", "takes turns"),
    "two losses, for less than a turn": (CRITIC_AND_GENERATOR[:5], {"optimizers": 2}, "note", "in turns"),
    "two losses in turns, and a 0": ([0.01, 4, 0.011, 0, 0.01, 4.1, 0.009, 3.9], {}, "pass", "takes turns"),
    "the smaller of two rises": (
        [loss for small in RISING for loss in (small / 1000, 4.0)],
        {},
        "diverged_loss",
        "takes turns",
    ),
    "rising among small values": (
        [loss / 1e6 for loss in RISING],
        {"resolution": 1e-10},
        "diverged_loss",
        "e-08",
    ),
    "a rise that rounding may have made": ([1e-4] * 5 + [2e-4] + [3e-4] * 4, {}, "pass", "went from"),
    "too small for the log": ([0.0] * 10, LEARNING | {"backward_losses": (3e-6,)}, "note", "loss of 3e-06"),
    "zero": ([0.0] * 10, {}, "static_loss", "multiplied by 0"),
    "zero with gradients": ([0.0] * 10, LEARNING, "note", "can be zero"),
    "zero in the log alone": ([0.0] * 10, LEARNING | {"backward_losses": (2, 1)}, "static_loss", "masked"),
    "constant": ([0.6931] * 10, {}, "static_loss", "Is the model learning"),
    "two digits": ([0.69] * 10, {"resolution": 0.01}, "note", "too few digits"),
    "two decimals of a large loss": ([10.83] * 10, LEARNING | {"resolution": 0.01}, "note", "too few digits"),
    "a change under the last digit": (
        [2.0] * 10,
        LEARNING | {"backward_losses": (2, 1.99999)},
        "note",
        "digits",
    ),
    "truly constant": (
        [0.69] * 10,
        {"resolution": 0.01, "backward_losses": (1, 1, 1)},
        "static_loss",
        "0.69",
    ),
}


@pytest.mark.parametrize(("losses", "facts", "outcome", "words"), CASES.values(), ids=CASES)
def test_only_a_dead_or_runaway_loss_fails(losses, facts, outcome, words):
    assert_concludes(LossCheck, LossFacts(losses, **{"rise": 3, "resolution": 1e-4} | facts), outcome, words)


def test_for_a_log_alone_a_runaway_loss_fails_and_a_constant_one_is_a_warning():
    judgement = Judgement(verdict="PASS", loss_resolution=1e-4)
    runaway, constant = (
        judgement.after([check_logged_loss(judgement, {"loss": losses, "grad_norm": [None] * 10})])
        for losses in ([10.0**step for step in range(10)], [0.5] * 10)
    )
    assert (runaway.cause, runaway.blame) == ("diverged_loss", "release")
    assert constant.verdict == "PASS"
    assert "0.5 at all 10" in constant.notes[0]
