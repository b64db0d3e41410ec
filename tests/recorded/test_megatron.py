"""Megatron-LM core_v0.16.1 by the shipped recipe, on CPU ranks: as it is, and with a bug planted in it."""

import pytest

from tests.recorded.recordings import judge, statuses


def test_healthy_tensor_parallelism_is_measured_and_raises_no_alarm(tmp_path):
    found = statuses(judge("megatron-tp", tmp_path)["tp-2gpu"])
    assert "fail" not in found.values()
    assert {found[check] for check in ("updates", "replicas", "data", "gradients")} == {"pass"}


@pytest.mark.parametrize(
    ("name", "run", "cause", "words"),
    [
        ("never-zeroed", "dp-2gpu", "stale_gradient", "and 51 more tensors"),
        ("norms-not-reduced", "tp-2gpu", "replica_drift", "_layernorm.bias and 15 more tensors"),
        ("embedding-not-reduced", "pp-2gpu", "replica_drift", "in embedding.word_embeddings.weight."),
    ],
)
def test_a_planted_bug_fails_with_its_cause(tmp_path, name, run, cause, words):
    judgement = judge(f"megatron-{name}", tmp_path)[run].judgement
    assert (judgement.verdict, judgement.cause) == ("FAIL", cause)
    assert words in judgement.summary
