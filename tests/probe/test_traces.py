"""The real probe's traces of a small language model. `scripts/benchmark divergence` has all cases."""

import json
from pathlib import Path

import pytest

from seatrial.checks.gradients import GradientsCheck, ShapePair
from seatrial.checks.traces.adding import add_up
from seatrial.checks.traces.comparison import Rules
from seatrial.checks.traces.reading import read_trace
from seatrial.checks.traces.wholes import distance
from seatrial.probe.schema import Options
from seatrial.probe.trace_schema import Fingerprints
from tests.checks.records import assert_concludes, shape
from tests.support.planted.trace_cases import LANGUAGE
from tests.support.traced import Traced

pytestmark = pytest.mark.slow

CASES = [
    "labels_mixed_up",
    "renamed fused moved_scale attention_scale",
    "compiles_another: attention_scale",
    "compiled: norm_epsilon",
    "dropout: more_dropout",
    "own_clip: accumulate not_divided",
    "detached",
    "never_cleared",
    "missed",
    "own_clip: accumulate divided_late",
    "dropout starts_at_zero: accumulate",
    "batch_norm: accumulate",
    "two tensor_parallel",
    "bf16: renamed fused moved_scale accumulate",
    "two sharded accumulate",
]


@pytest.fixture(scope="module")
def traced(warm_torch, tmp_path_factory):
    return Traced(warm_torch, tmp_path_factory.mktemp("traces"))


@pytest.mark.parametrize("case", CASES)
def test_a_bug_is_found_at_its_place_and_a_refactor_nowhere(traced, case):
    found, expected = traced.compare("language", case), LANGUAGE[case]
    assert expected.is_met_by(found.divergence) if expected else found.divergence is None, found.divergence
    assert found.steps and found.coverage.is_enough


@pytest.mark.parametrize(
    ("words", "outcome", "detail"),
    [("mean_of_means", "gradient_mismatch", "other proportions"), ("negatives", "note", "may interact")],
)
def test_a_ranks_own_token_count_is_told_from_its_own_negatives(traced, words, outcome, detail):
    two, one = (read_trace(traced.train("language", each) / "probe") for each in (f"{words}+two", words))
    assert_concludes(GradientsCheck, ShapePair.of(two, one, shape(2), shape(1), Rules()), outcome, detail)


def test_tracing_changes_no_bit_under_selective_recomputation_and_follows_two_saves(traced):
    words, options = "recomputed+dropout+bf16", Options(training=True, stop=20, saves=True)
    on, off = (traced.train("language", words, options, steps=20, probed=each) for each in (True, False))
    assert (on / "job.out").read_text() == (off / "job.out").read_text() != ""
    traces = [read_trace(on / "probe", after) for after in (0, 5, 10, 15, 20)]
    assert [each and len(each.steps) for each in traces] == [3, 2, None, 2, None]


def test_fingerprints_add_up_over_any_pieces_and_depend_on_the_order(warm_torch, tmp_path):
    script = Path(__file__).with_name("test_traces_trainers") / "fingerprinted.py"
    print(json.dumps({"folder": str(tmp_path), "world": 1, "argv": [str(script)]}), file=warm_torch.stdin)
    assert json.loads(warm_torch.stdout.readline()) == [0], (tmp_path / "job.err").read_text()
    records = json.loads((tmp_path / "job.out").read_text())
    wholes = {way: add_up(Fingerprints(**each) for each in ranks) for way, ranks in records.items()}
    for name, whole in wholes["whole"].items():
        apart = {way: distance(each[name], whole) for way, each in wholes.items() if name in each}
        assert (
            max(apart[way] for way in ("copies", "first_dimension", "last_dimension", "flat", "terms")) < 1e-6
        )
        assert (apart["rolled"] > 0.5, 0.05 < apart["a_tenth_off"] < 0.2, "a_shard_lost" in apart) == (
            True,
            True,
            False,
        )
    assert len(wholes["whole"]) == 4
