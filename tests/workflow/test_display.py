import io
import time

import pytest
from rich.console import Console

from seatrial.workflow.display import table
from seatrial.workflow.engine import RunningRule
from seatrial.workflow.progress import RunProgress

WAITING = RunProgress("E1-8gpu", "train", "", "waiting", False, None, 0, 100, None, None, None)
TRAINING = WAITING._replace(
    state="training", under_way=True, job_id="7", iters=40, loss=1.5, seconds_left=3725
)


def shown(runs, width=80, height=24, rules=()):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(table(list(rules), runs, console.size))
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


def test_the_table_has_each_running_step_with_its_tools_last_line_and_each_run(tmp_path):
    (tmp_path / "environment.out").write_text("Resolved\n\x1b[1mDownloading [torch]\x1b[0m\n\n")
    building = RunningRule("trial_stage_environment", None, time.time() - 600, f"{tmp_path}/environment.log")
    _, header, step, *rest = shown([TRAINING, WAITING._replace(run="E2-8gpu")], rules=[building])
    assert header == "Stage Run State Step Loss Time left"
    assert step.startswith("environment running 10:")
    assert rest == [
        "train E1-8gpu training 40/100 1.5000 1:02:05",
        "train E2-8gpu waiting",
        "environment: Downloading [torch]",
    ]


@pytest.mark.parametrize(
    ("width", "row"),
    [
        (44, "E1-8gpu training 40/100 1.5000 1:02:05"),
        (30, "E1-8gpu training 40/100"),
        (20, "E1-8gpu training"),
    ],
)
def test_a_narrow_terminal_loses_whole_columns(width, row):
    assert shown([TRAINING], width)[2:] == [row]


def test_of_180_runs_those_that_train_or_failed_stay_in_view():
    runs = [WAITING._replace(run=f"E{number}-8gpu") for number in range(178)]
    runs += [TRAINING._replace(run="late"), WAITING._replace(run="broken", state="FAIL hang")]
    lines = shown(runs, height=10)
    assert len(lines) < 10
    assert [line.split()[1] for line in lines[-3:-1]] == ["late", "broken"]
    assert lines[-1] == "and 174 more: 174 waiting"
