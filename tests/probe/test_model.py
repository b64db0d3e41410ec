"""The probe follows what optimizers really train, however the model is laid out and stepped."""

import json
from pathlib import Path

import pytest

from seatrial.checks.copies import ReplicaFacts
from seatrial.checks.replicas import ReplicasCheck
from seatrial.checks.updates import UpdateFacts, UpdatesCheck
from seatrial.probe.schema import Fault, ListenerFailed, Options
from seatrial.runs.probe import read_ranks, save_options
from tests.checks.records import assert_concludes, shape

pytestmark = pytest.mark.slow

TRAINERS = Path(__file__).with_name("test_model_trainers")
LAYOUTS = """ddp replicate hsdp kept_unsharded sequence_parallel fsdp_and_tensor_parallel flat original
    subclass"""
ALL_CHANGE = "8 of 8 trained tensors changed in 6 updates. It covered 8 of 8"


@pytest.fixture
def run(warm_torch, tmp_path):
    def run(script, words, world):
        job = {"folder": str(tmp_path), "world": world, "argv": [str(TRAINERS / script), *words.split()]}
        print(json.dumps(job), file=warm_torch.stdin)
        codes = json.loads(warm_torch.stdout.readline())
        assert codes == [0] * world, (tmp_path / "job.err").read_text()[-3000:]

    return run


@pytest.fixture
def train(run, tmp_path):
    def train(habits, world=1):
        save_options(tmp_path / "probe", Options(training=True, stop=6))
        run("habits.py", habits, world)
        ranks = read_ranks(tmp_path / "probe")
        assert not [record for rank in ranks for record in rank.all(Fault) + rank.all(ListenerFailed)]
        return ranks

    return train


def test_the_ranks_pieces_add_up_to_each_weight_gradient_and_moment(run):
    run("layouts.py", LAYOUTS, world=4)


@pytest.mark.parametrize(
    ("habits", "world", "outcome", "words"),
    [
        ("kept_unsharded", 2, "pass", ALL_CHANGE),
        ("flat_buffer", 1, "pass", ALL_CHANGE),
        ("compiled", 1, "pass", ALL_CHANGE),
        ("subclass", 1, "pass", ALL_CHANGE),
        ("subclass left_out", 1, "no_update", "Gradients reach layers.1.weight,"),
        ("engine main_grad never_zeroed", 1, "stale_gradient", "layers.0.weight and 7 more"),
        ("pipeline left_out", 2, "no_update", "Gradients reach layers.1.weight of stage 1,"),
        ("dummy_step", 1, "pass", ALL_CHANGE),
        ("dummy_step made_up", 1, "pass", ALL_CHANGE),
        ("dummy_step tried_first", 1, "pass", ALL_CHANGE),
        ("by_autograd_grad", 1, "note", "in 6 updates. No backward pass was seen"),
        ("counts_flops", 1, "pass", ALL_CHANGE),
        ("warm_up", 1, "pass", ALL_CHANGE),
    ],
)
def test_updates_are_judged_on_what_is_really_trained(train, habits, world, outcome, words):
    assert_concludes(UpdatesCheck, UpdateFacts(train(habits, world)), outcome, words)


def test_a_pass_that_calls_the_engine_is_seen_and_its_freed_output_is_no_loss(train):
    (rank,) = train("engine main_grad")
    assert (rank.backwards, rank.updates, rank.losses) == (12, 6, [])
    assert_concludes(UpdatesCheck, UpdateFacts([rank]), "pass", ALL_CHANGE)


def test_interleaved_stages_keep_the_names_of_the_whole_model(train):
    names = [sorted(rank.tensor_info)[::2] for rank in train("pipeline interleaved", world=2)]
    assert names == [["layers.0.bias", "layers.2.bias"], ["layers.1.bias", "layers.3.bias"]]


def test_stages_that_start_alike_are_no_replicas(train):
    facts = ReplicaFacts(train("pipeline", world=2), shape(2))
    assert_concludes(ReplicasCheck, facts, "n/a", "on one rank alone")
