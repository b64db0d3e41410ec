"""What a job starts besides the training, and how a training ends."""

import shutil

import pytest

from tests.e2e.test_supervision import record

PREPARE = """
import os, sys
from pathlib import Path
with open(os.environ["TOY_JOURNAL"], "a") as journal:
    print("prepare", file=journal)
Path(sys.argv[1], "seed.bin").write_text(str(1 / int(sys.argv[2])))
"""


@pytest.fixture
def prepared_toy(toy):
    (toy.release / "prepare.py").write_text(PREPARE)
    toy.add_to_trainer("log(f\"seed {Path(os.environ['SEED'], 'seed.bin').read_text()}\")")
    command = ["{{ python }}", "prepare.py", "{{ output_dir }}", "{{ options.divisor }}"]
    toy.change_recipe(
        options={"divisor": 4}, variables={"SEED": "{{ prepared }}"}, prepare_once={"command": command}
    )
    return toy.configure(experiments="E1", checks={"resume": "off"})


def test_the_step_before_all_shapes_is_made_once_and_again_only_if_it_is_lost(prepared_toy):
    toy = prepared_toy.configure(gpus=[1, 2], ladder=False)
    assert toy.validate().trained == ["E1-1gpu", "E1-2gpu", "prepare"]
    assert toy.logged("E1-1gpu", "seed 0.25")
    assert toy.logged("E1-2gpu", "seed 0.25")

    (seed,) = toy.folder.glob("checkpoints/prepared/*/seed.bin")
    seed.unlink()
    assert toy.configure(gpus=[1, 2, 4], gpus_per_node=4).validate().trained == ["E1-4gpu", "prepare"]
    shutil.rmtree(seed.parent)
    assert toy.validate().trained == []
    assert set(toy.verdicts().values()) == {"PASS"}


def test_a_failure_in_the_step_before_all_shapes_fails_the_run_and_is_not_kept(prepared_toy):
    assert prepared_toy.configure(options={"divisor": 0}).validate().trained == ["prepare"]
    (run,) = prepared_toy.report()["runs"]
    assert (run["cause"], "ZeroDivisionError" in run["summary"]) == ("exception", True)
    assert not list(prepared_toy.folder.glob("checkpoints/prepared/E1-*"))


def test_a_trainer_may_end_by_itself_within_a_bound_and_a_crash_in_its_teardown_is_seen(toy):
    teardown = 'time.sleep(float(config["hold"]))\nassert fault != "teardown", "a bug in the teardown"\n'
    trainer = toy.release / "train.py"
    trainer.write_text(trainer.read_text() + teardown)
    overrides = {"E1": ["hold=6", "fault=teardown"], "E2": ["hold=0"]}
    toy.configure(overrides=overrides, checks={"resume": "off"}).validate()
    assert toy.verdicts() == {"E1-1gpu": "exception", "E2-1gpu": "PASS"}
    assert record(toy, "E2-1gpu")["trainer_exit_code"] == 0
