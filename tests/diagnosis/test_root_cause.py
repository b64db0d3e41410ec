import pytest

from tests.diagnosis.jobs import (
    FAILED,
    OOM,
    PEER_GONE,
    SIGNAL,
    TIMEOUT,
    judge,
    nfs_cleanup,
    notice,
    steps,
    torch_log,
    torchrun_saw,
    traceback,
    watchdog,
)

REMOTE = "watchdog thread terminated with exception: remote process exited or there was a network error"
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=77.0.\n"


def blamed(err, sacct=FAILED, **options):
    result = judge(err=err, sacct=sacct, **options)
    return result.cause, result.rank


def test_one_rank_out_of_memory_wins_over_63_timeouts():
    err = (
        traceback(OOM, 41)
        + torchrun_saw(1, 41, "n6")
        + "".join(watchdog(rank) for rank in range(64) if rank != 41)
    )
    result = judge(err=err, sacct="77|FAILED|1:0|00:15:00|n[1-8]")
    assert (result.cause, result.rank, result.node, result.blame) == ("cuda_oom", 41, "n6", "release")
    assert f"[rank41]: {OOM}" in result.evidence


def test_interleaved_tracebacks_keep_their_own_exceptions():
    first, second = traceback("KeyError: 'x'", 2).splitlines(True), traceback(OOM, 5).splitlines(True)
    assert blamed("".join([first[0], *second, *first[1:]])) == ("exception", 2)


def test_lost_peer_yields_to_the_failure_that_reaches_the_log_later():
    assert blamed(traceback(PEER_GONE, 0) + traceback(OOM, 1)) == ("cuda_oom", 1)
    assert blamed(torch_log(REMOTE, 0) + torchrun_saw(-9, 9) + OOM_KILL) == ("host_oom", 9)


def test_lost_peer_points_at_the_rank_that_left_without_a_word():
    assert blamed(traceback(PEER_GONE, 0) + torchrun_saw(3, 1)) == ("exception", 1)


def test_lost_peer_with_no_other_failure_is_the_network():
    assert blamed(torch_log(REMOTE, 4) + torchrun_saw(-6, 4) + watchdog(0)) == ("nccl_network", 4)


def test_network_error_explains_a_timeout_only_if_it_came_first():
    lost = "NET/IB : Got completion from peer 192.0.2.1<5> with status=12\n"
    assert blamed(lost + watchdog(2)) == ("nccl_network", 2)
    assert blamed(watchdog(2) + torch_log(REMOTE, 9) + lost) == ("nccl_timeout", 2)


def test_silent_exit_wins_over_the_timeouts_that_follow():
    assert blamed(torchrun_saw(-11, 6) + watchdog(0)) == ("native_crash", 6)


def test_lost_node_wins_over_what_its_peers_saw_first():
    err = watchdog(0) + "srun: error: Node failure on n3\n"
    result = judge(err=err, sacct="77|NODE_FAIL|1:0|00:15:00|n[1-4]")
    assert (result.cause, result.rank, result.node) == ("node_failure", None, "n3")


def test_failure_wins_over_the_hang_or_cancellation_that_follows():
    assert blamed(traceback(OOM, 1) + notice(), "77|TIMEOUT|0:0|04:00:00|n1") == ("cuda_oom", 1)
    assert blamed(watchdog(2) + notice("") + traceback(SIGNAL), "77|CANCELLED|0:0|00:20:00|n1") == (
        "nccl_timeout",
        2,
    )


def test_cancellation_wins_over_what_it_sets_off():
    err = notice("") + traceback("KeyboardInterrupt", 1)
    assert blamed(err, "77|CANCELLED by 1001|0:0|00:05:00|n1") == ("cancelled", None)


@pytest.mark.parametrize("state", ["PREEMPTED", "REQUEUED", "CANCELLED", "PENDING"])
def test_preemption_is_named_whatever_state_it_leaves(state):
    err = notice(" DUE TO PREEMPTION") + traceback(SIGNAL)
    assert blamed(err, f"77|{state}|0:0|00:05:00|n1") == ("preempted", None)


def test_nan_wins_over_the_crash_that_follows():
    assert (
        judge(steps().replace("0.2000", "nan"), traceback("AssertionError", 1), FAILED).cause
        == "nonfinite_loss"
    )


def test_survived_tracebacks_yield_to_the_one_that_ended_the_job():
    ignored = "Exception ignored in: <function _MultiProcessingDataLoaderIter.__del__>\n" + traceback(
        "AssertionError"
    )
    logged = "".join(
        f"W0305 10:00:01.1 9 torch/_dynamo/a.py:1] {line}\n" for line in traceback("ImportError").splitlines()
    )
    for survived in (ignored, logged, nfs_cleanup(), "UserWarning: retrying after an OSError\n"):
        assert judge(err=survived).verdict == "FAIL"
        assert blamed(survived + traceback(OOM, 3)) == ("cuda_oom", 3)


def test_nccl_warning_on_stdout_explains_a_vague_nccl_error():
    out = steps() + "n1:5:9 [2] include/alloc.h:1 NCCL WARN Cuda failure 2 'out of memory'\n"
    err = traceback("torch.distributed.DistBackendError: NCCL error, unhandled cuda error", 2)
    assert blamed(err, out=out) == ("cuda_oom", 2)


def test_traceback_on_stdout_explains_an_exit_but_fails_nothing():
    assert blamed(torchrun_saw(1, 2), out=steps() + traceback(OOM)) == ("cuda_oom", 2)
    assert judge(steps() + traceback(OOM)).verdict == "PASS"


def test_cpp_abort_is_read_to_its_last_line():
    err = (
        "terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: out of memory\n"
    )
    assert blamed(err + torchrun_saw(-6, 1)) == ("cuda_oom", 1)
    err = err.replace("CUDA error: out of memory", "unhandled system error (run with NCCL_DEBUG=INFO)")
    assert blamed(err + torchrun_saw(-6, 1)) == ("nccl_network", 1)


def test_traceback_that_starts_behind_a_progress_bar_keeps_its_rank():
    assert blamed(" 25%|##  | 2/8 [00:02<00:06,  1.00it/s]" + traceback(OOM, 7)) == ("cuda_oom", 7)


def test_srun_label_is_the_rank_only_without_torchrun():
    def labelled(text):
        return "".join(f" 1: {line}\n" for line in text.splitlines())

    assert blamed(labelled(traceback(OOM))) == ("cuda_oom", 1)
    assert blamed(labelled(traceback(OOM) + torchrun_saw(1, 12))) == ("cuda_oom", 12)


def test_task_that_slurm_killed_for_memory_is_the_rank():
    err = OOM_KILL + "srun: error: n2: task 11: Out Of Memory\n"
    result = judge(err=err, sacct="77|OUT_OF_ME+|0:125|00:05:00|n[1-2]")
    assert (result.cause, result.rank, result.node) == ("host_oom", 11, "n2")


def test_launchers_own_failure_has_no_rank():
    err = traceback(
        "torch.distributed.DistStoreError: waiting for clients", file="/env/torch/distributed/run.py"
    )
    assert blamed(err + torchrun_saw(1, 3)) == ("rendezvous", None)


def test_real_failure_after_thousands_of_excused_tracebacks_is_found():
    assert blamed(notice() + traceback(SIGNAL) * 1500 + traceback(OOM, 3), TIMEOUT) == ("cuda_oom", 3)
