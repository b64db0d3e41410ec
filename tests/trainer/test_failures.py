import math
import re

import pytest

from tests.trainer.launch import curve


def test_asking_for_a_gpu_where_there_is_none_fails(trainer):
    result = trainer.train("no-gpu", "trainer.device=cuda", exits=1)
    assert re.search("Torch not compiled with CUDA|No CUDA GPUs|no NVIDIA driver", result.stderr)
    assert not curve(result.stdout)


def test_training_goes_on_after_a_nan(trainer):
    steps = curve(trainer.train("nan", "fault.kind=nan", "fault.at_iter=3").stdout)
    assert [math.isnan(loss) for loss, _ in steps.values()] == [False, False, True, True]


@pytest.mark.parametrize(
    ("kind", "evidence"),
    [("crash", "Injected crash on rank 0 at iteration 3"), ("oom", "can't allocate memory")],
)
def test_a_failing_rank_ends_the_run(trainer, kind, evidence):
    result = trainer.train(kind, f"fault.kind={kind}", "fault.at_iter=3", exits=1)
    assert list(curve(result.stdout)) == [1, 2]
    assert re.search(evidence, result.stderr)


def test_a_run_can_end_well_with_no_checkpoint(trainer):
    log = trainer.train("unsaved", "fault.kind=no_checkpoint", "checkpoint.save_iter=2").stdout
    assert list(curve(log)) == [1, 2, 3, 4]
    assert "Saved checkpoint" not in log
    assert not trainer.checkpoints("unsaved").exists()


def test_a_slow_loader_and_a_step_delay_add_to_the_step_time(trainer):
    log = trainer.train("slow", "fault.kind=slow_loader", "fault.seconds=1", "trainer.step_delay=0.5").stdout
    seconds = [float(text) for text in re.findall(r"Time: (\S+)s", log)]
    assert min(seconds[:2]) >= 0.5
    assert min(seconds[2:]) >= 1.5
