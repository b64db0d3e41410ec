from types import SimpleNamespace

import pytest

from seatrial.errors import InputError
from seatrial.job.node.checks import NodeFacts, node_facts, node_problems
from seatrial.job.node.scratch import copy_dataset, home_with
from seatrial.runs.spec import NodeNeeds
from seatrial.runs.telemetry import Gpu

NEEDS = NodeNeeds(gpu_model="h100", driver="570.124.06", glibc="2.35", compute_capability="8.0", shm_gb=1)
H100 = Gpu("NVIDIA H100 80GB HBM3", 1, "9.0")
FIT = NodeFacts(node="n1", gpus=[H100] * 2, driver="580.9", glibc="2.36", shm_free=10**10)


def test_a_fit_node_has_no_problem():
    assert node_problems(FIT, NEEDS, 2) == []


def test_every_problem_of_a_node_is_named_at_once():
    node = NodeFacts(
        node="n1", gpus=[Gpu("Tesla V100", 1, "7.0")], driver="570.86.10", glibc="2.9", shm_free=64 << 20
    )
    causes = [problem.cause for problem in node_problems(node, NEEDS, 2)]
    assert causes == ["no_gpu", "driver_mismatch", "node_unfit", "node_unfit", "node_unfit", "shared_memory"]


def test_a_dataset_that_does_not_fit_on_the_node_is_not_copied(tmp_path):
    (tmp_path / "data").mkdir()
    with (tmp_path / "data/clip.mp4").open("wb") as sparse:
        sparse.truncate(15 << 40)
    with pytest.raises(InputError, match="node_local"):
        copy_dataset(tmp_path / "data", tmp_path / "copy", lambda: False)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_a_gpu_with_none_of_its_cores_stops_only_a_trainer_that_pins_its_ranks():
    class TwoSockets:
        driver, error = "580.9", None

        def describe(self):
            return [H100] * 2

        def cores(self):
            return [set(range(48)), set(range(48, 96))]

    task = SimpleNamespace(node="n1", spec=SimpleNamespace(surveyed={}))
    facts = node_facts(task, TwoSockets(), {"cores": list(range(16))})
    assert (facts.gpus_without_cores, node_problems(facts, NodeNeeds(), 2)) == ([1], [])
    (problem,) = node_problems(facts, NodeNeeds(gpu_affinity=True), 2)
    assert (problem.cause, "slurm.exclusive" in problem.message) == ("node_unfit", True)


def test_a_services_home_adds_files_and_hides_none_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "user").mkdir()
    (tmp_path / "user/.netrc").write_text("mine")
    home = home_with({".netrc": "", "new.yaml": "{}"}, tmp_path / "home")
    assert {path.name: path.read_text() for path in home.iterdir()} == {".netrc": "mine", "new.yaml": "{}"}
    assert [path.name for path in (tmp_path / "user").iterdir()] == [".netrc"]
