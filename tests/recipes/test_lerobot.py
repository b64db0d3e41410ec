"""lerobot's own training script, through the pipeline, on generated episodes."""

import pytest

from tests.recipes.packaged import lerobot_environment, outcomes, project_of

TINY_ACT = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 64, "chunk_size": 8, "n_action_steps": 8}
TINY_ACT |= {"n_encoder_layers": 1, "n_vae_encoder_layers": 1}


@pytest.mark.slow
def test_act_passes_at_two_shapes_and_its_loss_is_seen_to_count_the_padding(tmp_path):
    project = project_of(tmp_path / "work", "lerobot", lerobot_environment(), inside="src")
    overrides = ["batch_size=4", "num_workers=0", *(f"policy.{key}={size}" for key, size in TINY_ACT.items())]
    dataset = {"generate": {"clips": 8, "size": "64x64", "frames": 24}, "audit": False}
    project.configure(experiments=["act"], gpus=[1, 2], floors=10, overrides=overrides, dataset=dataset)
    project.validate()
    one, two = project.runs().values()
    for run in (one, two):
        assert run["verdict"] == "PASS", run["summary"]
        assert not {name: said for name, said in outcomes(run).items() if said[0] not in ("pass", "note")}
        assert [outcomes(run)[name][0] for name in ("checkpoint", "updates", "data", "settings")] == [
            "pass"
        ] * 4
    assert {"resume", "twins"} <= outcomes(one).keys()
    assert {"gradients", "replicas"} <= outcomes(two).keys()
    # This release does average its masked loss over all positions. A later one divides by the mask's sum.
    assert "divided by all positions" in outcomes(two)["objective"][1]
