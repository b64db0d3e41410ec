import math
import re
import subprocess

import psutil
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
    [
        ("crash", r"\[rank1\]: RuntimeError: Injected crash on rank 1 at iteration 3"),
        pytest.param("killed", r"exitcode *: -9", marks=pytest.mark.slow),
        pytest.param("oom", r"\[rank1\]: RuntimeError: .*can't allocate memory", marks=pytest.mark.slow),
    ],
)
def test_one_failing_rank_ends_the_run(trainer, kind, evidence):
    result = trainer.train(kind, f"fault.kind={kind}", "fault.rank=1", "fault.at_iter=3", ranks=2, exits=1)
    assert list(curve(result.stdout)) == [1, 2]
    assert re.search(evidence, result.stderr)


@pytest.mark.slow
def test_a_run_can_end_well_with_no_checkpoint(trainer):
    log = trainer.train("unsaved", "fault.kind=no_checkpoint", "checkpoint.save_iter=2").stdout
    assert list(curve(log)) == [1, 2, 3, 4]
    assert "Saved checkpoint" not in log
    assert not trainer.checkpoints("unsaved").exists()


@pytest.mark.slow
def test_a_slow_loader_and_a_step_delay_add_to_the_step_time(trainer):
    log = trainer.train("slow", "fault.kind=slow_loader", "fault.seconds=1", "trainer.step_delay=0.5").stdout
    seconds = [float(text) for text in re.findall(r"Time: (\S+)s", log)]
    assert min(seconds[:2]) >= 0.5
    assert min(seconds[2:]) >= 1.5


@pytest.mark.slow
def test_a_hung_rank_stalls_the_others_until_sigterm(trainer):
    with trainer.start(*trainer.torchrun("hang", "fault.kind=hang", "fault.rank=1", ranks=2)) as process:
        try:
            assert any("Iteration 2:" in line for line in process.stdout)
            ranks = psutil.Process(process.pid).children()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3)
        finally:
            process.terminate()
        assert not curve(process.stdout.read())
    assert len(ranks) == 2
    assert not any(rank.is_running() for rank in ranks)
