import math
from types import SimpleNamespace

import pytest

from seatrial.config.logs import LogFormat
from seatrial.config.site import Supervisor
from seatrial.job.hangs import stuck_rank
from seatrial.job.progress import TrainerProgress
from seatrial.job.stopping import StopRules
from seatrial.runs.telemetry import Stack


def watching(steps=(), deadline=math.inf, **changes):
    """`steps` are (second, step) pairs that the trainer has logged."""
    spec = {"logs": LogFormat(), "log_variables": {}, "resumed_from": 0, "stop_step": None, "waive": []}
    spec |= {"supervisor": Supervisor(), "silent_steps": 20, "kind": "per_node", "tasks": 1}
    watch = StopRules(TrainerProgress(SimpleNamespace(**spec | changes), 0), deadline)
    for second, step in steps:
        watch.progress.read(f"Iteration {step}: Hit counter: 1/100 | Loss: 0.5 | Time: 1.00s", "out", second)
    return watch


def reason(watch, second):
    decision = watch.progress.decide(second, watch.decide)
    return decision and decision.reason


STEADY = [(170 + 10 * step, step) for step in range(1, 11)]


def test_a_first_step_may_take_minutes():
    assert [reason(watching(), second) for second in (1700, 1900)] == [None, "hang"]


def test_a_log_that_thins_out_is_no_hang_but_silence_is():
    assert [reason(watching(STEADY), 270 + pause) for pause in (210, 450)] == [None, "hang"]


def test_lines_without_a_new_step_are_no_progress():
    watch = watching([*STEADY, (700, 10)])
    watch.progress.read("NCCL INFO still here", "err", 719)
    assert reason(watch, 720) == "hang"


def test_a_checkpoint_being_written_buys_time_but_not_for_ever():
    watch = watching(STEADY)
    watch.saves.in_progress = True
    assert [reason(watch, 270 + pause) for pause in (1000, 1400)] == [None, "hang"]


def test_the_floor_alone_does_not_stop_a_run():
    watch = watching([*STEADY, (280, 11)], stop_step=10)
    assert reason(watch, 281) is None
    watch.saves.complete = 1
    assert reason(watch, 282) == "evidence"


def test_a_checkpoint_alone_does_not_stop_a_run_but_the_wall_clock_does():
    watch = watching(STEADY, deadline=300, stop_step=50)
    watch.saves.complete = 1
    assert [reason(watch, second) for second in (299, 300)] == [None, "wall_clock"]


def test_a_traceback_ends_the_run_even_if_its_process_lingers():
    watch = watching(STEADY)
    watch.progress.read("[rank3]: Traceback (most recent call last):", "err", 271)
    assert [reason(watch, second) for second in (272, 275)] == [None, "crash"]


NOTICE = "slurmstepd-n1: error: *** STEP 13.0 ON n1 CANCELLED AT 2026-12-25T20:35:37 DUE TO TIME LIMIT ***"


def exited(task, code):
    return f"[seatrial task {task} on n2] exit code {code}"


@pytest.mark.parametrize(
    ("lines", "at_once"),
    [
        ([exited(2, -15)], None),
        ([exited(2, 143)], None),
        ([exited(2, -15), exited(0, 1)], None),
        ([NOTICE, exited(2, 1)], None),
        ([exited(2, 1)], "crash"),
        ([exited(2, -9)], "crash"),
        ([exited(0, 1), NOTICE, exited(2, -15)], "crash"),
    ],
)
def test_a_task_that_slurm_may_have_ended_is_a_crash_only_if_our_own_signal_does_not_follow(lines, at_once):
    # The evidence is complete and the limit is near, and neither may hide the exit.
    watch = watching([*STEADY, (271, 11)], deadline=271, stop_step=10, tasks=4)
    watch.saves.complete = 1
    for line in lines:
        watch.progress.read(line, "err", 271)
    assert [reason(watch, second) for second in (272, 273)] == [at_once, "crash"]


def stacks(*files):
    return [
        Stack(rank, "n", f'Thread 1:\n  File "{file}", line 1 in f\n' if file else "")
        for rank, file in enumerate(files)
    ]


def test_the_stuck_rank_is_the_one_that_is_not_waiting_for_the_others():
    waiting = "/env/torch/distributed/c10d.py"
    assert stuck_rank(stacks(waiting, "loader.py")).rank == 1
    assert stuck_rank(stacks("loop.py", "loop.py", "", "loop.py")).rank == 2
    assert stuck_rank(stacks(waiting, waiting)) is None
    assert stuck_rank(stacks("a.py", "b.py")) is None


@pytest.mark.parametrize("loss", ["None", "∞", "1.#QNAN", "np.float32(nan)"])
def test_a_loss_that_is_no_number_stops_the_run(loss):
    watch = watching(STEADY)
    watch.progress.read(f"Iteration 11: Hit counter: 1/100 | Loss: {loss}", "out", 271)
    assert reason(watch, 271) == "nonfinite"


def test_a_known_format_is_followed_once_two_lines_fit_it():
    watch = watching()
    watch.progress.read("restored step 9000, loss 0.5", "out", 1)
    assert watch.progress.step == 0
    for step, loss in enumerate(["0.5", "0.4", "nan"], 1):
        assert reason(watch, step) is None
        watch.progress.read(f"iter {step}: loss {loss}, time 9.00ms", "out", step)
    assert (watch.progress.step, reason(watch, 4)) == (3, "nonfinite")


def test_steps_in_a_format_that_fits_worse_do_not_make_the_true_ones_a_hang():
    watch = watching()
    for step in (9000, 9001):
        watch.progress.read(f"tuner step {step} loss 0.5", "out", 1)
    watch.progress.read("Iteration 1: Hit counter: 1/100 | Loss: 0.5", "out", 1000)
    assert (watch.progress.step, watch.progress.progressed_at) == (1, 1000)


@pytest.mark.parametrize(
    ("line", "stream"),
    [("Traceback (most recent call last):", "out"), ("ERROR RuntimeError: CUDA out of memory", "err")],
)
def test_a_logged_exception_stops_nothing(line, stream):
    watch = watching(STEADY)
    watch.progress.read(line, stream, 271)
    assert reason(watch, 280) is None


def test_a_skipped_overflow_stops_nothing_but_is_no_place_to_stop():
    watch = watching(stop_step=3)
    watch.saves.complete = 1
    for step, norm in enumerate(["nan", "1.5", "1.4", "inf"], 1):
        watch.progress.read(f"step {step} | loss 0.5 | grad_norm {norm}", "out", step)
    assert reason(watch, 20) is None
    watch.progress.read("step 5 | loss 0.5 | grad_norm 1.3", "out", 21)
    assert reason(watch, 21) == "evidence"


@pytest.mark.parametrize(("deadline", "seconds"), [(math.inf, 60), (311, 10)])
def test_a_trainer_that_has_saved_its_last_step_gets_a_while_to_exit(deadline, seconds):
    watch = watching(STEADY, deadline, stop_step=10, profiler_seconds=0)
    watch.saves.complete, watch.saves.lacks_later_steps = 1, True
    assert [reason(watch, 271 + waited) for waited in (0, seconds - 1, seconds)] == [None, None, "evidence"]
