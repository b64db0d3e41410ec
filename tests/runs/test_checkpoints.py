import json
import os
import pickle
import zipfile
from types import SimpleNamespace

import pytest

from seatrial.config.launch import Checkpoints
from seatrial.runs.checkpoints import complete_checkpoints, prune

RULE = Checkpoints(glob="iter_*")


def distributed(folder):
    shards = {
        name: SimpleNamespace(relative_path=f"__{name}_0.distcp", offset=4, length=6) for name in (0, 1)
    }
    (folder / ".metadata").write_bytes(pickle.dumps(SimpleNamespace(storage_data=shards)))
    for shard in shards.values():
        (folder / shard.relative_path).write_bytes(bytes(10))
    return [folder / ".metadata", folder / "__1_0.distcp"]


def zipped(folder):
    with zipfile.ZipFile(folder / "model.pt", "w") as file:
        file.writestr("data.pkl", "weights")
    return [folder / "model.pt"]


def safetensors(folder):
    header = json.dumps({"w": {"data_offsets": [0, 16]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(16))
    return [folder / "model.safetensors"]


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
