"""Trainers inside real Apptainer containers."""

import os
import re

import certifi
import pytest

from tests.support.images import build_sif
from tests.support.project import Project, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build_sif(tmp_path_factory.mktemp("image"))


@pytest.mark.slurm
def test_the_reference_trainer_and_an_all_reduce_run_over_two_nodes(tmp_path, image, cluster_with):
    project = Project.with_torch(
        tmp_path / "work", SSL_CERT_FILE=os.environ.get("SSL_CERT_FILE", certifi.where())
    )
    site = {"container": {"runtime": "apptainer", "image": str(image)}}
    project.configure(experiments="E1", gpus=2, gpus_per_node=1, site=site, waive="exit_barrier")
    checks = {"resume": "off", "twins": "off", "metrics": "off"}
    project.configure(dataset={"audit": False}, checks=checks).use_cluster(cluster_with()).validate()
    run = project.runs()["E1-2gpu"]
    assert {check["name"]: check["status"] for check in run["checks"]}["updates"] == "pass"
    assert (run["verdict"], run["ranks_seen"]) == ("PASS", 2), run["summary"]
    assert "apptainer" in (project.attempt("E1-2gpu") / "command.txt").read_text()

    said = project.seatrial("doctor", "--on-nodes").output
    assert said.count("starts under apptainer") == 2
    assert re.search(r"All-reduce over 2 ranks on 2 node.*: [\d.]+ GB/s", said)


def test_variables_stacks_and_the_images_identity_hold_inside(toy, image, hold):
    site = {
        "container": {"image": str(image)},
        "variables": {"LD_LIBRARY_PATH": "/ours:<inherited>", "TEXT": "$(a) b"},
    }
    toy.variables["LD_LIBRARY_PATH"] = "/host/lib"
    toy.add_to_trainer(
        'log([os.path.exists("/etc/in-the-image"), *map(os.environ.get, ["TEXT", "LD_LIBRARY_PATH"])])'
    )
    hang = ["fault=hang", "fault_rank=1", "fault_step=3", "delay=0.3"]
    toy.configure(site=site, gpus=3, gpus_per_node=3, max_gpus_at_once=3, overrides={"E1": hang})
    command = toy.configure(supervisor={"watchdog": {"at_least": 5}}).begin()
    until(lambda: toy.logged("E1-3gpu", "Iteration 1"))
    image.chmod(0o755)  # its times change, and its content does not
    toy.finish(command)
    assert [(run["cause"], run["rank"]) for run in toy.report()["runs"]] == [("hang", 1), (None, None)]
    assert toy.logged("E2-3gpu", "[True, '$(a) b', '/ours:/image/lib")
    assert (toy.validate().trained, toy.lingering()) == ([], [])


def test_a_container_that_does_not_start_is_not_run_in_the_runtimes_words(toy, image):
    site = {"container": {"image": str(image), "mounts": ["/no/such/folder:/data"]}}
    assert toy.configure(experiments="E1", site=site).validate().trained == []
    run = toy.runs()["E1-1gpu"]
    assert (run["verdict"], run["blame"], "/no/such/folder" in run["summary"]) == ("NOT_RUN", "cluster", True)


def test_a_python_that_the_image_lacks_is_named_with_the_remedy(toy, image):
    site = {"container": {"image": str(image), "python": "/opt/absent/bin/python"}}
    assert toy.configure(experiments="E1", site=site).validate().trained == []
    run = toy.runs()["E1-1gpu"]
    assert (run["verdict"], "The image lacks /opt/absent/bin/python" in run["summary"]) == ("NOT_RUN", True)
    assert "`site.container.python`" in run["summary"]
