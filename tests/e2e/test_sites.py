"""Slurm sites that are set up otherwise than the default test cluster."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.project import Project, until

pytestmark = pytest.mark.slurm
CORES = len(os.sched_getaffinity(0))


@pytest.fixture
def one(toy):
    return toy.configure(experiments="E1")


def fields(cluster, job):
    """Return a job's record. Slurm's versions spell a GPU as gres:gpu or as gres/gpu."""
    record = cluster("scontrol", "--oneliner", "show", "job", job).replace("gres/gpu", "gres:gpu")
    return dict(re.findall(r"(\w+)=(\S*)", record))


def test_a_site_without_accounting_passes_and_whole_nodes_give_every_rank_every_core(one, cluster_with):
    cluster = cluster_with("few-cores")
    one.add_to_trainer('log(f"cores={len(os.sched_getaffinity(0))}")')
    ran = one.configure(gpus=2, gpus_per_node=1).use_cluster(cluster, account=None, exclusive=True).validate()
    assert "through sbatch" in ran.output
    assert (one.verdicts(), "COMPLETED|0:0" in one.runs()["E1-2gpu"]["sacct"]) == ({"E1-2gpu": "PASS"}, True)
    assert (one.attempt("E1-2gpu") / "job.out").read_text().count(f"cores={CORES}") == 2


@pytest.mark.parametrize(("variants", "gres"), [((), "gres:gpu:8"), (("no-gres",), None)])
def test_a_run_with_all_of_a_nodes_gpus_takes_the_whole_node(one, cluster_with, variants, gres):
    cluster = cluster_with(*variants)
    one.change_recipe(cpus_per_gpu=2, dataset={}).configure(gpus=8, gpus_per_node=8, dataset=None)
    one.use_cluster(cluster, account=None)
    cluster("scontrol", "update", "partition=main", "state=down")
    command = one.configure(device=None).begin()
    asked = fields(cluster, job := one.job_id("E1-8gpu"))
    assert (asked["OverSubscribe"], asked.get("TresPerNode")) == ("NO", gres)
    assert asked.get("Exclusive") in (None, "NODE")  # newer versions of Slurm say it here
    cluster("scancel", job)
    one.finish(command)
    assert "CANCELLED" in one.runs()["E1-8gpu"]["summary"]


def test_a_run_whose_cores_are_on_one_socket_gets_its_gpus_on_both(one, cluster_with):
    one.add_to_trainer('log("GPUs: %d" % len(os.environ["SLURM_STEP_GPUS"].split(",")))')
    cluster = cluster_with("two-sockets")
    one.use_cluster(cluster, account=None, cpus_per_task=1, extra=["--gpus-per-node=6"]).validate()
    assert one.logged("E1-1gpu", "GPUs: 6")


def test_options_that_the_plugin_refuses_reach_training_and_transcoding_jobs(one, cluster):
    reservation = ["reservation=ML-Jan", "nodes=n3", "users=root", "starttime=now", "duration=10"]
    cluster("scontrol", "create", *reservation)
    try:
        extra = ["--gres=gpu:1", "--comment mine"]
        one.use_cluster(cluster, reservation="ML-Jan", memory=0, extra=extra, transcode_cpus=1)
        shutil.rmtree(one.cache / "datasets")
        ran = one.configure(dataset={"shard_size": 4, "audit": False}).validate()
        training = fields(cluster, one.job_id("E1-1gpu"))
        shard = fields(cluster, re.search(r"shard 1 of 2 is job (\d+)", ran.output)[1])
    finally:
        cluster("scontrol", "delete", reservation[0])
    assert one.verdicts() == {"E1-1gpu": "PASS"}
    wanted = ("Reservation", "Comment", "TresPerNode")
    assert [*map(training.get, wanted), training["MinMemoryNode"]] == ["ML-Jan", "mine", "gres:gpu:1", "0"]
    assert [*map(shard.get, wanted)] == ["ML-Jan", "mine", None]


def test_options_that_would_lose_the_job_are_refused_before_the_queue(one, cluster):
    one.variables["SBATCH_CLUSTERS"] = "other"
    said = one.use_cluster(cluster, extra=["--output=x.log", "-M far"]).validate(code="error").output
    assert all(words in said for words in ("sets --output itself", "cluster far", "cluster other"))
    assert not (one.results / "runs").exists()


def test_a_submit_limit_is_waited_out(toy, cluster, hold):
    cluster("sacctmgr", "-i", "modify", "qos", "quick", "set", "MaxSubmitJobsPerUser=1")
    try:
        toy.configure(overrides=[f"hold={hold}"]).use_cluster(cluster, qos="quick")
        command = toy.begin()
        until(lambda: "MaxSubmitJob" in command.log.read_text())
        hold.unlink()
        toy.finish(command)
    finally:
        cluster("sacctmgr", "-i", "modify", "qos", "quick", "set", "MaxSubmitJobsPerUser=-1")
    assert [(run["verdict"], run["attempt"]) for run in toy.report()["runs"]] == [("PASS", 1)] * 2


def test_the_early_signal_of_a_preemption_with_a_grace_time_blames_the_cluster(one, cluster_with, hold):
    cluster = cluster_with("grace-time")
    command = one.configure(gpus=2, overrides=[f"hold={hold}"]).use_cluster(cluster, nodelist="n2").begin()
    until(lambda: one.logged("E1-2gpu", "Iteration 1"))
    cluster(
        "sbatch", "--partition=urgent", "--nodelist=n2", "--exclusive", "--output=/dev/null", "--wrap=true"
    )
    one.finish(command)
    run = one.runs()["E1-2gpu"]
    assert (run["verdict"], run["cause"], run["blame"]) == ("FAIL", "preempted", "cluster")


def test_folders_with_odd_characters_work_and_the_trainer_gets_the_users_own_variables(one, cluster):
    one.folder = one.folder.rename(one.folder.with_name('my work\'s "dir"'))
    one.add_to_trainer('log([os.environ.get(f"{name}_NUM_THREADS") for name in ("OMP", "MKL", "OPENBLAS")])')
    one.variables["MKL_NUM_THREADS"] = "7"
    one.use_cluster(cluster).run()
    assert (one.verdicts(), one.logged("E1-1gpu", "[None, '7', None]")) == ({"E1-1gpu": "PASS"}, True)

    one.results.rename(one.folder / "results %j")
    assert one.configure(results_dir="results %j", overrides=["lr=0.2"]).validate().trained == ["E1-1gpu"]
    assert json.loads((one.folder / "results %j/report.json").read_text())["verdict"] == "PASS"


@pytest.fixture
def outside_tmp(hub):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Project.toy(Path(folder, "work"), hub).configure(experiments="E1", gpus=4)


def test_doctor_tells_what_the_nodes_have_and_which_folder_they_cannot_see(
    outside_tmp, cluster_with, tmp_path
):
    project = outside_tmp.use_cluster(cluster_with("private-tmp"))
    said = project.seatrial("doctor", "--on-nodes").output
    for words in ("Node n0a (host host-d)", "Node n1", "results_dir ok", "cannot import torch", "No problem"):
        assert words in said
    assert list(project.folder.glob("*/.seatrial-survey*")) == []
    project.validate()
    assert project.verdicts() == {"E1-4gpu": "PASS"}

    said = project.configure(checkpoint_dir=str(tmp_path)).seatrial("doctor", "--on-nodes", code=1).output
    assert f"`checkpoint_dir` ({tmp_path}) on n1: not seen" in said
    said = project.configure(results_dir=str(tmp_path / "r")).seatrial("doctor", "--on-nodes", code=1).output
    assert "cannot see or write to `results_dir`" in said
