"""Transformers' own Trainer, known to the pipeline by a recipe file alone."""

from tests.support.project import ROOT, Project


def test_trainer_passes_and_then_fails_on_a_diverging_rate(tmp_path):
    project = Project(tmp_path / "work")
    project.configure(recipe=str(ROOT / "examples/transformers/recipe.yaml"), device="cpu").run()
    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"]) == ("PASS", 30), run["summary"]
    assert run["loss_min"] < run["loss_max"] - 0.5
    assert list(project.folder.glob("checkpoints/*/checkpoint-30/model.safetensors"))

    project.configure(overrides=["--learning-rate 1e30"]).run()
    assert project.verdicts() == {"count-1gpu": "nonfinite_loss"}
