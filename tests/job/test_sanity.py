from pathlib import Path

import pytest

from seatrial.config.recipes import load_recipe
from seatrial.diagnosis.accounting import read_accounting
from seatrial.diagnosis.job import judge_chain
from seatrial.runs.sanity import assess, unused_node
from seatrial.runs.telemetry import Gpu, LoaderWait, NodeReport, Sample, read_node

H100 = Path(__file__).with_name("h100")


def node(name, utilisation, used):
    samples = [Sample(second, utilisation, [used] * len(utilisation)) for second in range(10)]
    return NodeReport(name, [Gpu("H100", 100, "9.0")] * len(utilisation), samples)


@pytest.mark.parametrize(
    ("busy", "used", "state"),
    [
        (29, 90, "idle"),
        (30, 90, "partly_idle"),
        (70, 90, "partly_idle"),
        (71, 20, "under_fed"),
        (71, 50, "healthy"),
    ],
)
def test_utilisation_and_memory_give_the_state(busy, used, state):
    found = assess([node("a", [busy, busy], used)], 0, 9, 1.0)
    assert (found.state, found.straggler, found.remedy is None) == (state, None, state == "healthy")


@pytest.mark.parametrize(
    ("busy", "waiting", "state", "blames_the_loader"),
    [
        (20, 3, "data_bound", True),
        (52, 2, "partly_idle", True),
        (20, 0, "idle", False),
        (52, 0, "partly_idle", False),
    ],
)
def test_the_loader_is_blamed_only_if_a_rank_was_seen_to_wait_for_it(busy, waiting, state, blames_the_loader):
    report = node("a", [busy], 80)
    # All ranks wait for their first batch, before the window.
    report.waits = [LoaderWait(second, "7", 400 + 4 * second, 400 + waiting * second) for second in range(10)]
    found = assess([report], 0, 9, 1.0)
    assert (found.state, "loader" in found.remedy) == (state, blames_the_loader)


def test_a_straggler_on_any_node_is_named():
    assert assess([node("a", [99, 98], 80), node("b", [99, 40], 80)], 0, 9, None).straggler == "GPU 1 on b"


def test_no_readings_are_never_called_healthy():
    assert assess([node("a", [None], 80)], 0, 9, None).state == "not_measured"


@pytest.mark.parametrize(
    ("run", "state", "ends_before"), [("healthy", "healthy", 35), ("starved", "idle", 2)]
)
def test_real_samples_tell_a_starved_run_from_a_fed_one(run, state, ends_before):
    report = read_node(H100 / run / "node.jsonl")
    end = report.samples[-1].time - ends_before
    assert assess([report], end - 55, end, None).state == state


def test_training_on_the_cpu_beside_a_gpu_is_noticed():
    assert [
        run for run in ("cpu", "hang", "healthy") if unused_node([read_node(H100 / run / "node.jsonl")])
    ] == ["cpu"]


@pytest.mark.parametrize(
    ("run", "cause"), [("healthy", None), ("starved", "data_bound"), ("oom", "cuda_oom"), ("hang", "hang")]
)
def test_real_gpu_logs_get_their_cause(run, cause):
    files = [H100 / run / name for name in ("job.out", "job.err", "sacct.txt")]
    judgement, _ = judge_chain(
        [(*files[:2], read_accounting(files[2]))], format=load_recipe("reference").logs, min_iters=None
    )
    assert (judgement.cause, judgement.verdict) == (cause, "FAIL" if cause else "PASS")
