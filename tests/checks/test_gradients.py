import math
from dataclasses import replace

import pytest

from seatrial.checks.gradients import GradientsCheck, ShapePair
from seatrial.checks.traces.comparison import Rules
from tests.checks.made_up_traces import trace
from tests.checks.records import assert_concludes, shape

MISMATCH = "gradient_mismatch"
UNEVEN = {"factors": (1.2, 0.9)}
OTHER_LOSS = UNEVEN | {"loss": 2.1}
DROPOUT = {"draws": 1}
OTHER_DRAWS = {"draws": 2, "wrong_layer": "b", "loss": 2.1, "targets": 1, "off": 0.3}
CLIPPED = {"clipped": True, "scaled_by": None}


def pair(both, larger, tolerance=None, **facts):
    two, one = trace(**{"rows": 4, "passes": 1} | both | larger), trace(**both)
    rules = Rules(updates=False, tolerance=tolerance)
    return replace(ShapePair.of(two, one, shape(2), shape(1), rules), **facts)


CASES = {
    "the same": ({}, {}, "pass", "3 steps agree with those at 1 rank"),
    "3% in float32": ({}, {"factors": (1.03,)}, MISMATCH, "step 1, gradients: all gradients are 1.03 times"),
    "3% in bfloat16": ({"precision": "bfloat16"}, {"off": 0.03}, "pass", "within 3."),
    "other values of the same norm": ({}, {"off": 0.1}, MISMATCH, "gradient of d.weight differs by"),
    "summed": ({}, {"factors": (2,)}, MISMATCH, "summed over the ranks"),
    "averaged twice": ({}, {"factors": (0.5,), "samples": 1}, MISMATCH, "twice"),
    "one tensor summed": ({}, {"factors": (1, 2, 1, 1)}, MISMATCH, "of b.weight is 2 times"),
    "wrong from the second step": ({}, {"factors": (2,), "from_step": 2}, MISMATCH, "step 2, gradients"),
    "a rate that follows the shape": ({}, {"rate": 2}, "pass", "of 1 step"),
    "each rank's own token count": ({}, OTHER_LOSS | {"weighting": 1}, MISMATCH, "in other proportions"),
    "that beside random draws": (DROPOUT, OTHER_LOSS | {"weighting": 1, "draws": 2}, MISMATCH, "proportions"),
    "negatives within a rank": ({}, OTHER_LOSS | {"targets": 1}, "note", "Samples may interact"),
    "a wrong layer in the same passes": (
        {"rows": 4},
        UNEVEN | {"wrong_layer": "c"},
        MISMATCH,
        "forward: c differs",
    ),
    "dropout": (DROPOUT, OTHER_DRAWS, "note", "other random numbers"),
    "a wrong layer before dropout": (
        DROPOUT | {"rows": 4},
        OTHER_DRAWS | {"wrong_layer": "a"},
        MISMATCH,
        "forward: a",
    ),
    "dropout, summed at each step": (DROPOUT, OTHER_DRAWS | {"factors": (1.9, 2.1)}, MISMATCH, "summed"),
    "dropout before a layer of zeros": (DROPOUT, UNEVEN | {"draws": 2, "compiled": True}, "note", "random"),
    "draws that change nothing": (
        DROPOUT,
        {"draws": 2, "factors": (1, 1, 1, 1.4)},
        MISMATCH,
        "d.weight is 1.4",
    ),
    "a batch that grows": ({}, OTHER_LOSS | {"samples": 1}, "not_measured", "same_batch"),
    "another seed": ({}, UNEVEN | {"seed": 1}, "not_measured", "different weights"),
    "other names": ({}, {"names": "wxyz"}, "pass", "4 of 4 trained tensors"),
    "an overflow": ({"precision": "float16"}, {"factors": (math.inf,)}, "not_measured", "overflowed"),
    "zero": ({"factors": (0,)}, {}, "not_measured", "are zero"),
    "clipped by a measured factor": (
        {"scaled_by": 0.5},
        {"clipped": True, "scaled_by": 0.25},
        MISMATCH,
        "2 times",
    ),
    "clipped alike, though only one shows it": ({"scaled_by": 0.05}, {"clipped": True}, "pass", "agree"),
    "divided after the backward pass": ({}, {"scaled_by": 0.25}, "pass", "agree"),
    "clipped by hand": (CLIPPED, {}, "not_measured", "code of its own"),
    "clipped by hand, one tensor summed": (CLIPPED, {"factors": (1, 2, 1, 1)}, MISMATCH, "b.weight"),
}


@pytest.mark.parametrize(("both", "larger", "outcome", "words"), CASES.values(), ids=CASES)
def test_two_ranks_against_one(both, larger, outcome, words):
    assert_concludes(GradientsCheck, pair(both, larger), outcome, words)


@pytest.mark.parametrize(
    ("factor", "outcome", "words"), [(128, MISMATCH, "128 times"), (1.01, "pass", "agree")]
)
def test_the_logged_norm_gives_the_size_that_clipping_hides(factor, outcome, words):
    assert_concludes(GradientsCheck, pair(CLIPPED, {}, logged_factor=factor), outcome, words)


def test_gradients_that_were_seen_before_their_reduction_are_not_compared():
    facts = pair({}, {})
    gradients = facts.larger.steps[0].gradients
    gradients["d.weight"] = gradients["d.weight"]._replace(variants=2)
    assert_concludes(GradientsCheck, facts, "not_measured", "not been reduced")


def test_gradients_that_cannot_be_read_are_not_taken_for_zero():
    two = trace(rows=4)
    for step in two.steps:
        del step.gradients["a.weight"]
    facts = ShapePair.of(two, trace(), shape(2), shape(1), Rules())
    assert_concludes(GradientsCheck, facts, "not_measured", "3 of 4 trained tensors")


def test_only_the_larger_shape_is_blamed_and_gets_the_divergence():
    doubled = {"factors": (2,)}
    base = assert_concludes(
        GradientsCheck, pair({}, doubled, is_for_base=True), "note", "reference for 2 ranks"
    )
    larger = assert_concludes(GradientsCheck, pair({}, doubled), MISMATCH, "summed")
    assert (base.report_fields, larger.report_fields["divergence"]["against"]) == ({}, "1 rank")


def test_the_tolerance_comes_from_the_config():
    assert_concludes(GradientsCheck, pair({}, {"off": 0.03}, tolerance=0.1), "pass", "agree")


@pytest.mark.parametrize(("tokens", "outcome"), [(9, "pass"), (8, MISMATCH)])
def test_an_expert_that_rounding_gave_another_token_may_differ(tokens, outcome):
    one, two = trace(precision="bfloat16"), trace(precision="bfloat16", factors=(1, 1.5, 1, 1))
    for step in two.steps:
        a, b = step.calls["a"], step.calls["b"]
        step.calls["a"] = a._replace(output=a.output._replace(norm=1.005))
        step.calls["b"] = b._replace(output=b.output._replace(vectors=tokens))
    assert_concludes(GradientsCheck, ShapePair.of(two, one, shape(2), shape(1), Rules()), outcome, "")
