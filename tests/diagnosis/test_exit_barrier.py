"""The traceback that torchrun logs when the first node closes the store at the end of a run."""

import pytest

from seatrial.runs.markers import Checkpoint, End, Start
from tests.diagnosis.jobs import FAILED, OOM, judge, marks, stop, traceback

CLOSED = "torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed."
WAIVED = {"waive": ["exit_barrier"]}
BEGUN = marks(Start(world=4, gpus_per_node=2, floor=10), Checkpoint(path="iter", size=1))


def from_torchrun(message=CLOSED, function="_exit_barrier"):
    file = "torch/distributed/elastic/agent/server/api.py"
    lines = traceback(message, file=f"/env/{file}", function=function).splitlines()
    return "".join(f"E0305 10:04:00.200000 1374 {file}:1008] {line}\n" for line in lines)


@pytest.mark.parametrize("message", [CLOSED, "RuntimeError: Connection reset by peer"])
def test_it_fails_by_name_until_waived(message):
    err = BEGUN + from_torchrun(message) + marks(End(exit_code=0))
    failed, waived = judge(err=err), judge(err=err, **WAIVED)
    assert (failed.verdict, failed.cause) == ("FAIL", "rendezvous")
    assert "harmless failure (exit_barrier)" in failed.summary
    assert (waived.verdict, waived.waived) == ("PASS", ["exit_barrier"])


def test_after_our_own_stop_it_needs_no_waiver():
    err = BEGUN + marks(stop("evidence")) + from_torchrun() + marks(End(exit_code=143))
    assert judge(err=err).verdict == "PASS"


def test_the_waiver_covers_no_timeout_and_no_store_that_was_lost_earlier():
    timeout = from_torchrun("torch.distributed.DistStoreError: wait timeout after 300000ms")
    for err in (timeout, from_torchrun(function="_rendezvous")):
        assert judge(err=err, **WAIVED).verdict == "FAIL"


@pytest.mark.parametrize("options", [{}, WAIVED])
def test_a_first_node_that_died_still_fails_with_its_own_cause(options):
    assert judge(err=from_torchrun() + traceback(OOM, 0), sacct=FAILED, **options).cause == "cuda_oom"
    assert (
        judge(err=from_torchrun(), sacct="77|NODE_FAIL|0:0|00:05:00|n1\n", **options).cause == "node_failure"
    )
    assert judge(err=BEGUN + from_torchrun() + marks(End(exit_code=137)), **options).cause == "exception"
