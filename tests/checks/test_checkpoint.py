import pytest

from seatrial.checks.checkpoint import CheckpointCheck, CheckpointFacts
from seatrial.runs.checkpoint_contents import Contents
from tests.checks.records import assert_concludes, process


def stored(**contents):
    usual = {"tensors": 4, "tensor_files": 1, "bytes_stored": 1600, "bytes_read": 1600}
    return CheckpointFacts(Contents(paths=["iter_10"], **usual | contents), ranks=[process()])


CASES = {
    "healthy": (
        stored(),
        "pass",
        "iter_10 holds 4 tensors (0.0 MB), with no NaN.",
    ),
    "sampled": (stored(bytes_stored=9e9, bytes_read=2e8), "pass", "from a sample of 200 MB"),
    "cut short": (CheckpointFacts(damage="iter_5 is cut short."), "checkpoint_corrupt", "iter_5"),
    "NaN": (stored(damage="model.pt holds NaN in a."), "checkpoint_corrupt", "NaN"),
    "no weights": (stored(tensors=0), "checkpoint_corrupt", "holds no weights"),
    "another format": (stored(tensors=0, tensor_files=0), "not_measured", "cannot read"),
    "weights in another format": (stored(unread_files=1, bytes_stored=16), "not_measured", "cannot read"),
    "a tokenizer beside the weights": (stored(unread_files=1), "pass", "no NaN"),
    "from step 0": (CheckpointFacts(only_from_step_0="iter_0"), "no_checkpoint", "before the first step"),
    "NaN in padding": (stored(nan_in_padding="bucket.exp_avg"), "note", "unset padding"),
}


@pytest.mark.parametrize(("facts", "outcome", "words"), CASES.values(), ids=CASES)
def test_a_checkpoint(facts, outcome, words):
    assert_concludes(CheckpointCheck, facts, outcome, words)
