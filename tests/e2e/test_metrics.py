"""Evaluations, event files and golden files, with the toy trainer."""

import json
import shutil

import pytest

from tests.support.events import write_events

pytestmark = pytest.mark.slow

LOAD = "import json, sys\nstep, weight = json.load(open(sys.argv[1] + '/state.json'))\n"


def test_an_evaluation_follows_the_training_and_a_changed_one_gets_a_small_job(toy):
    script = toy.folder / "evaluate.py"
    script.write_text(LOAD + "import shutil; shutil.rmtree(sys.argv[1])\nprint('score', weight)")
    toy.change_recipe(
        metrics={"score": {"pattern": r"score (?P<value>\S+)", "better": "higher"}},
        evaluate={"command": ["{{ python }}", str(script), "{{ checkpoint }}"]},
    )
    toy.configure(experiments="E1", gpus=2, expect={"score": {"min": 0.5}}).validate()
    assert toy.verdicts() == {"E1-2gpu": "PASS"}
    assert toy.runs()["E1-2gpu"]["metrics"] == {"score": pytest.approx(0.542)}
    assert (toy.attempt("E1-2gpu") / "metrics/evaluate/job.out").read_text().count("score") == 1
    toy.seatrial("golden", "--out", "golden.yaml")

    script.write_text(LOAD + "print('score', 0.95 * weight - 0.01)")
    assert toy.configure(baseline={"path": "golden.yaml", "gate": True}).validate().trained == []
    assert toy.verdicts() == {"E1-2gpu": "regression"}
    assert len(list(toy.results.glob("runs/E1-1gpu-evaluate-*/001"))) == 1
    toy.seatrial("golden", "--out", "golden.yaml")
    assert "value: 0.5049" in (toy.folder / "golden.yaml").read_text()

    script.write_text(LOAD + "{}['head.weight']")
    assert toy.validate().trained == []
    run = toy.runs()["E1-2gpu"]
    assert (run["cause"], "KeyError: 'head.weight'" in run["summary"]) == ("evaluation_failed", True)
    assert "Only runs that passed" in toy.seatrial("golden", "--out", "golden.yaml", code=2).output


def test_event_files_give_the_steps_the_loss_and_the_metrics_of_training_and_evaluation(toy, tmp_path):
    training = write_events(tmp_path / "a", train__loss=[3.1234567, 2.5e-7, 1e-9], reward=[1, 2, 3])
    evaluation = write_events(tmp_path / "b", success=[0.75])
    toy.add_to_trainer(f"import shutil; shutil.copy({str(training)!r}, out)")
    toy.change_recipe(
        logs={"tensorboard": "train/loss"},
        metrics={"reward": {"tensorboard": "reward"}, "success": {"tensorboard": "success"}},
        evaluate={"command": [shutil.which("cp"), str(evaluation), "{{ checkpoint }}"]},
    )
    toy.configure(experiments="E1").validate()
    run = toy.runs()["E1-1gpu"]
    assert (run["verdict"], run["iters"], run["step_seconds"]) == ("PASS", 3, 2), run["summary"]
    assert run["metrics"] == {"reward": 3, "success": 0.75}
    columns = json.loads((toy.attempt("E1-1gpu") / "steps.json").read_text())["columns"]
    assert columns["loss"] == [3.1234567, 2.5e-7, 1e-9]
