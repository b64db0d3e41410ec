"""Preflight refuses a staged dataset that a shipped recipe's loader would fail on, or read twice."""

import pytest

from seatrial.datasets import staging
from seatrial.inputs.inventory import Inputs
from seatrial.preflight.trainer import clips
from tests.recipes.test_commands import plan_of


@pytest.fixture
def findings(tmp_path):
    def stage_and_inspect(recipe, dataset, **values):
        folders = {f"{name}_dir": str(tmp_path / name) for name in ("cache", "results")}
        plan = plan_of(recipe, dataset=dataset | {"audit": False}, **folders, **values)
        request = Inputs(plan).dataset_request
        for shard in range(staging.prepare(request, cores=1)):
            staging.transcode_shard(request, shard, cores=1)
        staging.finish(request, cores=1)
        return list(clips(Inputs(plan), plan.runs))

    return stage_and_inspect


def test_groot_needs_a_shard_for_each_rank_and_wants_one_for_each_worker(findings):
    episodes = {"generate": {"clips": 2, "size": "64x64", "frames": 31}}  # 32 samples of 16 actions

    (refusal,) = findings("groot", episodes, gpus=2)
    assert refusal.blocks and "makes 1 shard" in refusal.text and "shard-size=2 " in refusal.text
    assert findings("groot", episodes, gpus=2, overrides=["shard-size=2"]) == []

    (warning,) = findings("groot", episodes, gpus=2, overrides=["shard_size=16"])
    assert not warning.blocks and "makes 2 shards" in warning.text and "16 loader workers" in warning.text


def test_omnidreams_is_given_no_av1(findings):
    scenes = {"generate": {"clips": 2, "size": "64x64", "frames": 93}}
    one_gpu = {"experiments": "E1", "gpus": 1, "allow_unsupported": True}

    (refusal,) = findings("omnidreams", scenes | {"transcode": False}, **one_gpu)
    assert refusal.blocks and "videos in av1, which the trainer cannot decode" in refusal.text
    assert findings("omnidreams", scenes, **one_gpu) == []
