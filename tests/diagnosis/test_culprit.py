"""The rank at fault, which need not be the first to complain."""

import pytest

from tests.diagnosis.jobs import (
    FAILED,
    OOM,
    SIGNAL,
    explain,
    judge,
    notice,
    steps,
    torch_log,
    torchrun_saw,
    uncaught,
)

LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer [192.0.2.7]:5"


def timed_out(*ranks, number=8, kind="ALLREDUCE", size=64):
    work = f"WorkNCCL(SeqNum={number}, OpType={kind}, NumelIn={size}, NumelOut={size})"
    return "".join(
        torch_log(f"[Rank {n}] Watchdog caught collective operation timeout: {work}", n) for n in ranks
    )


def enqueued(rank, number):
    return torch_log(
        f"Received a dump signal due to a collective timeout. Last enqueued NCCL work: {number},", rank
    )


def exited(rank):
    return torch_log("WARNING: destroy_process_group() was not called before program exit", rank, "W")


def summary(*ranks):
    rows = "".join(f"  rank      : {n} (local_rank: {n})\n  exitcode  : 1 (pid: {100 + n})\n" for n in ranks)
    return uncaught(f"torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n{rows}")


@pytest.mark.parametrize(
    ("log", "cause", "culprit"),
    [
        (timed_out(3, 0, 1), "nccl_timeout", 2),
        ("world_size=4\n" + timed_out(0, 1, 2), "nccl_timeout", 3),
        (timed_out(0, 1, 2), "nccl_timeout", None),
        ("world_size=8\n" + timed_out(3, 0, 1), "nccl_timeout", None),
        (timed_out(0, 1, 3) + timed_out(2, number=9), "nccl_timeout", 2),
        (timed_out(0) + timed_out(1, kind="BROADCAST") + timed_out(2, 3), "nccl_timeout", 1),
        (timed_out(0, 1, 2) + timed_out(3, size=32), "nccl_timeout", 3),
        (timed_out(0, 1) + timed_out(2, 3, number=9), "nccl_timeout", None),
        (timed_out(0) + enqueued(0, 8) + enqueued(1, 8) + enqueued(2, 7) + enqueued(3, 8), "nccl_timeout", 2),
        (
            uncaught("RuntimeError: [Rank 0]: Ranks 5 failed to pass monitoredBarrier in 9 ms", 0),
            "nccl_timeout",
            5,
        ),
        (exited(2) + timed_out(3, 0, 1), "rank_exited", 2),
        (exited(1) + exited(2) + timed_out(0), "rank_exited", 0),
        (uncaught(LOST, 0) + uncaught(LOST, 2) + summary(0, 2), "rank_exited", 1),
        (uncaught(LOST, 0) + uncaught(LOST, 2), "nccl_network", None),
        (uncaught(OOM, 2) + exited(2) + timed_out(3, 0, 1), "cuda_oom", 2),
        (uncaught(OOM, 2) + uncaught(OOM, 0), "cuda_oom", None),
        (uncaught("ModuleNotFoundError: No module named 'a'", 2), "import_error", None),
        (torchrun_saw(-9, 6) + timed_out(0, 1), "host_oom", 6),
    ],
)
def test_the_culprit_is_the_rank_that_is_absent_or_differs(log, cause, culprit):
    found = explain(steps() + log)
    assert (found.cause, found.culprit) == (cause, culprit)
    assert judge(err=log, sacct=FAILED).cause == cause


def test_the_judge_keeps_the_first_to_report_as_the_rank_and_notes_the_culprit():
    result = judge(err=timed_out(3, 0, 1), sacct=FAILED)
    assert result.rank == 3
    assert result.notes[0].startswith("Rank 2 is the likely culprit")


@pytest.mark.parametrize("name", ["rank{}", "out/rank_{}.err", "77_{}_log", "logs/attempt_0/{}/stderr"])
def test_with_a_file_for_each_rank_the_name_gives_the_rank(name):
    ends = [uncaught(LOST), uncaught(SIGNAL), uncaught(OOM), uncaught(LOST)]
    found = explain(**{name.format(rank): steps() + end for rank, end in enumerate(ends)})
    assert (found.cause, found.rank, found.culprit, found.iters) == ("cuda_oom", 2, 2, 20)


def test_the_order_of_the_files_changes_nothing():
    logs = [steps() + uncaught("KeyError: 1"), notice("") + uncaught(SIGNAL), timed_out(1)]
    assert {explain(*logs[n:], *logs[:n]).summary for n in range(3)} == {explain(logs[0]).summary}
    assert explain(uncaught(LOST), notice()).cause == explain(notice(), uncaught(LOST)).cause == "time_limit"
