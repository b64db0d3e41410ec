"""The pipeline on real Slurm daemons."""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.project import until

pytestmark = pytest.mark.slurm


@pytest.fixture
def node_local(toy, tmp_path):
    """The folder that the nodes copy the dataset into."""
    folder = tmp_path / "node local"
    toy.configure(dataset={"node_local": str(folder), "audit": False})
    return folder


def test_training_is_refused_on_the_login_node(toy):
    ran = toy.configure(slurm={"partition": "main"}).run(code=2)
    assert "snakemake --profile slurm report" in ran.output
    assert (ran.trained, ran.staged) == ([], set())


def test_a_request_that_slurm_would_refuse_queues_nothing(toy, cluster):
    toy.configure(gpus=[2, 12]).use_cluster(cluster, account="nobody")
    assert "Invalid account" in toy.validate(code="error").output
    assert not (toy.results / "runs").exists()


def test_gpus_are_asked_for_and_a_node_without_them_fails(toy, cluster):
    toy.configure(experiments="E1", gpus=4).use_cluster(cluster, qos="quick", time="1:30:00", cpus_per_gpu=3)
    # Seatrial may be installed under a path with a space, which the executor plugin does not quote.
    (toy.folder / "its env").symlink_to(sys.prefix)
    command = [str(toy.folder / "its env/bin/python"), "-m", "snakemake", "--profile", "slurm", "report"]
    assert toy.finish(toy.configure(device=None).start(*command)).trained == []
    run = toy.runs()["E1-4gpu"]
    assert (run["cause"], run["device"]) == ("no_gpu", "GPU")
    asked = cluster.accounted(run["job_id"], "Account,Partition,QOS,Timelimit,NNodes,NCPUS,AllocTRES").split(
        "|"
    )
    assert asked[:6] == ["trial", "main", "quick", "01:30:00", "2", "12"]
    assert "gres/gpu=4" in asked[6]


def test_slurm_kills_allocations_and_the_report_is_still_written(toy, cluster, hold, node_local):
    """One run is cancelled, one meets its real time limit, and one is stopped by us before that limit."""
    toy.configure(gpus=4, tier="fullrun", overrides=["delay=0.2"], supervisor={"stop_margin": 0})
    toy.use_cluster(cluster, time=1)
    command = toy.begin()
    until(lambda: toy.logged("E1-4gpu", "Saved checkpoint"))
    cluster("scancel", toy.job_id("E1-4gpu"))
    until(lambda: toy.logged("E2-4gpu", "Saved checkpoint"))
    cluster("scontrol", "update", f"job={toy.job_id('E2-4gpu')}", "endtime=now+2")
    until(lambda: "E1-4gpu: FAIL" in command.log.read_text())
    toy.finish(command)
    assert toy.verdicts() == {"E1-4gpu": "cancelled", "E2-4gpu": "PASS"}
    assert "TIMEOUT" in toy.runs()["E2-4gpu"]["sacct"]
    assert list(node_local.iterdir()) == []
    assert toy.validate().trained == []

    # On a busy machine the trainer may take most of the job's first half minute to start.
    toy.configure(experiments="E2", overrides=["delay=0.1"], supervisor={"stop_margin": 30}).validate()
    run = toy.runs()["E2-4gpu"]
    assert (run["verdict"], "COMPLETED" in run["sacct"], "wall clock" in run["summary"]) == (
        "PASS",
        True,
        True,
    )
    assert (toy.lingering(), list(node_local.iterdir())) == ([], [])


def test_agents_that_are_killed_outright_leave_no_dataset_on_the_nodes(toy, cluster, hold, node_local):
    toy.configure(experiments="E1", gpus=4, overrides=[f"hold={hold}"]).use_cluster(cluster)
    command = toy.begin()
    until(lambda: toy.logged("E1-4gpu", "Iteration 1"))
    assert len(list(node_local.rglob("*.mp4"))) == 8
    agent = ["-m", "seatrial.job.node.agent", str(toy.attempt("E1-4gpu"))]
    agents = [p for p in psutil.process_iter(["cmdline"]) if (p.info["cmdline"] or [])[1:4] == agent]
    assert len(agents) == 4
    for process in agents:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    toy.finish(command)
    assert (toy.verdicts(), list(node_local.iterdir())) == ({"E1-4gpu": "host_oom"}, [])


