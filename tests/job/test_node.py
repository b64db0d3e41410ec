from dataclasses import replace

import pytest

from seatrial.errors import InputError
from seatrial.job.node.checks import NodeFacts, node_problems
from seatrial.job.node.scratch import copy_dataset
from seatrial.runs.spec import NodeNeeds
from seatrial.runs.telemetry import Gpu

NEEDS = NodeNeeds(gpu_model="h100", driver="570.124.06", glibc="2.35", compute_capability="8.0", shm_gb=1)
FIT = NodeFacts("n1", [Gpu("NVIDIA H100 80GB HBM3", 1, "9.0")] * 2, "580.9", None, "2.36", 10**10)


def test_a_fit_node_has_no_problem():
    assert node_problems(FIT, NEEDS, 2) == []


def test_every_problem_of_a_node_is_named_at_once():
    node = replace(
        FIT, gpus=[Gpu("Tesla V100", 1, "7.0")], driver="570.86.10", glibc="2.9", shm_free=64 << 20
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
