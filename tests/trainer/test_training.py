import re
from pathlib import Path
from statistics import mean

import pytest

from tests.trainer.launch import EXPERIMENTS, PREFIX, TWO_SAMPLES, curve


def assert_same_curve(log, reference, steps):
    found, expected = curve(log), curve(reference)
    assert list(found) == list(steps)
    for step in steps:
        assert found[step] == pytest.approx(expected[step], abs=3e-4), f"step {step}"


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_the_loss_falls(single_rank, experiment):
    losses = [loss for loss, _ in curve(single_rank[experiment]).values()]
    assert mean(losses[30:40]) < 0.8 * mean(losses[:5])


@pytest.fixture(scope="module")
def hybrid(trainer):
    """Self-forcing on two replicas of two shards: two samples, each split over two ranks."""
    return trainer.train("hybrid", experiment="self_forcing", ranks=4, fsdp=2, cp=2).stdout


def test_hybrid_sharding_with_context_parallelism_equals_one_rank(hybrid, single_rank):
    assert_same_curve(hybrid, single_rank["self_forcing"], range(1, 5))


def test_every_rank_reports_once_and_rank_zero_gives_the_global_batch(hybrid, single_rank):
    report = r"Rank (\d) of 4 on node n2 \(local rank \1\), device cpu, Triton cache /.*/triton$"
    assert sorted(re.findall(PREFIX + report, hybrid, re.M)) == list("0123")
    work = r"Samples per step: 2 \| FLOPs per step: \d\.\d{3}e\+\d\d$"
    assert re.findall(work, hybrid, re.M) == [re.search(work, single_rank["self_forcing"], re.M)[0]]


def test_a_resumed_run_continues_the_same_curve_even_at_another_shape(trainer, hybrid, single_rank):
    resumed = trainer.train("hybrid", TWO_SAMPLES, experiment="self_forcing", steps=10).stdout
    assert "Resuming from iteration 4\n" in resumed
    assert "Iteration 5: Hit counter: 1/100" in resumed
    assert_same_curve(resumed, single_rank["self_forcing"], range(5, 11))


def test_the_log_thins_out_after_a_hundred_steps(single_rank):
    log = single_rank["causal_student"]
    assert list(curve(log)) == [*range(1, 101), 110, 120]
    assert re.search(PREFIX + r"Iteration 7: Hit counter: 7/100 \| Loss: \d\.\d{4} \| Time: \S+s ", log, re.M)
    assert re.search(PREFIX + r"110 : iter_speed \d+\.\d\d seconds per iteration \| Loss: ", log, re.M)


def test_it_saves_at_each_interval_and_at_the_end_and_leaves_home_empty(trainer, single_rank):
    saved = re.findall(r"Saved checkpoint to (.*)", single_rank["causal_student"])
    folder = trainer.checkpoints("causal_student")
    assert saved == [str(folder / f"iter_{step:09d}") for step in (50, 100, 120)]
    assert all(Path(path, ".metadata").is_file() for path in saved)
    assert (folder / "latest_checkpoint.txt").read_text() == "iter_000000120\n"
    assert not list(Path(trainer.environment["HOME"]).iterdir())


@pytest.mark.parametrize(
    ("experiment", "ranks", "fsdp", "cp"),
    [("bidirectional_teacher", 2, 1, 1), ("causal_student", 3, 3, 3)],
)
def test_other_shapes_equal_one_rank(trainer, single_rank, experiment, ranks, fsdp, cp):
    batch = f"dataloader_train.batch_size={2 * cp // ranks}"
    name = f"{experiment}-{ranks}-{cp}"
    log = trainer.train(name, batch, experiment=experiment, ranks=ranks, fsdp=fsdp, cp=cp).stdout
    assert_same_curve(log, single_rank[experiment], range(1, 5))
