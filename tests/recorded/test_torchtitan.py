"""torchtitan 0.2.2 on CPU ranks, as the probe recorded it."""

import pytest

from tests.recorded.recordings import judge, statuses


@pytest.mark.parametrize("experiment", ["tp", "ep"])
def test_healthy_parallelism_passes_with_its_gradients_compared(tmp_path, experiment):
    runs = judge(f"torchtitan-{experiment}", tmp_path)
    assert [run.judgement.verdict for run in runs.values()] == ["PASS", "PASS"]
    found = statuses(runs[f"{experiment}-2gpu"])
    assert (found["gradients"], "not_measured" in found.values()) == ("pass", False)


@pytest.mark.parametrize("schedule", ["1f1b", "interleaved"])
def test_its_pipeline_does_not_divide_the_gradients_by_the_tokens(tmp_path, schedule):
    one, two = (run.judgement for run in judge(f"torchtitan-pp-{schedule}", tmp_path).values())
    assert (one.verdict, two.cause) == ("PASS", "gradient_mismatch")
    assert "64 times as large" in two.summary


def test_a_twin_finds_a_planted_bug_in_its_accumulation(tmp_path):
    (run,) = judge("torchtitan-accumulation-not-divided", tmp_path).values()
    assert run.judgement.cause == "twin_mismatch"
