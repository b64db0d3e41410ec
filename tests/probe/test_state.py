"""What real ranks load, save and restore, as the `start`, `checkpoint` and `resume` checks see it."""

import pytest

from tests.probe.conftest import Bench

pytestmark = pytest.mark.slow


class StatefulBench(Bench):
    script = "stateful.py"


@pytest.fixture
def bench(warm_torch, tmp_path):
    return StatefulBench(warm_torch, tmp_path)


def assert_result(result, outcome, words):
    assert (result.cause or (result.status if result.applies else "n/a")) == outcome, result.detail
    assert words in result.detail


@pytest.mark.parametrize(
    ("case", "ranks", "outcome", "words"),
    [
        ("loads_data", 1, "n/a", "Nothing that the trainer loaded"),
        ("pretrained+transposed", 1, "pass", "8 tensors as loaded"),
        ("pretrained+from_safetensors+fsdp2", 2, "pass", "8 tensors as loaded"),
        ("pretrained+adapter", 1, "pass", "middle.0.down.weight and 1 more tensor are trained afresh"),
        ("pretrained+new_head", 1, "note", "Nothing was loaded for head.weight, head.bias"),
        ("pretrained+layer_missing", 1, "note", "Nothing was loaded for middle.0.weight"),
        ("pretrained+other_prefix", 1, "note", "other values for body.0.weight"),
        ("pretrained+initialised_again", 1, "note", "other values for middle.0.weight, middle.0.bias,"),
    ],
)
def test_the_weights_of_the_first_step(bench, case, ranks, outcome, words):
    assert_result(bench.checks(case, (ranks,), resume=False)["start"], outcome, words)


@pytest.mark.parametrize(
    ("case", "outcome", "words"),
    [
        ("fsdp2+export_only+own_shards", "checkpoint_corrupt", "only rank 0's part of body.0.weight"),
        ("fsdp2+beside+own_shards+average", "checkpoint_corrupt", "the rest is not there"),
        ("fsdp2+export+ungathered+average", "checkpoint_corrupt", "zeros in place of the rest"),
        ("by_hand+export", "checkpoint_corrupt", "rank 0's part of up.weight"),
        ("export_only+stage_missing", "note", "too small to hold middle.0.weight"),
        ("fsdp2+export_only+average+cast", "pass", "of 7 trained tensors were recognised"),
        ("fsdp2+export_only+unfused", "pass", "7 of 7"),
        ("fsdp2+export+fused", "pass", "7 of 7"),
        ("adapter+export_only+merged", "pass", "0 of 2"),
    ],
)
def test_what_is_saved_or_exported(bench, case, outcome, words):
    assert_result(bench.checks(case, (2,), resume=False)["checkpoint"], outcome, words)


@pytest.mark.parametrize(
    ("case", "outcome", "words", "stage"),
    [
        ("fsdp2+average", "pass", "8 weights and 24 tensors of optimizer state are as saved", None),
        ("fsdp2+shifted", "resume_mismatch", "other places", "update"),
        ("swapped", "resume_mismatch", "exp_avg of body.0.bias and 3 more", "update"),
        ("rows_permuted", "resume_mismatch", "other places", "weights"),
        ("fsdp2+empty_template", "resume_mismatch", "the optimizer's state", "update"),
        ("skipping_resets_epoch", "note", "other batches", "data"),
    ],
)
def test_what_is_restored(bench, case, outcome, words, stage):
    result = bench.checks(case, (2,) if "fsdp2" in case else (1,))["resume"]
    assert_result(result, outcome, words)
    assert result.report_fields.get("divergence", {}).get("stage") == stage


def test_state_that_is_saved_in_16_bits_is_a_note(bench):
    assert_result(bench.checks("rounded", (1,))["resume"], "note", "lower precision")
