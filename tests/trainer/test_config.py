from pathlib import Path

import pytest
import yaml

SHOW = ["-m", "reference_trainer.train", "--cfg", "job", "--resolve", "dataloader_train.data_root=/data"]


def test_the_config_composes_without_torch_and_the_last_override_wins(trainer):
    overrides = ["preset=h100", "experiment=self_forcing", "optimizer.lr=1", "optimizer.lr=2e-4"]
    result = trainer.run("-X", "importtime", *SHOW, *overrides)
    config = yaml.safe_load(result.stdout)
    assert (config["model"]["objective"], config["optimizer"]["lr"]) == ("self_forcing", 2e-4)
    assert config["model"]["config"]["depth"] == 3
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "hydra" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_itr=3", "Could not override 'trainer.max_itr'"),
        ("experiment=student", "Could not find 'experiment/student'"),
        ("trainer.device=tpu", "expected one of [cpu, cuda]"),
        ("fault.kind=inf", "fault.kind is 'inf'; expected one of none, nan"),
        ("checkpoint.save_iter=0", "checkpoint.save_iter must be at least 1"),
        ("model_parallel.context_parallel_size=5", "is not divisible by context_parallel_size (5)"),
    ],
)
def test_a_bad_override_is_named_without_a_traceback(trainer, override, message):
    result = trainer.run(*SHOW, "experiment=causal_student", override)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_the_checks_that_need_torch_pass_in_the_trainers_environment(trainer):
    inside = Path(__file__).parent / "inside"
    result = trainer.run("-m", "pytest", "-c", inside / "pytest.ini", f"--confcutdir={inside}", inside)
    assert result.returncode == 0, result.stdout + result.stderr
