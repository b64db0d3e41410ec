"""TRL's own scripts, through the pipeline."""

import pytest

from tests.recipes.packaged import outcomes, project_of, tiny_language_model, trl_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def trl(tmp_path, hub):
    hub.put("tiny/llama", tiny_language_model())
    project = project_of(tmp_path / "work", "trl", trl_environment(), HF_ENDPOINT=hub.url)
    return project.configure(options={"model": "tiny/llama"}, overrides=["learning_rate=1e-3"], floors=10)


def assert_passes_every_check(run):
    assert run["verdict"] == "PASS", run["summary"]
    assert not {name: said for name, said in outcomes(run).items() if said[0] != "pass"}


def test_fine_tuning_passes_every_check_at_two_shapes(trl):
    trl.configure(experiments=["sft"], gpus=[1, 2], twins={"recomputation": "off", "seed": "off"}).validate()
    one, two = trl.runs().values()
    assert_passes_every_check(one)
    assert_passes_every_check(two)
    assert {"resume", "twins", "start"} <= outcomes(one).keys()
    assert {"gradients", "replicas"} <= outcomes(two).keys()
    assert "The loss follows `labels`" in outcomes(two)["objective"][1]
    assert "the declared 16 samples" in outcomes(two)["settings"][1]


def test_grpo_passes_every_check(trl):
    trl.configure(experiments=["grpo"], gpus=[1], twins={"recomputation": "off"}).validate()
    (run,) = trl.runs().values()
    assert_passes_every_check(run)
    assert {"data", "resume", "twins"} <= outcomes(run).keys()
    assert 0 < run["metrics"]["reward"] <= 1
