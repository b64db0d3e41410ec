"""Transformers' own Trainer, known to the pipeline by a recipe file alone."""

import json
from statistics import mean

import pytest

from tests.support.project import ROOT, Project


@pytest.mark.slow
def test_trainer_passes_and_then_fails_on_a_diverging_rate(tmp_path):
    project = Project.with_torch(tmp_path / "work")
    project.configure(
        recipe=str(ROOT / "examples/transformers/recipe.yaml"), device="cpu", checks={"twins": "off"}
    ).validate()
    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"]) == ("PASS", 30), run["summary"]
    columns = json.loads((project.attempt("count-1gpu") / "steps.json").read_text())["columns"]
    losses = [loss for loss in columns["loss"] if loss is not None]
    assert (len(losses), mean(losses[-5:]) < mean(losses[:5]) - 0.5) == (30, True)
    assert list(project.folder.glob("checkpoints/*/checkpoint-30/model.safetensors"))
    assert run["metrics"]["accuracy"] > 0.5  # one guess in 64 is right by chance

    project.configure(overrides=["--learning-rate 1e30"]).validate()
    assert project.verdicts() == {"count-1gpu": "nonfinite_loss"}
