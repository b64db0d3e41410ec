"""Seatrial's own runs, whose job.err holds the supervisor's markers."""

import pytest

from seatrial.config.logs import LogFormat
from seatrial.runs.markers import Checkpoint, End, Problem, Start
from tests.diagnosis.jobs import (
    COMPLETED,
    FAILED,
    OOM,
    PEER_GONE,
    SIGNAL,
    TIMEOUT,
    judge,
    judge_all,
    marks,
    nfs_cleanup,
    notice,
    steps,
    stop,
    torchrun_saw,
    traceback,
)

START, SAVED, CLEAN = (
    Start(world=2, gpus_per_node=2, floor=20),
    Checkpoint(path="/c", size=9),
    End(exit_code=0),
)
WHOLE = marks(START, SAVED, CLEAN)
EFFECTS = (
    notice("")
    + traceback(PEER_GONE, 1)
    + traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Terminated. ", 0)
    + traceback("torch.distributed.DistNetworkError: Connection reset by peer")
    + traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.")
    + torchrun_saw(-15, 1)
    + traceback(SIGNAL)
    + "srun: error: n1: tasks 0-1: Terminated\n"
)


def stopped(reason, after=EFFECTS, code=143, sacct=COMPLETED + "77.0|CANCELLED|0:15|00:04:00|n1", **fields):
    return judge(
        err=marks(START, SAVED, stop(reason, **fields)) + after + marks(End(exit_code=code)), sacct=sacct
    )


def test_floor_comes_from_the_start_marker_unless_given():
    assert judge(steps(19), WHOLE).cause == "too_few_iterations"
    assert judge(steps(19), WHOLE, min_iters=19).verdict == "PASS"


@pytest.mark.parametrize(
    ("markers", "cause"),
    [
        ((START, CLEAN), "no_checkpoint"),
        ((START, Checkpoint(path="/c", size=0), CLEAN), "no_checkpoint"),
        ((START, SAVED), "no_evidence"),
        ((START, SAVED, End(exit_code=None)), "no_evidence"),
        ((START, SAVED, End(exit_code=143)), "exception"),
        ((START, SAVED, CLEAN, Problem(cause="tree_modified", message="wrote a.pyc")), "tree_modified"),
    ],
)
def test_markers_decide_whatever_the_log_and_sacct_say(markers, cause):
    assert judge(err=marks(*markers)).cause == cause


def test_problem_wins_unless_a_real_failure_came_first():
    problem = marks(Problem(cause="node_unfit", message="OSError on n2", node="n2"))
    result = judge("", marks(START) + problem, FAILED)
    assert (result.cause, result.node, result.blame) == ("node_unfit", "n2", "cluster")
    assert judge(err=marks(START) + traceback(OOM) + problem).cause == "cuda_oom"
    assert judge(err=marks(START) + nfs_cleanup() + problem).cause == "node_unfit"


@pytest.mark.parametrize("reason", ["evidence", "wall_clock"])
def test_our_stop_excuses_its_effects_and_nothing_else(reason):
    assert stopped(reason, silent_seconds=5).verdict == "PASS"
    assert stopped(reason, EFFECTS + traceback(OOM, 1), silent_seconds=5).cause == "cuda_oom"
    assert stopped(reason, traceback("KeyError: 1", 1), silent_seconds=5).cause == "exception"
    assert stopped(reason, torchrun_saw(-11, 1), silent_seconds=5).cause == "native_crash"
    assert stopped(reason, code=2, silent_seconds=5).cause == "exception"
    assert stopped(reason, sacct=COMPLETED + "77.0|OUT_OF_MEMORY|0:125|00:04:00|n1").cause == "host_oom"


def test_effects_before_our_stop_are_failures():
    for before in ("", notice("")):
        err = (
            marks(START, SAVED) + before + traceback(PEER_GONE, 1) + marks(stop("evidence"), End(exit_code=1))
        )
        assert judge(err=err).verdict == "FAIL"


def test_wall_clock_stop_follows_the_hang_rule():
    assert stopped("wall_clock", silent_seconds=601).cause == "hang"


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("nonfinite", "nonfinite_loss"),
        ("crash", "exception"),
        ("hang", "hang"),
        ("gate", "data_bound"),
        ("interrupted", "cancelled"),
        ("signal", "cancelled"),
    ],
)
def test_other_stops_never_pass(reason, cause):
    assert stopped(reason).cause == cause
    assert stopped(reason, "", 0, COMPLETED).cause == cause


@pytest.mark.parametrize(
    ("state", "cause"), [("TIMEOUT", None), ("PREEMPTED", "preempted"), ("NODE_FAIL", "node_failure")]
)
def test_signal_from_slurm_is_decided_by_sacct(state, cause):
    err = marks(START, SAVED, stop("signal", silent_seconds=3)) + traceback(SIGNAL)
    assert judge(err=err, sacct=TIMEOUT.replace("TIMEOUT", state)).cause == cause


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("Rank 0 of 2 Rank 1 of 2", None),
        ("Rank 0 of 2", "wrong_world_size"),
        ("Rank 0 of 1\nRank 0 of 1", "wrong_world_size"),
    ],
)
def test_every_rank_must_report_the_planned_world(lines, cause):
    format = LogFormat(rank=r"Rank (?P<rank>\d+) of (?P<world>\d+)")
    assert judge(f"{lines}\n{steps()}", WHOLE, format=format).cause == cause


def resumed(first_err, first_sacct, first_out=None, last=20):
    again = marks(START.model_copy(update={"resumed_from": 10}), SAVED, CLEAN)
    return judge_all(
        (first_out or steps(12), first_err, first_sacct), (steps(last, first=11), again, COMPLETED)
    )


@pytest.mark.parametrize("state", ["NODE_FAIL", "PREEMPTED", "CANCELLED", "TIMEOUT"])
def test_chain_forgives_how_the_cluster_ended_an_earlier_job(state):
    result, series = resumed(marks(START, SAVED), TIMEOUT.replace("TIMEOUT", state))
    assert (result.verdict, result.iters, result.new_iters) == ("PASS", 20, 10)
    assert series.columns()["step"] == list(range(1, 21))


def test_chain_fails_for_an_earlier_nan_or_release_fault_or_lost_log():
    assert resumed(WHOLE, COMPLETED, steps(12).replace("0.2000", "nan"))[0].cause == "nonfinite_loss"
    assert resumed(marks(START) + traceback(OOM), FAILED)[0].cause == "cuda_oom"
    assert resumed(None, COMPLETED)[0].cause == "no_evidence"
    assert resumed(None, TIMEOUT.replace("TIMEOUT", "NODE_FAIL"))[0].cause == "no_evidence"


def test_chain_must_make_new_steps():
    first = (steps(), WHOLE, COMPLETED)
    again = marks(START.model_copy(update={"resumed_from": 20}), SAVED, CLEAN)
    assert judge_all(first, (steps(20, first=20), again, COMPLETED))[0].cause == "too_few_iterations"
