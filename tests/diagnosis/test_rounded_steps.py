"""Step numbers such as `12K` cost a healthy run nothing, in the judge and in the supervisor."""

import pytest

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.live import LiveDiagnosis
from tests.diagnosis.jobs import COMPLETED, explain, judge, judge_all

LEROBOT = "step:{} smpl:8K ep:20 loss:{} grdn:1.5\n"
SAVE = "Saved checkpoint\n"


def line(step, form=LEROBOT):
    return form.format(step if step < 1000 else f"{step / 1000:.0f}K", 1 / step)


@pytest.mark.parametrize("form", [LEROBOT, "iter {} | loss {}\n"])
@pytest.mark.parametrize(("every", "last"), [(200, 1400), (250, 2500), (100, 12_300), (1000, 5000)])
def test_every_step_and_loss_is_recovered(every, last, form):
    logged = range(every, last + 1, every)
    log = "".join(line(step, form) for step in logged)
    result, series = judge_all(
        (log + f"Checkpoint policy after step {last}\n" + SAVE, "", COMPLETED), min_iters=last
    )
    assert (result.verdict, result.loss_min, series.columns()["step"]) == ("PASS", 1 / last, list(logged))


@pytest.mark.parametrize(
    ("logged", "ranks"),
    [(range(1200, 2401, 1200), 1), (range(20_200, 21_401, 200), 1), (range(200, 2401, 200), 4)],
)
def test_a_last_step_in_doubt_meets_the_floor_that_it_may_have_reached(logged, ranks):
    log = "".join(line(step, "step {} loss {}\n") * ranks for step in logged) + SAVE
    result = judge(log, min_iters=logged[-1])
    assert (result.verdict, result.loss_min) == ("PASS", 1 / logged[-1])
    assert "rounds its step numbers" in result.notes[-1]
    assert judge(log, min_iters=logged[-1] + 200).cause == "too_few_iterations"


def test_a_known_interval_leaves_no_doubt():
    log = "".join(map(line, range(200, 1001, 200)))
    assert judge(log, min_iters=1200).cause == "too_few_iterations"
    assert explain(log).notes == []


def test_a_recipes_pattern_for_digits_reads_the_unit_too():
    format = LogFormat(steps=r"step:(?P<step>\d+).* loss:(?P<loss>\S+)")
    assert judge("".join(map(line, range(200, 2401, 200))), format=format).iters == 2400


@pytest.mark.parametrize(("start", "every"), [(0, 200), (0, 1600), (20_000, 1), (20_000, 200)])
def test_the_supervisor_sees_each_line_advance_and_is_never_ahead(start, every):
    live, seen = LiveDiagnosis(LogFormat(format="lerobot"), {"resumed_from": start}), start
    for step in range(start + every, start + 5000, every):
        counted = live.feed(line(step), "err").step
        assert max(seen, step - 1000) < counted == live.steps.iters <= step
        seen = counted
    live.feed(f"Checkpoint policy after step {step}\n", "err")
    assert live.steps.iters == step