def test_ctrl_c_cancels_our_jobs_and_no_others(toy, cluster_with, hold):
    cluster = cluster_with("epilog")
    toy.configure(overrides=[f"hold={hold}"]).use_cluster(cluster, nodelist="n1", cpus_per_task=40)
    other = cluster("sbatch", "--parsable", "--output=/dev/null", "--nodelist=n2", "--wrap=sleep 600")
    command = toy.snakemake("report")
    ours = [toy.job_id(name) for name in ("E1-1gpu", "E2-1gpu")]
    until(lambda: toy.journal.read_text())
    os.killpg(command.pid, signal.SIGINT)
    until(lambda: "Stopping" in command.log.read_text())
    os.killpg(command.pid, signal.SIGINT)  # an impatient user
    until(lambda: "Interrupted" in command.log.read_text())
    assert cluster("squeue", "-h", "-o", "%i %T") == f"{other} RUNNING"
    assert "Traceback" not in toy.finish(command, code="error").output
    assert toy.lingering() == []
    states = cluster("squeue", "-h", "--states=all", "-j", ",".join(ours), "-o", "%T")
    assert states.split() == ["CANCELLED"] * 2

    hold.unlink()
    assert toy.validate().trained == ["E1-1gpu", "E2-1gpu"]
    assert set(toy.verdicts().values()) == {"PASS"}


def test_a_lost_shell_never_makes_a_twin(toy, cluster, closed_queue):
    first = toy.use_cluster(cluster).snakemake("report")
    ours = [toy.job_id(name) for name in ("E1-1gpu", "E2-1gpu")]
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    # As if the shell had died between sbatch and our note of the job's id.
    (toy.attempt("E2-1gpu") / "job.json").unlink()
    assert "PENDING" in toy.seatrial("status").output

    second = toy.snakemake("report")
    until(lambda: second.log.read_text().count("picking up") == 2)
    assert cluster.queue() == dict.fromkeys(ours, "PENDING")
    closed_queue()
    assert toy.finish(second).trained == ["E1-1gpu", "E2-1gpu"]
    assert [(run["job_id"], run["verdict"]) for run in toy.report()["runs"]] == [
        (job, "PASS") for job in ours
    ]


def test_every_run_is_queued_however_few_cores_snakemake_has(toy, cluster, closed_queue):
    toy.change_recipe(experiments={f"E{number}": {"floor": 3} for number in range(1, 8)})
    command = toy.use_cluster(cluster).snakemake("report")
    ours = [toy.job_id(f"E{number}-1gpu") for number in range(1, 8)]
    assert cluster.queue() == dict.fromkeys(ours, "PENDING")
    os.killpg(command.pid, signal.SIGINT)
    toy.finish(command, code="error")
    assert cluster.queue() == {}


def test_a_queued_job_trains_what_was_submitted_or_refuses(toy, cluster, closed_queue):
    command = toy.configure(experiments="E1", overrides=["lr=0.5"]).use_cluster(cluster).begin()
    toy.job_id("E1-1gpu")
    (toy.folder / "config/config.yaml").write_text("this is: [not even yaml")
    closed_queue()
    assert toy.finish(command).trained == ["E1-1gpu"]
    assert toy.runs()["E1-1gpu"]["first_loss"] == 1.0

    cluster("scontrol", "update", "partition=main", "state=down")
    command = toy.configure(overrides=None).begin()
    toy.job_id("E1-1gpu", 2)
    (toy.release / "new.py").write_text("print('untracked')")
    closed_queue()
    assert toy.finish(command).trained == []
    assert toy.verdicts() == {"E1-1gpu": "NOT_RUN"}
    assert "new.py" in toy.runs()["E1-1gpu"]["summary"]


@pytest.mark.parametrize("cause", ["node_failure", "preempted"])
def test_a_lost_node_is_retried_from_the_checkpoint_as_often_as_configured(toy, cluster, cause):
    hold = toy.folder / "hold"
    hold.mkdir()  # a file that an override names would be an input of the first attempt
    overrides = [f"hold={hold}", "fault_step=3", "save=2"]
    command = toy.configure(experiments="E2", retries=1, overrides=overrides).use_cluster(cluster).begin()
    until(lambda: toy.logged("E2-1gpu", "Saved checkpoint"))
    node = cluster("squeue", "-h", "-o", "%N", "-j", toy.job_id("E2-1gpu"))
    if cause == "preempted":
        cluster("srun", "--partition=urgent", f"--nodelist={node}", "--exclusive", "true")
    else:
        cluster("scontrol", "update", f"node={node}", "state=down", "reason=test")
    toy.job_id("E2-1gpu", 2)
    if cause == "node_failure":
        cluster("scontrol", "update", f"node={node}", "state=resume")
    until(lambda: toy.logged("E2-1gpu", "Resuming from iteration 2", 2))
    hold.rmdir()
    toy.finish(command)
    run = toy.runs()["E2-1gpu"]
    assert (run["verdict"], run["iters"], run["new_iters"], run["earlier"][0]["cause"]) == (
        "PASS",
        4,
        2,
        cause,
    )
    assert "Retried automatically" in " ".join(run["notes"])


def test_a_large_dataset_is_transcoded_in_shards_on_slurm(toy, cluster):
    toy.configure(experiments="E1").use_cluster(cluster, transcode_cpus=1)
    shutil.rmtree(toy.cache / "datasets")
    ran = toy.configure(dataset={"shard_size": 4, "audit": False}).validate("stage")
    assert "shard 2 of 2 is job" in ran.output
    assert len(list(toy.cache.glob("datasets/trees/*/*/*/*.mp4"))) == 8
