import pytest

from seatrial.checks.memory import MemoryCheck, MemoryFacts
from seatrial.probe.schema import Update
from tests.checks.records import assert_concludes, process, ranks


def leaking(updates):
    return 100 + 10 * updates


CASES = {
    "flat": ({}, "pass", "went from 100 MB to 100 MB"),
    "a leak": ({"megabytes": leaking}, "memory_leak", "grows by 10 MB a step"),
    "slow growth": ({"megabytes": lambda updates: 9 * updates}, "pass", "by over 9 MB"),
    "a cache that levels off": ({"megabytes": lambda updates: leaking(min(updates, 12))}, "pass", "At most"),
    "a cache that has just filled": (
        {"megabytes": lambda at: 20 * min(at, 37), "updates": 40},
        "pass",
        "At most",
    ),
    "one jump": ({"megabytes": lambda updates: 5000 * (updates > 12)}, "pass", "At most"),
    "a short run": ({"updates": 19}, "n/a", "the run made 19."),
    "growth in a short run": ({"updates": 10, "megabytes": leaking}, "n/a", "grows by 10 MB"),
    "steps in a CUDA graph": ({"updates": 3, "traits": ["cuda_graphs"]}, "not_measured", "CUDA graph"),
    "no readings": ({"without": Update, "updates": 30}, "not_measured", "too few"),
}


@pytest.mark.parametrize(("facts", "outcome", "words"), CASES.values(), ids=CASES)
def test_only_steady_growth_over_20_updates_is_a_leak(facts, outcome, words):
    assert_concludes(MemoryCheck, MemoryFacts([process(**{"updates": 20} | facts)], 9), outcome, words)


def test_the_rank_that_leaks_is_named():
    facts = MemoryFacts(ranks({}, {"megabytes": leaking}, updates=20), 9)
    assert assert_concludes(MemoryCheck, facts, "memory_leak", "host memory of rank 1").rank == 1
