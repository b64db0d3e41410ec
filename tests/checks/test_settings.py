import math

import pytest

from seatrial.checks.settings import BatchSize, SettingsCheck, SettingsFacts, samples_in_an_update
from seatrial.checks.streams import Streams
from seatrial.probe.schema import Draws, Group, Groups
from tests.checks.records import assert_concludes, process, ranks

UNDECLARED = BatchSize(1, None, [8])
TWO_GROUPS = {"a": {"group": 0}, "b": {"group": 1}}


def with_rates(rates, built=(0.1, 0.1), updates=20):
    groups = Groups([Group(0, built[0], 0.01), Group(0, built[1])])
    return [process(tensors=TWO_GROUPS, rates=rates, updates=updates, more=[groups])]


def cosine(step):
    return (1 + math.cos(math.pi * step / 19)) / 20


RATES = {
    "a schedule that ends at 0": (
        lambda step: [cosine(step)] * 2,
        "pass",
        "Group 0 (a): rate up to 0.1, decay 0.01.",
    ),
    "a warm-up from 0": (lambda step: [step / 100] * 2, "pass", "Group 1 (b): rate up to 0.19, no decay."),
    "a restart after 0": (lambda step: [0.1 * (step < 5 or step > 17)] * 2, "pass", "Group 0"),
    "a collapse": (lambda step: [0.1 * 0.2**step] * 2, "no_update", "from update 10 of 20 on"),
    "one group is frozen on the way": (lambda step: [0.1, 0.1 * (step < 5)], "note", "Others go on"),
    "a decay by layer": (lambda step: [cosine(step), cosine(step) / 2], "pass", "up to 0.05"),
}


@pytest.mark.parametrize(("rates", "outcome", "words"), RATES.values(), ids=RATES)
def test_only_a_rate_that_collapses_for_good_fails(rates, outcome, words):
    assert_concludes(SettingsCheck, SettingsFacts(with_rates(rates), UNDECLARED), outcome, words)


def test_an_extended_run_may_outlast_its_schedule():
    facts = SettingsFacts(with_rates(RATES["a collapse"][0]), UNDECLARED, extends_a_run=True)
    assert_concludes(SettingsCheck, facts, "note", "a millionth")


@pytest.mark.parametrize(
    ("rates", "outcome"),
    [
        (lambda step: [cosine(step)] * 2, "note"),
        (lambda step: [cosine(step), cosine(step) / 10], "pass"),
        (lambda _: [1e-6, 1e-6], "pass"),
        (lambda step: [1e-6 + step / 200, 1e-6 + step / 2000], "pass"),
    ],
    ids=["one rate for both", "each its own", "a warm-up by epoch", "a warm-up from one rate"],
)
def test_groups_keep_the_ratio_that_they_were_made_with(rates, outcome):
    assert_concludes(
        SettingsCheck, SettingsFacts(with_rates(rates, (0.1, 0.01)), UNDECLARED), outcome, "Group 1"
    )


@pytest.mark.parametrize(
    ("seen", "others", "outcome", "words"),
    [
        ([32], [], "pass", "the declared 32 samples"),
        ([], [], "pass", "No fixed number"),
        ([64], [], "note", "64 samples, where 32"),
        ([64], [BatchSize(1, 32, [64])], "note", "64 samples, where 32"),
        ([64], [BatchSize(1, 32, [32])], "batch_mismatch", "On 1 GPU the declared number holds"),
    ],
)
def test_a_declared_batch_fails_only_if_it_holds_at_another_shape(seen, others, outcome, words):
    assert_concludes(
        SettingsCheck, SettingsFacts([process()], BatchSize(2, 32, seen), others), outcome, words
    )


def drawing(samples):
    return {"more": [Draws(0, 1, step, samples(step)) for step in range(10)]}


@pytest.mark.parametrize(
    ("processes", "groups", "expected"),
    [
        (ranks({}, {}, **drawing(lambda step: 16 if step == 0 else 3 if step == 7 else 8)), 2, [16]),
        (ranks({}, {}, **drawing(lambda _: 8)), 1, [8]),
        (ranks({}, {}, batch=lambda step: step, **drawing(lambda _: 8)), 2, [8, 16]),
        (ranks({}, {}, **drawing(lambda step: 8 + step)), 2, []),
    ],
    ids=["read ahead, and a short batch", "peers", "each may take a slice", "a ramp"],
)
def test_samples_are_counted_over_the_data_parallel_groups(processes, groups, expected):
    assert samples_in_an_update(Streams(processes, groups)) == expected


@pytest.mark.parametrize(
    ("declared", "outcome", "words"),
    [
        ({}, "pass", "weights float32, saved weights bfloat16"),
        ({"export": "float32"}, "note", "saved weights are in bfloat16, where float32 is asked for"),
        ({"weights": "bfloat16"}, "note", "weights are in float32, where bfloat16 is asked for"),
        ({"compute": "bfloat16"}, "pass", "matrix products not seen"),
    ],
)
def test_a_dtype_is_judged_only_against_the_recipe(declared, outcome, words):
    facts = SettingsFacts([process()], UNDECLARED, declared_dtypes=declared, exported="bfloat16")
    assert_concludes(SettingsCheck, facts, outcome, words)
