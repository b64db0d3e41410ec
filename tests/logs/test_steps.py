import pytest

from seatrial.config.logs import LogFormat
from seatrial.logs.steps import StepReader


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


NOT_FINITE = ["None", "null", "N/A", "∞", "-∞", "1.#QNAN", "-1.#IND00", "1.#INF", "-nan(ind)", "Infinity"]
WRAPPED = [
    "np.float32({})",
    "tensor({},",
    "tensor([{}])",
    "Array({},dtype=float32)",
    "'{}',",
    "mx.bfloat16({})",
]


@pytest.mark.parametrize("loss", [*NOT_FINITE, *(wrapper.format("nan") for wrapper in WRAPPED)])
def test_every_spelling_of_a_loss_that_is_no_number_is_not_finite(loss):
    assert read(f"Iteration 3: a | Loss: {loss} | Time: 1s").nonfinite


@pytest.mark.parametrize("wrapper", WRAPPED)
def test_digits_in_a_type_are_not_the_loss(wrapper):
    assert read(f"Iteration 3: a | Loss: {wrapper.format('-2.5e-01')}").loss == -0.25


@pytest.mark.parametrize("loss", ["nan", "-inf", *NOT_FINITE[:-2]])
def test_a_pattern_that_expects_digits_still_sees_what_is_none(loss):
    reader = StepReader(LogFormat(steps=r"step (?P<step>\d+) loss (?P<loss>[\d.]+)"))
    assert reader.feed("step 2 loss 0.5 note None", "out")[:2] == (2, 0.5)
    step = reader.feed(f"step 3 loss {loss} lr 0.1", "out")
    assert (step.step, step.nonfinite) == (3, True)


def test_a_gradient_norm_of_none_is_ordinary_but_one_of_infinity_is_not():
    assert read("Iteration 3: a | Loss: 0.1 | Grad norm: None")[:3] == (3, 0.1, None)
    assert read("Iteration 3: a | Loss: 0.1 | Grad norm: ∞").nonfinite


@pytest.mark.parametrize(
    ("fields", "learning_rate"),
    [
        ("LR: 1.00e-04", 1e-4),
        ("learning rate: 1.5E-04 |", 1.5e-4),
        ("'learning_rate': '5e-05'", 5e-5),
        ("base_lr: 0.1 lr=[0.002, 0.003]", 0.002),
        ("colr: 3", None),
    ],
)
def test_the_learning_rate_is_read_from_a_step_line(fields, learning_rate):
    assert read(f"Iteration 3: a | Loss: 0.1 | {fields}").lr == learning_rate


def test_a_recipe_can_say_where_the_learning_rate_is():
    reader = StepReader(LogFormat(steps=r"step (?P<step>\d+) loss (?P<loss>\S+) eta (?P<lr>\S+)"))
    assert reader.feed("step 2 loss 0.5 eta 0.01 lr 9", "out").lr == 0.01
