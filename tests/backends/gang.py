"""What Kubernetes and ssh must both do beyond the contract, and the means to try it."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import Credentials
from seatrial.backends.gang.job_key import new_job_key
from seatrial.backends.gang.records import KEEPER, JobFolder
from seatrial.backends.tracker import Tracker
from seatrial.runs.attempt import Job
from tests.backends.contract import Contract, ending_of, request_for
from tests.recipes.checkouts import check_out_unirl
from tests.support.project import ROOT, until


def on_hosts(project, hosts, /, **section):
    """Make the project's runs span both hosts."""
    (project.folder / hosts.kind).symlink_to(ROOT / hosts.kind)
    config = hosts.config(export=["TOY_JOURNAL"], **section)
    del config["backend"]
    return project.configure(device="cpu", gpus=2, gpus_per_node=1, **config)


def report(project, hosts):
    return project.start("snakemake", "--profile", hosts.kind, "report")


@contextmanager
def on_a_terminal(project, *command):
    """Yield the command's process, and all that it has shown so far."""
    (ours, theirs), screen = pty.openpty(), bytearray()
    process = subprocess.Popen(
        command,
        cwd=project.folder,
        env=project.environment() | {"TERM": "xterm"},
        start_new_session=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    )
    os.close(theirs)

    def read():
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # it ends with an error
            while data := terminal.read(4096):
                screen.extend(data)

    threading.Thread(target=read, daemon=True).start()
    try:
        yield process, screen
    finally:
        process.kill()


def held_runs(project, *names):
    """Give the toy an experiment of each name, which waits after its first step until its file is removed."""
    for name in names:
        (project.folder / f"hold-{name}").touch()
    overrides = {name: [f"hold='{project.folder}/hold-{name}'"] for name in names}
    return project.change_recipe(experiments={name: {"floor": 3} for name in names}).configure(
        overrides=overrides
    )


def folder_of(project, name):
    return JobFolder(project.attempt(f"{name}-2gpu") / project.job_id(f"{name}-2gpu"))


def keeper(hosts, folder, index):
    (found,) = [
        each
        for each in hosts.processes(folder.path)
        if each.cmdline()[2:5] == [KEEPER, str(folder.path), str(index)]
    ]
    return found


def signal_tree(process, number):
    """Signal a keeper and all below it, as if its host had died or frozen."""
    tree = [process, *process.children(recursive=True)]
    for sent in dict.fromkeys([signal.SIGSTOP, number]):
        for each in tree:
            with suppress(psutil.NoSuchProcess):
                each.send_signal(sent)
    return tree


def blames(project):
    return {
        run["experiment"]: (run["verdict"], run["cause"], run["blame"]) for run in project.report()["runs"]
    }


def endings(*pairs):
    """Submit each request to its back end, all at once, and return the rows of their endings."""
    trackers, rows = [Tracker(backend) for backend, _ in pairs], {}
    for tracker, (_, request) in zip(trackers, pairs, strict=True):
        tracker.submit(request, lambda: False, lambda job: None)

    def advance():
        rows.update({each.request.token: each.ending.job for t in trackers for each in t.advance()})
        return len(rows) == len(pairs)

    until(advance)
    return [rows[request.token] for _, request in pairs]


def running(backend, request):
    job = backend.submit(request)
    until(lambda: backend.poll([job])[job.id].running)
    return job, JobFolder(job.folder)


