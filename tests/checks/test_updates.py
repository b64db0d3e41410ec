import math

import pytest

from seatrial.checks.updates import UpdateFacts, UpdatesCheck
from seatrial.probe.schema import Count, Stepped, TraitSeen, Uncleared, Update, Weights
from seatrial.runs.probe import Process, training_ranks
from tests.checks.records import alike, assert_concludes, initial, learning, only, process, ranks, training

OUTSIDE = {"optimizer": None, "group": None}
MASTER_COPIES = alike(dtype="bfloat16", **OUTSIDE) | {name: {"root": None} for name in "wxyz"}
PAIRED = MASTER_COPIES | {
    copy: {"root": None, "master_of": name} for copy, name in zip("wxyz", "abcd", strict=True)
}


def zero(_name, _updates):
    return 0


def copies_move(by):
    return lambda name, updates: ord(name) + (by * updates if name in "wxyz" else 0)


def never_stepping(passes, **facts):
    records = [each for each in training(updates=1, **facts) if not isinstance(each, Update | Stepped)]
    later = Weights(when="backward", backwards=passes, sums=records[3].sums)
    return Process([*records, later])


CASES = {
    "healthy": ({}, "pass", "4 of 4 trained tensors changed in 10 updates. It covered 4 of 4"),
    "one update": ({"updates": 1, "without": Update}, "not_measured", "before and after"),
    "an unused head": (
        {"weight": only("d", initial), "gradient": only("d", zero)},
        "pass",
        "Unchanged, as when unused or in low precision: d.",
    ),
    "a large tensor that cannot be read": ({"unreadable": {"big": 100}}, "not_measured", "4 of 5 trained"),
    "a small tensor that cannot be read": ({"unreadable": {"bias": 20}}, "pass", "4 of 5 trained"),
    "a CUDA graph": ({"weight": initial, "more": [TraitSeen("cuda_graphs")]}, "not_measured", "CUDA graph"),
    "a few overflows": ({"weight": initial, "gradient": lambda *_: math.inf}, "note", "still be falling"),
    "endless overflows": (
        {"weight": initial, "gradient": lambda *_: math.inf, "updates": 40},
        "no_update",
        "overflowed",
    ),
    "a rate of 0": ({"weight": initial, "rates": lambda _: [0]}, "no_update", "rate stays 0"),
    "one update of warming up": (
        {"weight": initial, "rates": lambda _: [0], "updates": 2},
        "not_measured",
        "only update seen",
    ),
    "a detached loss": ({"weight": initial, "gradient": zero}, "no_update", "no gradient reaches"),
    "equal rewards": ({"weight": initial, "gradient": zero, "traits": ["sampling"]}, "note", "rewards"),
    "a replaced model": ({"weight": initial, "tensors": alike(**OUTSIDE)}, "no_update", "holds none"),
    "a tiny rate": ({"weight": initial, "rates": lambda _: [1e-9]}, "note", "too small for their precision"),
    "cleared too early": ({"weight": initial, "cleared": True}, "no_update", "made, but not applied"),
    "decay after clearing": ({"cleared": True}, "no_update", "Are they cleared before"),
    "decay alone": ({"gradient": zero}, "no_update", "only weight decay"),
    "decay of a policy": ({"gradient": zero, "traits": ["sampling"]}, "note", "only weight decay"),
    "master copies": ({"tensors": MASTER_COPIES}, "pass", "4 of 4 trained"),
    "not copied back": ({"tensors": MASTER_COPIES, "weight": copies_move(1)}, "no_update", "stale copy"),
    "lost in bfloat16": ({"tensors": MASTER_COPIES, "weight": copies_move(1e-4)}, "note", "for bfloat16"),
    "one weight lost in bfloat16": (
        {"tensors": MASTER_COPIES, "weight": only("d", initial)},
        "pass",
        "3 of 4",
    ),
    "a layer with no master copy": (
        {"tensors": MASTER_COPIES | {"e": OUTSIDE}, "weight": only("e", initial)},
        "no_update",
        "Gradients reach e,",
    ),
    "paired master copies": ({"tensors": PAIRED}, "pass", "4 of 4 trained tensors changed in 10 updates. It"),
    "one master copy not copied back": (
        {"tensors": PAIRED, "weight": only("d", initial)},
        "no_update",
        "The master copy of d changes, but",
    ),
    "one paired weight lost in bfloat16": (
        {"tensors": PAIRED, "weight": only("d", initial, only("z", copies_move(1e-4)))},
        "pass",
        "3 of 4",
    ),
    "a layer beside paired copies": (
        {"tensors": PAIRED | {"e": OUTSIDE}, "weight": only("e", initial)},
        "no_update",
        "Gradients reach e,",
    ),
    "a reward model that is not frozen": (
        {"tensors": alike() | {"e": OUTSIDE}, "weight": only("e", initial), "gradient": only("e", zero)},
        "pass",
        "4 of 4 trained tensors changed in 10 updates. It covered 4 of 4",
    ),
    "a missed layer": (
        {"tensors": alike() | {"d": OUTSIDE}, "weight": only("d", initial)},
        "no_update",
        "Was a layer added",
    ),
    "another model": (
        {"tensors": alike() | {"d": OUTSIDE | {"root": 1}}, "weight": only("d", initial)},
        "note",
        "requires_grad=False",
    ),
    "a backbone": (
        {"tensors": alike(**OUTSIDE) | {"head": {}}, "weight": only("head", learning, initial)},
        "note",
        "requires_grad=False",
    ),
    "an idle optimizer": (
        {"tensors": alike() | {"d": {"optimizer": 1}}, "weight": only("d", initial)},
        "no_update",
        "optimizer of d never steps",
    ),
    "an optimizer whose turn may come": (
        {"tensors": alike() | {"d": {"optimizer": 1}}, "weight": only("d", initial), "updates": 7},
        "note",
        "optimizer of d never steps",
    ),
    "a group at rest": (
        {"tensors": alike() | {"d": {"group": 1}}, "weight": only("d", initial), "rates": lambda _: [0.1, 0]},
        "note",
        "rate of d stays 0",
    ),
    "a schedule that ends early": ({"rates": lambda at: [float(at < 4)]}, "no_update", "0 from update 5"),
    "a schedule that ends late": ({"rates": lambda at: [float(at < 5)]}, "pass", "changed"),
    "steps that cease": ({"updates": 3, "more": [Count(3, 10)]}, "no_update", "after backward pass 3 of 10"),
    "steps in the backward pass": (
        {"updates": 3, "more": [Count(3, 10), TraitSeen("steps_in_backward")]},
        "pass",
        "changed",
    ),
    "uncleared twice": ({"more": [Uncleared([0], 1, 2), Uncleared([0], 2, 3)]}, "stale_gradient", "of a are"),
    "uncleared once": ({"more": [Uncleared([0], 1, 2)]}, "pass", "changed"),
}


