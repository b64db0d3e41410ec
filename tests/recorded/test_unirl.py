"""UniRL at 1a7b501 by the shipped recipe, with tiny random weights in two Ray actors on CPUs."""

from tests.recorded.recordings import judge, statuses


def test_the_probe_follows_training_inside_ray_actors(tmp_path):
    run = judge("unirl", tmp_path)["grpo-2gpu"]
    details = {check.name: check.detail for check in run.checks}

    assert run.judgement.verdict == "PASS"
    assert {statuses(run)[check] for check in ("checkpoint", "updates", "data", "memory")} == {"pass"}
    assert "2 of 2 ranks" in details["data"]
    assert "of 30 trained tensors changed in 20 updates" in details["updates"], (
        "the reward model is not trained"
    )
