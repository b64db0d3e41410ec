import math

import pytest

from seatrial.checks.gradients import FirstUpdates, GradientsCheck, ShapePair
from seatrial.probe.schema import Gradients
from tests.checks.records import DDP, alike, assert_concludes, learning, only, ranks, shape

USUAL = {"tensors": alike(**DDP), "batch": lambda step: step, "loss": lambda _: 2.0}
NOISY = {"traits": ["profiled", "random"]}
OTHER_LOSS = {"loss": lambda _: 2.1}
OTHER_SAMPLES = {"batch": lambda step: step + 50}


def scaled(*factors):
    by_name = dict(zip("abcd", factors * (4 // len(factors)), strict=True))
    return {"gradient": lambda name, updates: by_name[name] * learning(name, updates) / 7}


def pair(both, larger, **facts):
    two, one = ranks({}, {}, **USUAL | both | larger), ranks({}, **USUAL | both)
    return ShapePair(FirstUpdates(two, shape(2)), FirstUpdates(one, shape(1)), **facts)


CLIPPED = {"gradient": lambda *_: 0.5}
CASES = {
    "the same": ({}, {}, "pass", "4 tensors agree with those at 1 rank"),
    "3% in float32": ({}, scaled(1.03), "gradient_mismatch", "1.03 times that at 1 rank, and 3 more"),
    "3% in bfloat16": ({"traits": ["low_precision"]}, scaled(1.03), "pass", "within 3.00%"),
    "summed": ({}, scaled(2), "gradient_mismatch", "summed over the ranks"),
    "averaged twice": ({}, scaled(0.5) | OTHER_SAMPLES, "gradient_mismatch", "twice"),
    "one tensor summed": ({}, scaled(1, 1, 1, 2), "gradient_mismatch", "of d is 2.00 times"),
    "negatives within a rank": ({}, scaled(1.2, 1.4) | OTHER_LOSS, "note", "losses differ too"),
    "dropout": (NOISY, scaled(1.1, 0.9) | OTHER_LOSS, "note", "random numbers"),
    "dropout, summed evenly": (NOISY, scaled(2) | OTHER_LOSS, "gradient_mismatch", "summed"),
    "dropout, summed at each step": (NOISY, scaled(1.9, 2.1) | OTHER_LOSS, "gradient_mismatch", "summed"),
    "the same draws": (NOISY, scaled(1, 1, 1, 1.4), "gradient_mismatch", "of d is 1.40"),
    "a batch that grows": ({}, scaled(1.1, 0.9) | OTHER_SAMPLES, "not_measured", "same_batch"),
    "another seed": ({}, {"weight": lambda *at: learning(*at) + 9}, "not_measured", "Fix the seed"),
    "other names": ({}, {"tensors": {"a": DDP, "z": DDP}}, "not_measured", "1 of 4 trained tensors"),
    "an overflow": ({}, scaled(math.inf), "not_measured", "overflowed"),
    "no gradient": ({}, {"without": Gradients}, "not_measured", "No first gradient"),
    "zero": (scaled(0), {}, "not_measured", "is zero"),
    "clipped under DDP": (CLIPPED, {}, "pass", "agree"),
    "clipped by hand": (CLIPPED | {"tensors": alike()}, {}, "not_measured", "code of its own"),
}


@pytest.mark.parametrize(("both", "larger", "outcome", "words"), CASES.values(), ids=CASES)
def test_two_ranks_against_one(both, larger, outcome, words):
    assert_concludes(GradientsCheck, pair(both, larger), outcome, words)


def test_gradients_that_were_seen_before_their_reduction_are_not_compared():
    two = ranks({}, {"gradient": only("d", lambda *_: 3.3)}, **USUAL)
    facts = ShapePair(FirstUpdates(two, shape(2)), pair({}, {}).base)
    assert_concludes(GradientsCheck, facts, "not_measured", "not been reduced")


def test_only_the_larger_shape_is_blamed():
    assert_concludes(GradientsCheck, pair({}, scaled(2), is_for_base=True), "note", "reference for 2 ranks")


def test_the_tolerance_comes_from_the_config():
    assert_concludes(GradientsCheck, pair({}, scaled(1.03), configured_tolerance=0.05), "pass", "agree")
