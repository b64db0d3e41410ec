import pytest

from seatrial.checks.copies import ReplicaFacts
from seatrial.checks.replicas import ReplicasCheck
from seatrial.probe.schema import TraitSeen
from tests.checks.records import DDP, alike, assert_concludes, initial, learning, only, process, ranks, shape


def faster(name, updates):
    return learning(name, 2 * updates)


def elsewhere(name, updates):
    return learning(name, updates) + 1000


def for_a_while(name, updates):
    return learning(name, updates) + (updates == 2)


IN_DDP = {"tensors": alike(**DDP)}
OWN_GRADIENT = {"weight": only("d", faster), "gradient": only("d", elsewhere, lambda *at: learning(*at) / 7)}
APART = {"weight": elsewhere, "gradient": elsewhere}
CASES = {
    "in step": (IN_DDP, {}, "pass", "4 tensors stayed the same to the bit"),
    "in step by hand": ({}, {}, "pass", "It covered 4 of 4 replicated tensors."),
    "partly unreadable": (IN_DDP | {"unreadable": {"big": 900}}, {}, "not_measured", "4 of 5 replicated"),
    "not seen after an update": (IN_DDP | {"updates": 1}, {}, "not_measured", "Raise the floor"),
    "never broadcast": (IN_DDP, {"weight": elsewhere}, "replica_drift", "broadcast"),
    "not reduced": (IN_DDP, OWN_GRADIENT, "replica_drift", "in d. Their first gradients differ"),
    "not reduced by hand": ({}, OWN_GRADIENT, "replica_drift", "not reduced"),
    "one schedule": (IN_DDP, {"weight": faster, "rates": lambda _: [0.2]}, "replica_drift", "rates differ"),
    "one rank clips": (IN_DDP, {"weight": faster}, "replica_drift", "only one rank clip"),
    "local SGD": (IN_DDP, {"weight": for_a_while}, "note", "agree again later"),
    "one tensor agrees again, and another never": (
        IN_DDP,
        {"weight": only("d", faster, only("a", for_a_while))},
        "replica_drift",
        "after update 1, in d.",
    ),
    "one tensor may be a shard, and another cannot": (
        {"traits": [], "tensors": alike() | {"c": DDP}},
        OWN_GRADIENT | {"weight": only("c", faster, only("d", faster))},
        "replica_drift",
        "in c.",
    ),
    "no gradient seen": (
        IN_DDP | {"gradient": lambda *_: None},
        {"weight": faster},
        "replica_drift",
        "Are the gradients reduced",
    ),
    "presumed copies": ({"tensors": alike(presumed=True, **DDP)}, OWN_GRADIENT, "replica_drift", "in d."),
    "presumed copies with a kernel's noise": (
        {"tensors": alike(presumed=True, **DDP), "gradient": learning},
        {"weight": only("d", faster), "gradient": only("d", lambda *at: learning(*at) + 1e-4)},
        "note",
        "only as by rounding",
    ),
    "presumed copies that start apart": (
        {"tensors": alike(presumed=True, **DDP)},
        {"weight": only("d", elsewhere)},
        "pass",
        "No two ranks hold the same part of the other 1.",
    ),
    "shards beside a model that is not trained": (
        {
            "tensors": alike(shard=True) | {"e": {"optimizer": None}},
            "gradient": lambda *_: None,
            "weight": only("e", initial),
        },
        {"weight": only("e", initial, elsewhere)},
        "n/a",
        "none has a copy",
    ),
    "declared averaging": (
        IN_DDP,
        {"weight": faster, "more": [TraitSeen("averages_weights")]},
        "note",
        "again",
    ),
    "a model with collectives": ({"traits": ["profiled", "communicates"]}, OWN_GRADIENT, "note", "shards"),
    "a compiled model": ({"traits": []}, OWN_GRADIENT, "note", "shards"),
    "one loss for both": ({"loss": lambda step: 2.0}, OWN_GRADIENT, "note", "shards"),
    "left out of the reduction": (
        {"tensors": alike() | {"d": {"own_gradient": True}}},
        OWN_GRADIENT,
        "note",
        "shards",
    ),
    "all sharded": ({"tensors": alike(shard=True)}, APART, "n/a", "sharded or on one rank"),
    "shards at two rates": (
        {"tensors": alike(shard=True)},
        APART | {"rates": lambda _: [0.2]},
        "replica_drift",
        "rank 1 has a learning rate of 0.2, and rank 0 of 0.1",
    ),
    "two models": ({}, APART, "replica_drift", "each trains its own model"),
    "two models or one, compiled": ({"traits": []}, APART, "not_measured", "could not see"),
    "nothing readable": ({"weight": lambda *_: None}, {}, "not_measured", "No trainable tensor"),
}


@pytest.mark.parametrize(("both", "second", "outcome", "words"), CASES.values(), ids=CASES)
def test_two_ranks(both, second, outcome, words):
    assert_concludes(ReplicasCheck, ReplicaFacts(ranks({}, second, **both), shape(2)), outcome, words)


def test_a_tensors_name_excuses_nothing():
    odd = {"weight": only("expert", faster), "gradient": only("expert", elsewhere)}
    processes = ranks({}, odd, tensors={"a": {}, "expert": {}}, gradient=learning)
    assert_concludes(ReplicasCheck, ReplicaFacts(processes, shape(2)), "replica_drift", "in expert")


@pytest.mark.parametrize(
    ("tied", "head", "outcome", "words"),
    [
        ([], faster, "n/a", "on one rank alone"),
        ([["embedding", "e_head"]], learning, "pass", "1 tensor stayed the same"),
        ([["embedding", "e_head"]], faster, "replica_drift", "after update 1, in embedding."),
        (
            [["embedding", "e_haed"]],
            learning,
            "not_measured",
            "names e_haed, which no rank has. Is it e_head?",
        ),
    ],
)
def test_tensors_that_the_recipe_ties_across_stages_are_copies(tied, head, outcome, words):
    stages = ranks({"tensors": {"embedding": {}}}, {"tensors": {"e_head": {}}, "weight": head})
    assert_concludes(ReplicasCheck, ReplicaFacts(stages, shape(2, pp=2), tied), outcome, words)


def test_the_rank_that_the_others_outvote_is_blamed():
    facts = ReplicaFacts(ranks({}, {"weight": faster}, {}, **IN_DDP), shape(3))
    assert assert_concludes(ReplicasCheck, facts, "replica_drift", "Rank 1 differs from rank 0").rank == 1


@pytest.mark.parametrize(
    ("gpus", "seen", "outcome", "words"),
    [
        (1, 1, "n/a", "no replicas"),
        (2, 1, "not_measured", "one of 2"),
        (4, 2, "not_measured", "2 of 4 ranks"),
    ],
)
def test_ranks_that_were_not_seen_are_not_taken_for_absent(gpus, seen, outcome, words):
    processes = [process(rank=rank, world=gpus, **IN_DDP) for rank in range(seen)]
    assert_concludes(ReplicasCheck, ReplicaFacts(processes, shape(gpus)), outcome, words)
