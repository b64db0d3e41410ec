import os

import pytest

from seatrial.config.launch import Checkpoints
from seatrial.runs.checkpoints import complete_checkpoints, prune
from tests.runs.tensor_samples import distributed, safetensors, zipped

RULE = Checkpoints(glob="iter_*")


def saved(tmp_path, step, write=zipped):
    (tmp_path / f"iter_{step}").mkdir(exist_ok=True)
    return write(tmp_path / f"iter_{step}")


@pytest.mark.parametrize("write", [distributed, zipped, safetensors])
@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, path.stat().st_size - 3)])
def test_a_missing_or_short_file_makes_a_checkpoint_incomplete(tmp_path, write, harm):
    for file in saved(tmp_path, 10, write):
        saved(tmp_path, 10, write)
        assert [found.step for found in complete_checkpoints(tmp_path, RULE)] == [10]
        harm(file)
        assert complete_checkpoints(tmp_path, RULE) == []


def test_a_checkpoint_that_the_trainer_has_not_announced_does_not_count(tmp_path):
    saved(tmp_path, 9), saved(tmp_path, 10)
    (tmp_path / "latest.txt").write_text("iter_9\n")
    rule = Checkpoints(glob="iter_*", pointer="latest.txt")
    assert [found.step for found in complete_checkpoints(tmp_path, rule)] == [9]


@pytest.mark.parametrize(("keep", "left"), [(0, []), (1, ["iter_10"]), (5, ["iter_10", "iter_9"])])
def test_retention_keeps_the_newest(tmp_path, keep, left):
    saved(tmp_path, 9), saved(tmp_path, 10)
    prune(tmp_path, RULE, keep)
    assert sorted(path.name for path in tmp_path.iterdir()) == left
