"""`recipe new` on real trainers. It ends with a supervised run with every check, at another shape."""

import shutil
from pathlib import Path

import pytest

from tests.support.project import ROOT

pytestmark = pytest.mark.slow


def test_a_ddp_script_whose_flags_say_nothing(onboarding, frameworks_python):
    torchrun = Path(frameworks_python).with_name("torchrun")
    recipe = onboarding.run(
        torchrun, "--standalone", "--local-addr=127.0.0.1", "ddp.py", "--budget", "9000000"
    )
    assert recipe.launch.overrides == [
        "budget={{ stop_step + 1 if stop_step else 9000000 }}",  # it counts from 0
        "cadence={{ early_save or stop_step or 50000 }}",
        "chatter=1",
        "where={{ output_dir }}",
    ]
    assert (recipe.launch.resume, recipe.checkpoints.glob) == (["again={{ resume_path }}"], "net-*.pth")
    assert ("torch==2.13.0" in recipe.environment.packages, recipe.cpu, onboarding.to_do) == (True, True, [])
    assert "It passed a supervised run on 2 CPU ranks." in onboarding.said


def test_the_transformers_example_under_accelerate(onboarding, frameworks_python):
    shutil.copytree(ROOT / "examples/transformers/trainer", onboarding.release, dirs_exist_ok=True)
    accelerate = Path(frameworks_python).with_name("accelerate")
    flags = [
        "--output_dir",
        "out",
        "--use_cpu",
        "--max_steps",
        "12",
        "--save_steps",
        "4",
        "--logging_steps",
        "1",
    ]
    # These leave one twin to be proposed, and each costs a start.
    flags += ["--per_device_train_batch_size", "7", "--gradient_checkpointing"]
    recipe = onboarding.run(accelerate, "launch", "--cpu", "train.py", *flags)
    assert ("It passed a supervised run on 2 CPU ranks." in onboarding.said, onboarding.to_do) == (True, [])
    assert (recipe.logs.format, recipe.checkpoints.glob) == ("transformers", "checkpoint-*")
    assert recipe.launch.resume == ["resume_from_checkpoint={{ resume_path }}"]
    assert "trainer_state.json" in recipe.checkpoints.require
    assert {name: twin.expect for name, twin in recipe.twins.items()} == {"seed": "different"}
    assert recipe.environment.requirements == ["requirements.txt"]


def test_a_lightning_script_under_plain_python(onboarding, frameworks_python):
    recipe = onboarding.run(frameworks_python, "lit.py", "--length", "20", "--home", "logs")
    assert ("It passed a supervised run on 2 CPU ranks." in onboarding.said, onboarding.to_do) == (True, [])
    assert "cards={{ gpus_per_node }}" in recipe.launch.overrides
    assert (recipe.logs.format, recipe.launch.resume) == ("lightning", ["onward={{ resume_path }}"])
    assert recipe.checkpoints.glob == "lightning_logs/version_*/checkpoints/epoch=*-step=*.ckpt"
