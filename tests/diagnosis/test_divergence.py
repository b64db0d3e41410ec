"""Overflows and divergences get one answer from `judge`, `explain` and the supervisor."""

import pytest

from seatrial.diagnosis.divergence import MOST_OVERFLOWS
from seatrial.runs.markers import Checkpoint, End, Start
from tests.diagnosis.jobs import explain, followed, judge, marks, stop

SOUND, OVERFLOW, NAN = ("0.5", "1.5"), ("0.5", "inf"), ("nan", "nan")
TEN = [SOUND] * 10
LINES = [
    "Iteration {step}: a | Loss: {loss} | Grad norm: {norm}\n",
    "{{'loss': {loss}, 'grad_norm': {norm}, 'epoch': 0.1}}\n",
    "step {step} loss {loss} grad_norm {norm}\n",
]


def log_of(rows, line=LINES[0]):
    lines = [line.format(step=step, loss=loss, norm=norm) for step, (loss, norm) in enumerate(rows, 1)]
    return "".join(lines) + "Saved checkpoint to last.pt\n"


def fails_in(log):
    causes = {"judge": judge(log).cause, "explain": explain(log).cause}
    assert set(causes.values()) <= {None, "nonfinite_loss"}
    return [name for name, found in (causes | {"supervisor": followed(log).divergence}).items() if found]


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize(
    "rows",
    [
        [OVERFLOW, *TEN],
        [*TEN, OVERFLOW, SOUND],
        [OVERFLOW] * 17 + TEN,
        [OVERFLOW, *TEN, OVERFLOW],
        [SOUND, OVERFLOW, *TEN] * MOST_OVERFLOWS,
    ],
)
def test_overflows_that_the_trainer_skips_are_harmless(rows, line):
    assert fails_in(log_of(rows, line)) == []


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize(
    "rows", [[*TEN, NAN, SOUND], [*TEN, OVERFLOW, NAN], [*TEN, *[OVERFLOW] * MOST_OVERFLOWS, SOUND]]
)
def test_a_divergence_fails_everywhere(rows, line):
    assert fails_in(log_of(rows, line)) == ["judge", "explain", "supervisor"]


@pytest.mark.parametrize("rows", [[*TEN, OVERFLOW], [OVERFLOW] * 12, [OVERFLOW, *TEN, OVERFLOW, OVERFLOW]])
def test_overflows_that_nothing_follows_fail_and_the_supervisor_waits_for_the_next_step(rows):
    assert fails_in(log_of(rows)) == ["judge", "explain"]
    assert followed(log_of(rows)).overflow_pending


def test_our_own_stop_does_not_turn_an_overflow_into_a_failure():
    start = Start(world=1, gpus_per_node=1, floor=10)
    err = marks(start, Checkpoint(path="/c", size=1), stop("evidence"), End(exit_code=143))
    assert judge(log_of([*TEN, OVERFLOW]), err).verdict == "PASS"
    assert judge(log_of([OVERFLOW] * 10), err).cause == "nonfinite_loss"


def test_the_earlier_steps_of_another_ranks_log_excuse_nothing():
    assert explain(log_of([*TEN, OVERFLOW]), log_of(TEN)).cause == "nonfinite_loss"


def test_a_skipped_overflow_is_noted_and_a_divergence_is_dated_from_its_overflow():
    log = log_of([SOUND, OVERFLOW, *TEN])
    note = "The gradient norm was not finite at iteration 2, and training went on."
    assert judge(log).notes == explain(log).notes == [note]
    assert "first at iteration 11" in judge(log_of([*TEN, OVERFLOW, NAN])).summary


@pytest.mark.parametrize("field", ["max_mem 3.2", "min_lr 0.1", "best_acc 0.9", "best_loss 0.01"])
def test_another_field_before_the_loss_hides_no_nan(field):
    log = log_of([*TEN, NAN], f"step {{step}} | {field} | loss {{loss}}\n")
    assert fails_in(log) == ["judge", "explain", "supervisor"]
    assert explain(log).loss_min == 0.5