@pytest.mark.parametrize(("facts", "outcome", "words"), CASES.values(), ids=CASES)
def test_one_rank(facts, outcome, words):
    assert_concludes(UpdatesCheck, UpdateFacts([process(**facts)]), outcome, words)


def test_an_optimizer_that_never_steps_fails():
    assert_concludes(UpdatesCheck, UpdateFacts([never_stepping(8)]), "no_update", "is never called")


def test_the_rank_that_alone_has_a_fault_is_named():
    lazy = UpdateFacts([process(world=2), never_stepping(8, rank=1, world=2)])
    stale = UpdateFacts(ranks({}, {"more": [Uncleared([0], 1, 2), Uncleared([0], 2, 3)]}))
    assert assert_concludes(UpdatesCheck, lazy, "no_update", "though others do").rank == 1
    assert assert_concludes(UpdatesCheck, stale, "stale_gradient", "zero_grad").rank == 1


def test_one_stage_does_not_cover_for_another_that_uses_the_same_names():
    stuck = {"tensors": alike(stage=1) | {"d": OUTSIDE | {"stage": 1}}, "weight": only("d", initial)}
    facts = UpdateFacts(training_ranks(ranks({"tensors": alike(stage=0)}, stuck)))
    assert_concludes(UpdatesCheck, facts, "no_update", "Gradients reach d of stage 1,")


def test_an_extended_run_may_outlast_its_schedule():
    facts = UpdateFacts([process(rates=lambda at: [float(at < 2)])], extends_a_run=True)
    assert_concludes(UpdatesCheck, facts, "note", "0 from update 3")


def test_a_static_loss_is_left_to_the_loss_check():
    assert_concludes(
        UpdatesCheck, UpdateFacts([process(gradient=zero)], loss_is_static=True), "note", "decay"
    )
