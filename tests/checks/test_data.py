import pytest

from seatrial.checks.data import DataCheck, DataFacts
from seatrial.probe.schema import Backward, Batch, WorkerGenerators
from tests.checks.records import assert_concludes, learning, process, ranks, shape

SAME = {"batch": lambda step: step}
SAME_LOSS = SAME | {"loss": lambda step: 2 - step / 10}
TWO_WORKERS = {"batch": lambda step: step // 2, "loader": lambda _: {"workers": 2}}
ONE_RANK = {
    "healthy": ({}, "pass", "The first 10 batches vary"),
    "no loader": ({"without": Batch}, "pass", "The first 10 batches vary"),
    "one batch seen": ({"updates": 1}, "not_measured", "Fewer than two"),
    "made-up data": ({"batch": lambda _: 7}, "note", "Every step has the same batch"),
    "batches unused": ({"fed": lambda _: 7}, "note", "Is each one used?"),
    "workers repeat": (TWO_WORKERS, "duplicate_data", "2 times in a row"),
    "prompts used twice": (
        TWO_WORKERS | {"loader": lambda _: {"workers": 2, "length": 50}, "traits": ["sampling"]},
        "note",
        "prompts again",
    ),
    "an iterable's workers share a generator": (
        {"more": [WorkerGenerators(0, ["dataset.rng"])]},
        "note",
        "a shuffle that they then split",
    ),
    "a new iterator for each step": (
        {"batch": lambda _: 7, "loader": lambda step: {"epoch": step + 1, "position": 0, "length": 50}},
        "duplicate_data",
        "first of the loader's 50 batches",
    ),
    "no reshuffle": (
        {
            "batch": lambda step: step % 5,
            "loader": lambda step: {"epoch": 1 + step // 5, "position": step % 5},
        },
        "note",
        "set_epoch",
    ),
}
ONLY_FIRST_SHARED = {"batch": lambda step: 100 * step}
TWO_RANKS = {
    "healthy": ({}, {}, "pass", "2 data-parallel groups read different data"),
    "no sampler": (SAME_LOSS, {}, "duplicate_data", "Ranks 0 and 1 read the same first 10 batches."),
    "no sampler, with dropout": (SAME | {"traits": ["random"]}, {}, "duplicate_data", "sampler"),
    "no sampler, with noised inputs": (
        SAME | {"traits": ["random", "profiled"]},
        {"fed": lambda step: -step - 1},
        "duplicate_data",
        "sampler",
    ),
    "each takes its slice": (SAME, {}, "note", "its own part"),
    "shared prompts": (SAME | {"traits": ["sampling"]}, {}, "note", "own actions"),
    "a split sequence": (SAME_LOSS | {"traits": ["communicates"]}, {}, "note", "`tp` or `cp`"),
    "a split model": (SAME_LOSS, {"weight": lambda *at: learning(*at) + 1}, "note", "`tp` or `cp`"),
    "a stride of one": (SAME, {"batch": lambda step: step + 1}, "duplicate_data", "1 step apart"),
    "one warm-up batch": (SAME, ONLY_FIRST_SHARED, "note", "begin with the same batch"),
}


@pytest.mark.parametrize(("facts", "outcome", "words"), ONE_RANK.values(), ids=ONE_RANK)
def test_one_rank(facts, outcome, words):
    assert_concludes(DataCheck, DataFacts([process(**facts)], shape(1)), outcome, words)


@pytest.mark.parametrize(("both", "second", "outcome", "words"), TWO_RANKS.values(), ids=TWO_RANKS)
def test_two_ranks(both, second, outcome, words):
    assert_concludes(DataCheck, DataFacts(ranks({}, second, **both), shape(2)), outcome, words)


def test_an_evaluation_that_hides_a_shared_seed_is_seen_through():
    evaluates = {"more": [Backward(number=11, updates=10, evaluated=[100])]}
    facts = DataFacts(ranks(SAME | evaluates, ONLY_FIRST_SHARED), shape(2))
    assert_concludes(DataCheck, facts, "duplicate_data", "drawn to evaluate")


def test_ranks_may_share_batches_if_the_recipe_or_the_shape_says_so():
    processes = ranks({}, {}, **SAME_LOSS)
    assert_concludes(DataCheck, DataFacts(processes, shape(2), shared_batches=True), "pass", "recipe says")
    assert_concludes(DataCheck, DataFacts(processes, shape(2, cp=2)), "pass", "It covered 2 of 2 ranks.")


def test_one_rank_of_eight_is_no_measurement():
    assert_concludes(DataCheck, DataFacts([process(world=8)], shape(8)), "not_measured", "1 of 8 ranks")


def test_workers_are_spoken_of_only_where_they_were_seen():
    for facts, speaks in (
        ({"without": Batch}, False),
        ({}, False),
        ({"loader": lambda _: {"workers": 2}}, True),
    ):
        result = assert_concludes(DataCheck, DataFacts([process(**facts)], shape(1)), "pass", "batches vary")
        assert ("worker" in result.detail) == speaks


@pytest.mark.parametrize(
    ("second_group", "outcome", "words"),
    [({}, "pass", "The 2 data-parallel groups"), (SAME, "duplicate_data", "Ranks 0 and 2")],
)
def test_a_rank_that_gets_its_batches_from_a_peer_needs_no_loader(second_group, outcome, words):
    peer = {"without": (Batch, Backward)}
    assert_concludes(
        DataCheck, DataFacts(ranks(SAME, peer, second_group, peer), shape(4, tp=2)), outcome, words
    )


def test_peers_that_each_load_a_batch_are_one_data_parallel_group():
    assert_concludes(
        DataCheck, DataFacts(ranks({}, {}), shape(2, cp=2)), "pass", "The first 10 batches vary."
    )


def test_a_later_stage_that_gets_only_constants_from_outside_is_no_duplicate():
    later = {"fed": lambda _: 7}
    facts = DataFacts(ranks({}, {}, later, later, without=Batch), shape(4, pp=2))
    assert_concludes(DataCheck, facts, "pass", "The 2 data-parallel groups")
