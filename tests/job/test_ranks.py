import time
from types import SimpleNamespace

import pytest

from seatrial.config.logs import LogFormat
from seatrial.job.progress import TrainerProgress
from seatrial.job.ranks import rank_problem, steps_problem
from seatrial.job.stragglers import describe_straggler
from seatrial.probe import schema
from seatrial.runs.probe import Process

# The run began 100 s ago.
BEGAN, BEGAN_MONOTONIC = time.time() - 100, time.monotonic() - 100


def logged(steps=range(1, 21), seconds=None):
    run = SimpleNamespace(floor=20, shape=SimpleNamespace(gpus=2))
    spec = {"logs": LogFormat(), "log_variables": {}, "resumed_from": 0, "stop_step": 20, "waive": []}
    progress = TrainerProgress(
        SimpleNamespace(**spec, run=run, kind="per_gpu", silent_steps=5), BEGAN_MONOTONIC
    )
    for step, second in zip(steps, seconds or steps, strict=True):
        progress.read(f"Iteration {step}: Hit counter: 1/100 | Loss: 0.5", "out", BEGAN_MONOTONIC + second)
    return progress


def rank(number, lived=21, updates=None, world=2, more=(), own=0.1):
    records = [schema.Header(1, "n1", number, world), schema.RankStarted(BEGAN), schema.Exited(BEGAN + lived)]
    if updates:
        records.append(schema.TrainingBegan("2.9", number, world))
        records += [schema.Update(n, n + 1, [], own=own, time=BEGAN + n) for n in range(updates)]
    return Process([*records, *more])


@pytest.mark.parametrize(
    ("processes", "expected"),
    [
        ([rank(0), rank(1, lived=20.5)], None),
        ([rank(0, updates=20), rank(1, updates=19)], None),
        ([rank(0)], ("wrong_world_size", 1)),
        ([rank(0, updates=20, world=1)], ("wrong_world_size", 1)),
        ([rank(0, updates=20, world=1, more=[schema.TraitSeen("several_devices")])], None),
        ([rank(0), rank(1, lived=0.5)], ("wrong_world_size", 1)),
        ([rank(0), rank(1, lived=8)], ("rank_exited", 1)),
        ([rank(0, updates=20), rank(1, updates=8)], ("rank_exited", 1)),
        ([rank(0, updates=20), rank(1, updates=8, more=[schema.TraitSeen("uneven_inputs")])], None),
        ([rank(0, updates=20), rank(1, more=[schema.OptimizerMade()])], ("wrong_world_size", 1)),
        ([rank(0, updates=20), rank(1)], None),
    ],
)
def test_a_rank_that_was_absent_or_left_early_is_named(processes, expected):
    problem = rank_problem(processes, logged())
    assert (problem and (problem.cause, problem.rank)) == expected


@pytest.mark.parametrize(
    ("processes", "progress", "words"),
    [
        ([rank(0, updates=20)], logged(), None),
        ([rank(0, updates=5)], logged(), "only 5 backward passes"),
        ([], logged([10, 20]), None),
        ([], logged([1, 2, 20]), "from 2 to 20"),
        ([], logged([1, 2, 3, 8, 12, 16, 20], [1, 2, 3, 3.1, 7, 11, 15]), "from 3 to 8"),
    ],
)
def test_a_counter_with_too_few_steps_behind_it_is_found(processes, progress, words):
    problem = steps_problem(processes, progress)
    assert words in problem.message if words else problem is None


def test_a_rank_straggles_only_if_it_is_behind_by_much_of_a_step():
    assert describe_straggler([rank(0, updates=20), rank(1, updates=20, own=0.2)]) is None
    slow = describe_straggler([rank(0, updates=20), rank(1, updates=20, own=0.6)])
    assert slow.startswith("Straggler: rank 1 on n1 takes 0.5 s longer than its peers in a step of 1 s.")
