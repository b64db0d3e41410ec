"""Which environment a plan asks for, and whose folders Seatrial builds in."""

import pytest

from seatrial import owned
from seatrial.config.load import Sources
from seatrial.inputs.environment.building import stage_environment
from seatrial.inputs.environment.request import EnvironmentRecord, our_environments
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan


@pytest.fixture
def inputs(new_toy, monkeypatch):
    """Each call reads the toy project anew."""
    monkeypatch.chdir(new_toy.folder)
    for name, value in new_toy.variables.items():
        monkeypatch.setenv(name, value)
    return lambda: Inputs(load_plan(Sources()))


def test_a_pin_from_before_includes_were_followed_counts_and_is_migrated_once(new_toy, inputs):
    (new_toy.release / "requirements.txt").write_text("-r base.txt\n")
    earlier = inputs().trainer
    EnvironmentRecord(key=earlier.key, packages={"tinydep": "1.0"}).save(earlier.record_file)
    (new_toy.release / "base.txt").write_text("tinydep\n")
    assert inputs().environment == EnvironmentRecord(key=inputs().trainer.key, packages={"tinydep": "1.0"})

    inputs().store()
    assert inputs().environment.packages == {"tinydep": "1.0"} and not earlier.record_file.exists()
    (new_toy.release / "base.txt").write_text("otherdep\n")
    assert inputs().environment is None


def test_an_unmarked_environment_is_repaired_if_it_has_our_seal_and_else_left_alone(new_toy, inputs):
    stage_environment(inputs().trainer)
    [folder] = our_environments(new_toy.cache)
    mark, module = folder.with_name(f".{folder.name}{owned.MARK}"), next(folder.rglob("tinydep.py"))
    mark.unlink()
    module.write_text("cut")
    stage_environment(inputs().trainer)
    assert (our_environments(new_toy.cache), module.read_text()) == ([folder], "SCALE = 100_000\n")

    mark.unlink()
    (folder / "seatrial-seal.json").unlink()
    (folder / "theirs").touch()
    stage_environment(inputs().trainer)
    assert our_environments(new_toy.cache) == [folder.with_name(f"{folder.name}-2")]
    assert (folder / "theirs").exists() and not inputs().environment_lacks
