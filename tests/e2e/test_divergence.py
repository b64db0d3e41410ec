"""A bug that the loss curve hides is found, and its layer named, by the commands that a user types."""

import json

import pytest

from tests.support.planted_project import planted
from tests.support.project import commit_all

pytestmark = pytest.mark.slow


def test_a_gate_names_the_layer_and_compare_sets_two_configs_side_by_side(tmp_path, frameworks_python):
    baseline = {"ref": "HEAD~1", "gate": True, "loss_tolerance": 0.05, "time_tolerance": 1000}
    config = {"gpus": [1], "baseline": baseline, "checks": {"resume": "off"}}
    project = planted(tmp_path / "work", "plain", ["plain"], frameworks_python, **config)
    source = project.release / "common.py"
    source.write_text(source.read_text().replace("norm(64)", "norm(64, eps=3e-3)"))
    commit_all(project.release)

    printed = project.run("report").output
    (run,) = project.report()["runs"]
    found = run["divergence"]
    assert (run["cause"], found["step"], found["stage"], found["where"]) == (
        "regression",
        1,
        "forward",
        "body.1",
    )
    assert [each["quantity"] for each in run["baseline"]["differences"] if each["beyond"]] == ["trace"]
    assert found["detail"] in printed
    assert "Difference in each module" in (project.folder / "results/report.html").read_text()

    (project.folder / "usual.yaml").write_text("gpus: [1]\n")
    (project.folder / "other.yaml").write_text("overrides: [case=one_group_at_rest]\n")
    shown = project.seatrial("compare", "usual.yaml", "other.yaml", "--json").output
    (pair,) = json.JSONDecoder().raw_decode(shown[shown.index("{") :])[0]["runs"]
    assert (pair["divergence"]["stage"], pair["divergence"]["where"]) == ("update", "body.0.weight")