class GangContract(Contract):
    """A subclass's module also supplies `hosts`."""

    def test_a_keeper_obeys_only_who_has_the_jobs_key_and_the_key_is_on_no_disk(
        self, backend, inside, tmp_path
    ):
        request = request_for(tmp_path, "sleep", "600", nodes=2)
        job, folder = running(backend, request)
        member, proof = folder.snapshot().started.members[1], tmp_path / "obeyed"
        order = (
            wire.RUN
            + json.dumps({"argv": ["touch", str(proof)], "node": "n", "first": 0, "count": 1}).encode()
        )

        with pytest.raises(ConnectionError, match="job's key"):
            Credentials(new_job_key()).connect(member.address, member.port)
        with socket.create_connection((member.address, member.port)) as stranger, suppress(OSError):
            stranger.sendall(len(order).to_bytes(4) + order)
            while stranger.recv(4096):
                pass
        assert not proof.exists()

        (command,) = until(keeper(inside, folder, 0).children)
        job_key = command.environ()[wire.KEY_VARIABLE]
        with closing(Credentials(job_key).connect(member.address, member.port)) as owner:
            owner.send(order)
            assert (owner.receive(), proof.exists()) == (wire.EXIT + b"0", True)
        secret = job_key.splitlines()[2]  # a line of the private key
        assert inside.processes(secret) == []
        backend.cancel(job)
        assert ending_of(backend, job, request).job.kind == "cancelled"
        assert [path for path in tmp_path.rglob("*") if path.is_file() and secret in path.read_text()] == []

    def test_ray_spans_both_nodes_and_ends_with_the_job(self, tmp_path, hub, hosts):
        # Ray is slow to start, and its resume is tried on Slurm.
        project = check_out_unirl(tmp_path / "work", hub).configure(checks={"resume": "off"})
        on_hosts(project, hosts).validate("stage")
        with hosts.entered():
            project.finish(report(project, hosts))
        (run,) = project.report()["runs"]
        assert (run["verdict"], run["iters"]) == ("PASS", 10), run["summary"]
        assert "workers on ['node-1', 'node-2']" in (project.attempt("grpo-2gpu") / "job.out").read_text()
        until(lambda: not hosts.processes("ray"), 30)


def survive_a_lost_pipeline(project, hosts, names):
    """Start the held runs, kill the pipeline once all are training, and check what `status` then says."""
    first = report(project, hosts)
    until(
        lambda: (
            first.poll() is not None or all(project.logged(f"{name}-2gpu", "Iteration 1") for name in names)
        )
    )
    assert first.poll() is None, first.log.read_text()
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    rows = json.loads(project.seatrial("status", "--json").output)["runs"]
    assert [(row["state"], row["job_id"]) for row in rows] == [
        ("RUNNING", Job.load(project.attempt(f"{name}-2gpu") / "job.json").id) for name in names
    ]


def check_the_results(project, hosts, failed):
    """No run had a twin, nothing is left, `judge` agrees, and another back end would train nothing."""
    runs = project.runs()
    assert sorted(project.journal.read_text().split()) == sorted(runs)
    assert {(run["backend"], run["nodes"], run["attempt"]) for run in runs.values()} == {(hosts.kind, 2, 1)}
    until(lambda: hosts.processes(project.folder) == [], 30)

    attempt = project.attempt(f"{failed}-2gpu")
    files = ["--out", attempt / "job.out", "--err", attempt / "job.err", "--sacct", attempt / "sacct.txt"]
    judged = json.loads(project.seatrial("judge", *files, "--json", code=1).output)
    assert judged["summary"] == runs[f"{failed}-2gpu"]["summary"]
    assert "Nothing to train" in project.seatrial("status", "--profile", "slurm").output


def retry_follow_and_cancel(project, hosts, name):
    """Retry a run that is still held, see it in the live table and with `logs`, and end it with `cancel`."""
    run = f"{name}-2gpu"
    with on_a_terminal(project, "seatrial", "retry", "--experiment", name) as (pipeline, screen):
        until(lambda: re.search(rf"{run} +training +1/3".encode(), screen) or pipeline.poll() is not None)
        assert pipeline.poll() is None, screen.decode()[-3000:]
        follower = project.start("seatrial", "logs", "--follow")
        until(lambda: "Rank 1 of 2" in follower.log.read_text())
        assert f"cancelled job {project.job_id(run, 2)}" in project.seatrial("cancel").output
        assert pipeline.wait(120) != 0
    assert "Iteration 1" in project.finish(follower).output
    record = json.loads((project.attempt(run, 2) / "run.json").read_text())
    assert (record["outcome"], record["reason"]) == ("interrupted", "cancelled by `seatrial cancel`")
    until(lambda: hosts.processes(project.folder) == [])
