"""Direct srun and Ray, each through its shipped recipe, over two nodes of the test cluster."""

import re

import pytest

from tests.recipes.checkouts import check_out, check_out_unirl, contents, processes_in
from tests.support.project import Project

pytestmark = pytest.mark.slurm


def test_one_task_for_each_gpu_forms_one_world(tmp_path, cluster):
    project = check_out(Project.with_torch(tmp_path / "work"), "vjepa2").configure(
        gpus=2,
        gpus_per_node=1,
        floors=25,
        checks={"twins": "off"},
        overrides=["data.batch_size=2"],
        options={"flops_per_sample": "1e9"},
        dataset={"generate": {"clips": 4, "size": "64x64", "frames": 4}, "audit": False},
    )
    before = contents(project.release)
    project.use_cluster(cluster).validate()

    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"] >= 25) == ("PASS", True), run["summary"]
    assert (run["samples_per_step"], run["flops_per_step"]) == (4, 4e9)
    log = (project.attempt("pretrain-2gpu") / "job.out").read_text()
    assert len(set(re.findall(r"world-size\) \d/2 on (n\w+)", log))) == 2
    assert contents(project.release) == before
    assert not processes_in(project.release)

    refused = project.configure(overrides=["data.batch_size=3"]).validate(code="error")
    assert "needs 6 usable clips, and the dataset has 4" in refused.output


def test_ray_spans_the_allocation_and_ends_with_it(tmp_path, hub, cluster):
    project = check_out_unirl(tmp_path / "work", hub).configure(gpus=2, gpus_per_node=1)
    before = contents(project.release)
    project.use_cluster(cluster).validate()

    (run,) = project.report()["runs"]
    assert (run["verdict"], run["iters"]) == ("PASS", 10), run["summary"]
    log = (project.attempt("grpo-2gpu") / "job.out").read_text()
    assert len(set(re.search(r"workers on \['(n\w+)', '(n\w+)'\]", log).groups())) == 2
    assert contents(project.release) == before
    assert not processes_in(project.release)
    assert "the services' HOME has ray_bootstrap_config.yaml: True" in log
    assert f"the token {'*' * 64} is on a command line: False" in log
    assert "a wrong token is refused: True" in log
    assert list(project.cache.glob("envs/*/lib/*/site-packages/tqdm")), "the extras are installed"

    # 12 samples in the checkout's own config; the recipe's 768 would have divided.
    refused = project.configure(gpus=4).validate(code="error")
    assert "12 samples do not divide into 2 updates on each of 4 GPUs" in refused.output
