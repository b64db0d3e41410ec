"""The probe in real ranks, and the checks on what it wrote."""

import pytest

from seatrial.probe.schema import Fault, Options
from seatrial.runs.probe import read_ranks
from tests.support.planted.cases import expected

pytestmark = pytest.mark.slow

# One of each kind. `scripts/benchmark bugs` has them all.
BUGS = """never_steps never_steps+distributed_state stale_copy missed_layer rate_zero rate_collapses
    cleared_early not_copied_back idle_optimizer never_cleared fsdp2+never_cleared never_syncs
    one_rank_clips by_hand+bias_not_reduced fsdp2+one_rank_schedules no_sampler+dropout same_seed
    workers_repeat first_batch_only small_stride same_seed+first_rank_evaluates by_hand+head_summed
    accumulate+not_divided summed_loss+own_clip drops_optimizer drops_schedule other_prefix first_rank_loads
    ignores_checkpoint at_the_end+drops_schedule nan_weights no_tensors saves_stale_copy zero_loss ascent
    leak replaced_layer own_scale no_sampler+first_rank_saves no_sampler+thread optimizer_made_anew
    zero_weights batch_norm+drops_statistics"""
HEALTHY = """frozen unused_head average alternating master_copy bf16+two_decimals scaler accumulate
    manual_sgd zero fsdp1 fsdp2 dtensor tensor_parallel batch_norm noise negatives shared_prompts own_slice
    validation stream one_file cache local_sgd no_loader+first_rank_evaluates thread first_rank_saves
    batch_norm+drops_their_count"""


@pytest.mark.parametrize("case", BUGS.split())
def test_a_planted_bug_fails_with_its_cause(bench, case):
    cause = expected("plain")[case.removesuffix("+distributed_state")]
    shapes = (1, 2) if cause == "gradient_mismatch" else (2,)
    results = bench.checks(case, shapes, resume=cause == "resume_mismatch")
    assert next((each.cause for each in results.values() if each.status == "fail"), None) == cause, results


@pytest.mark.parametrize("case", HEALTHY.split())
def test_a_healthy_variant_raises_no_alarm_and_is_measured(bench, case):
    results = bench.checks(case)
    assert not [each for each in results.values() if each.status == "fail"]
    assert {results[name].status for name in ("checkpoint", "updates", "data")} <= {"pass", "note"}


@pytest.mark.parametrize(
    "case", ["dropout+noise+validation", "fsdp2+autocast", "compile+dropout", "scaler+stream"]
)
def test_the_probe_changes_no_bit_of_the_training(bench, case):
    for name, options in (("off", None), ("on", Options(training=True, stop=10, saves=True))):
        words = [f"case={case}+all_digits", f"out={bench.folder / name}"]
        assert bench.run(bench.folder / name, 2, words, options) == [0, 0]
    logs = [(bench.folder / name / "job.out").read_text() for name in ("off", "on")]
    assert (logs[0], logs[0].count("loss")) == (logs[1], 10)
    assert [bool(rank.moved) and not rank.all(Fault) for rank in read_ranks(bench.folder / "on/probe")] == [
        True
    ] * 2


def test_a_group_whose_rate_stays_0_is_named_in_a_note(bench):
    result = bench.checks("one_group_at_rest", shapes=(1,), resume=False)["updates"]
    assert (result.status, "body.0.weight" in result.detail) == ("note", True), result.detail


def test_no_step_goes_unseen_while_a_thread_fetches_batches(bench):
    words = ["case=thread", "steps=200", "save=200", f"out={bench.folder}"]
    assert bench.run(bench.folder, 2, words, Options(training=True)) == [0, 0]
    assert [(rank.backwards, rank.updates) for rank in read_ranks(bench.folder / "probe")] == [(200, 200)] * 2


def test_a_resume_that_the_machine_keeps_from_loading_is_not_the_releases_fault(bench):
    result = bench.checks("out_of_space_at_resume", shapes=(1,))["resume"]
    assert (result.status, "No space left" in result.detail) == ("not_measured", True), result.detail
