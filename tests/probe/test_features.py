"""Likenesses of real bugs that came with a feature, so that no good release could show them."""

import pytest

from seatrial.config.load import resolve
from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.plan.matrix import make_plan
from tests.probe.conftest import PLANTED
from tests.probe.test_further_starts import result_of, run_job

pytestmark = pytest.mark.slow

RECIPE = Recipe(
    name="features",
    embedded=str(PLANTED),
    experiments={"A": {"floor": 4, "shapes": {1: {}, 2: {"tp": 2}}}},
    launch={"kind": "per_gpu", "command": ["features.py"], "overrides": ["out={{ output_dir }}"]},
    checkpoints={"glob": "ckpt_*"},
    logs={"steps": r"step (?P<step>\d+) loss (?P<loss>\S+)"},
    training={"resumes": False},
)


@pytest.fixture
def check(warm_torch, tmp_path_factory):
    def check(name, **config):
        folder = tmp_path_factory.mktemp("features")
        settings = Settings(
            device="cpu", results_dir=folder / "results", checkpoint_dir=folder / "output", **config
        )
        plan = make_plan(resolve(settings, RECIPE), RECIPE)
        return result_of(name, plan, [run_job(warm_torch, plan, run) for run in plan.runs])

    return check


def test_split_work_with_padded_shards_is_no_fault(check):
    result = check("gradients", gpus=[1, 2], overrides=["feature=padded_shards"])
    assert result.status == "pass", result.detail


@pytest.mark.parametrize(
    ("feature", "name", "status", "words"),
    [
        ("gathered_logits", "gradients", "fail", "all gradients are 2 times as large"),
        ("placeholder", "gradients", "fail", "the gradient of second.weight differs"),
        ("padded_shards", "gradients", "fail", "forward: first differs"),
        ("split_tokens", "gradients", "note", "forward: the input of first differs"),
        ("router", "replicas", "note", "router.weight"),
    ],
)
def test_a_bug_in_split_work_is_named_at_its_place(check, feature, name, status, words):
    result = check(name, gpus=[1, 2], overrides=[f"feature={feature}", "bug=1"])
    assert (result.status, words in result.detail) == (status, True), result.detail


@pytest.mark.parametrize(
    ("feature", "stage"),
    [
        ("rotary_kernel", "forward"),
        ("fused_loss", "loss"),
        ("prefetch", "gradients"),
        ("aligned_buffer", "update"),
    ],
)
def test_a_twin_fails_a_broken_feature_at_its_stage_and_not_a_sound_one(check, feature, stage):
    sound, broken = (check("twins", twins={feature: [f"feature={feature}", *bug]}) for bug in ([], ["bug=1"]))
    assert sound.status in ("pass", "note"), sound.detail
    assert (broken.cause, f"step 1, {stage}" in broken.detail) == ("twin_mismatch", True), broken.detail
