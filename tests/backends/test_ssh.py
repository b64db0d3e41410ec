"""The ssh back end, on two real sshd hosts."""

import re
import shutil
import signal
import subprocess
from dataclasses import replace

import pytest

from seatrial.backends.base import NoAnswerError, NotSubmittedError, QueueFullError, Resources
from seatrial.backends.ssh.host import list_slots
from seatrial.backends.ssh.openssh import OpenSsh, on_each
from seatrial.config.load import Sources
from seatrial.plan.matrix import load_plan
from tests.backends import gang
from tests.backends.contract import ending_of, request_for
from tests.support.hosts import running_hosts
from tests.support.project import until

pytestmark = pytest.mark.slow

NVIDIA_SMI = """#!/bin/sh
case $1 in
--query-gpu=*name) printf 'GPU-{node}-b, {percent}, {model}\\n' ;;
--query-gpu=*) printf '0, GPU-{node}-a, 0\\n1, GPU-{node}-b, {used}\\n2, GPU-{node}-c, 4\\n' ;;
*) printf '{programs}' ;;
esac
"""


def write_nvidia_smi(folder, node, used, programs="", model="NVIDIA H100 80GB HBM3", percent=0):
    text = NVIDIA_SMI.format(node=node, used=used, programs=programs, model=model, percent=percent)
    (folder / "nvidia-smi").write_text(text)
    (folder / "nvidia-smi").chmod(0o755)


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with running_hosts("ssh", tmp_path_factory.getbasetemp()) as started:
        # No GPU is real: node-1's second is held by a process, and node-2's by one that cannot be seen.
        write_nvidia_smi(started.folder / "node-1/bin", "node-1", 300, "GPU-node-1-b, 4242, python\\n")
        write_nvidia_smi(started.folder / "node-2/bin", "node-2", 70000)
        yield started


@pytest.fixture
def backend(inside):
    made = inside.backend()
    made.name, made.nodes = "ssh", 2
    yield made
    made.pool.ssh.close()


class TestContract(gang.GangContract):
    pass


def test_doctor_surveys_both_nodes(toy, inside):
    ran = gang.on_hosts(toy, inside).seatrial("doctor", "--on-nodes")
    assert sorted(re.findall(r"^Node (\S+)", ran.output, re.MULTILINE)) == ["node-1", "node-2"]
    assert ran.output.count("results_dir ok") == 2
    assert "No problem found" in ran.output


def test_shards_are_transcoded_as_jobs(toy, inside):
    shutil.rmtree(toy.cache / "datasets")
    gang.on_hosts(toy, inside, transcode_cpus=1).configure(backend=inside.kind)
    toy.configure(dataset={"shard_size": 4, "audit": False})
    ran = toy.validate("stage")
    assert len(set(re.findall(r"shard \d of 2 is job (seatrial-transcode\S+)", ran.output))) == 2
    assert len(list(toy.cache.glob("datasets/trees/*/*/*/*.mp4"))) == 8


def logins(hosts):
    return [(hosts.folder / f"log/node-{n}.log").read_text().count("Accepted publickey") for n in (1, 2)]


def test_runs_outlive_the_pipeline_and_its_connections_and_faults_get_their_causes(toy, inside):
    names = ["healthy", "crash", "supervisor", "second_host", "first_host", "cable"]
    gang.held_runs(gang.on_hosts(toy, inside, lost_seconds=8, hosts=[]), *names)
    toy.config["overrides"]["crash"] += ["fault=crash", "fault_rank=1"]
    toy.configure().variables["NODE_IP_LIST"] = "node-1:8,root@node-2:8"
    before = logins(inside)
    gang.survive_a_lost_pipeline(toy, inside, names)
    assert logins(inside) == [count + 1 for count in before]

    for session in inside.processes("sshd: root"):
        session.kill()
    folders = {name: gang.folder_of(toy, name) for name in names}
    for name in ("healthy", "crash"):
        (toy.folder / f"hold-{name}").unlink()
    (supervisor,) = [
        p for p in gang.keeper(inside, folders["supervisor"], 0).children() if "supervisor" in p.cmdline()[2]
    ]
    supervisor.kill()
    gang.signal_tree(gang.keeper(inside, folders["second_host"], 1), signal.SIGKILL)
    gang.signal_tree(gang.keeper(inside, folders["first_host"], 0), signal.SIGKILL)
    # With no pipeline to help, only the run that is still well keeps any process.
    for name in names[:-1]:
        until(
            lambda name=name: (
                not inside.processes(toy.attempt(f"{name}-2gpu")) + inside.processes(f"hold-{name}")
            ),
            60,
        )

    with inside.cable_cut("node-2"):
        ran = toy.finish(gang.report(toy, inside))
    assert ran.output.count("picking up") == len(names)
    assert gang.blames(toy) == {
        "healthy": ("PASS", None, None),
        "crash": ("FAIL", "exception", "release"),
        "supervisor": ("FAIL", "cancelled", "setup"),
        **dict.fromkeys(names[-3:], ("FAIL", "node_failure", "cluster")),
    }
    assert [toy.runs()[f"{name}-2gpu"]["node"] for name in names[-3:]] == ["node-2", "node-1", "node-2"]
    gang.check_the_results(toy, inside, failed="second_host")


def test_a_host_that_goes_silent_is_waited_for_and_then_taken_for_lost(inside, tmp_path, monkeypatch):
    monkeypatch.setattr("seatrial.backends.gang.records.HEARTBEAT_SECONDS", 2)
    monkeypatch.setattr("seatrial.backends.gang.ending.STOP_SECONDS", 0)
    options = [*inside.config()["ssh"]["options"], "-oConnectTimeout=2"]
    backend, request = (
        inside.backend(hosts="node-2", lost_seconds=3, options=options),
        request_for(tmp_path, "sleep", "600"),
    )
    job, folder = gang.running(backend, request)
    frozen = gang.signal_tree(gang.keeper(inside, folder, 0), signal.SIGSTOP)
    until(lambda: not folder.snapshot().has_heartbeat)
    assert backend.poll([job])[job.id].text == "RUNNING"

    backend.pool.ssh.close()
    with inside.cable_cut("node-2"):
        assert "node-2 does not answer" in backend.poll([job])[job.id].text
        with pytest.raises(NoAnswerError, match="node-2 cannot be reached"):
            backend.submit(other := request_for(tmp_path / "other", "true"))
        assert ending_of(backend, job, request).job.kind == "node_failure"
        with pytest.raises(NotSubmittedError, match="node-2 cannot be reached"):
            backend.submit(other)
        with pytest.raises(NoAnswerError, match="node-2 cannot be reached"):
            backend.ping(other.resources)
    for process in frozen:
        process.resume()
    until(lambda: not inside.processes(tmp_path))


def test_jobs_share_hosts_but_never_a_gpu_and_wait_their_turn(backend, inside, tmp_path):
    def job(name, nodes, gpus):
        request = request_for(tmp_path / name, "sleep", "600")
        return replace(request, resources=Resources(nodes, gpus, 1, 5))

    def gpus_of(folder):
        keepers = [gang.keeper(inside, folder, index) for index in range(folder.order.nodes)]
        return [(each.cmdline()[5], each.environ()["CUDA_VISIBLE_DEVICES"]) for each in keepers]

    pool, another_pipeline = (inside.backend(hosts="node-1,node-2") for _ in range(2))
    requests = [job("a", 1, 1), job("b", 2, 1), job("c", 1, 2)]
    (first, a), (second, b) = (gang.running(pool, request) for request in requests[:2])
    assert (gpus_of(a), gpus_of(b)) == ([("node-1", "0")], [("node-1", "2"), ("node-2", "0")])
    with pytest.raises(QueueFullError, match=r"2 GPUs free; on node-1, someone else is using GPU 1"):
        another_pipeline.submit(requests[2])

    pool.cancel(second)
    ending_of(pool, second, requests[1])
    until(lambda: not inside.processes(b.path))
    third, c = gang.running(another_pipeline, requests[2])
    assert gpus_of(c) == [("node-2", "0,2")]
    for each, request in ((first, requests[0]), (third, requests[2])):
        pool.cancel(each)
        ending_of(pool, each, request)


@pytest.mark.parametrize(
    ("model", "percent", "is_free"),
    [
        ("NVIDIA GH200 480GB", 0, True),
        ("NVIDIA GB200", 0, True),
        ("NVIDIA GB200", 97, False),
        ("NVIDIA B200", 0, False),
    ],
)
def test_memory_that_the_operating_system_holds_is_no_other_user(
    model, percent, is_free, tmp_path, monkeypatch
):
    write_nvidia_smi(tmp_path, "here", 70000, model=model, percent=percent)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [slot.is_free for slot in list_slots("gpu", None, 1)] == [True, is_free, True]


def answers_of(hosts, config, names):
    """Run a command on each name at once. The hosts' own rules are added to the file `config`."""
    config.write_text(f"{config.read_text()}Host *\n{(hosts.folder / 'ssh_config').read_text()}")
    ssh = OpenSsh(["-F", str(config)])
    try:
        return on_each(lambda name: ssh.run(name, ["echo", "here"]), names)
    finally:
        ssh.close()


def test_many_hosts_behind_one_jump_host_are_all_reached(inside, tmp_path):
    # Each address leads from the jump host to itself.
    (config := tmp_path / "config").write_text("Host 127.*\n ProxyJump node-1\n HostKeyAlias 10.78.1.1\n")
    answers = answers_of(inside, config, [f"127.0.0.{number}" for number in range(1, 33)])
    assert set(answers.values()) == {"here\n"}
    assert "MaxStartups" not in (inside.folder / "log/node-1.log").read_text()


def test_a_dropped_login_is_tried_again(inside, tmp_path):
    config, tries = tmp_path / "config", tmp_path / "tries"
    (tmp_path / "proxy").write_text(
        f'echo >>"{tries}"; [ $(wc -l <"{tries}") -gt 2 ] && exec ssh -F "{config}" -W 127.0.0.1:22 node-1'
    )
    config.write_text(f'Host busy\n ProxyCommand sh "{tmp_path}/proxy"\n HostKeyAlias 10.78.1.1\n')
    assert (answers_of(inside, config, ["busy"]), tries.read_text()) == ({"busy": "here\n"}, "\n" * 3)


def test_a_job_searches_the_folders_in_which_gke_mounts_the_driver(inside, tmp_path):
    for name in ("lib64", "bin"):
        (tmp_path / "layer/nvidia" / name).mkdir(parents=True)
    (sshd,) = inside.processes("node-2/sshd_config")
    on_the_host, layers = (
        ["nsenter", "--mount", f"--target={sshd.pid}"],
        f"lowerdir={tmp_path}/layer:/usr/local",
    )
    backend = inside.backend(hosts="node-2")
    request = request_for(tmp_path / "job", "printenv", "LD_LIBRARY_PATH", "PATH")
    subprocess.run([*on_the_host, "mount", "-t", "overlay", "-o", layers, "gke", "/usr/local"], check=True)
    try:
        ending_of(backend, backend.submit(request), request)
    finally:
        subprocess.run([*on_the_host, "umount", "--lazy", "--no-mtab", "/usr/local"], check=False)
    libraries, programs = request.log.read_text().splitlines()
    assert (libraries, programs.endswith(":/bin:/usr/local/nvidia/bin")) == ("/usr/local/nvidia/lib64", True)


def findings_for(project, hosts, monkeypatch, **values):
    monkeypatch.chdir(project.folder)
    plan = load_plan(Sources(values=values, profile="ssh"))
    backend = hosts.backend(**values["ssh"])
    try:
        return list(backend.check(plan, plan.runs))
    finally:
        backend.pool.ssh.close()


def test_preflight_names_every_hosts_problem_at_once(toy, inside, tmp_path, monkeypatch):
    # The machine's own config is not read, and every name stays on the test hosts' network.
    (config := tmp_path / "ssh_config").write_text(
        "Host unknown\n HostName 10.78.1.1\n HostKeyAlias unknown\n"
        "Host password\n HostName 10.78.2.1\n PubkeyAuthentication no\n"
        "Host off\n HostName 10.78.0.254\n"
        "Host again\n HostName 10.78.1.1\n"
        f"Host *\n{(inside.folder / 'ssh_config').read_text()}"
    )
    ssh = {"hosts": "node-1:3,node-2:22,unknown,password,off,again", "options": ["-F", str(config)]}
    found = findings_for(toy, inside, monkeypatch, ssh=ssh, device="gpu", gpus=12, gpus_per_node=3)
    expected = [
        "unknown: its host key is unknown",
        "password: it takes none of your keys, and ssh would have to ask for a password",
        "off cannot be reached",
        "node-2 is listed with 22 GPUs and has 3",
        "node-1 and again are the same machine",
        "On node-1, someone else is using GPU 1 (process 4242, python). Too few are left",
        "On node-2, someone else is using GPU 1 (70000 MiB are in use). Too few are left",
        "On again, someone else",
    ]
    assert [(f.text[: len(text)], f.blocks) for f, text in zip(found, expected, strict=True)] == [
        (text, True) for text in expected
    ]


def test_preflight_proves_that_the_folders_are_shared(toy, inside, tmp_path, monkeypatch):
    values = {"ssh": {"hosts": "node-1,node-2"}, "device": "cpu", "gpus": 2, "gpus_per_node": 1}
    assert findings_for(toy, inside, monkeypatch, **values) == []

    (sshd,) = inside.processes("node-2/sshd_config")
    on_the_host = ["nsenter", "--mount", f"--target={sshd.pid}"]
    subprocess.run([*on_the_host, "mount", "-t", "tmpfs", "own", toy.results], check=True)
    try:
        (finding,) = findings_for(toy, inside, monkeypatch, **values)
    finally:
        subprocess.run([*on_the_host, "umount", "--no-mtab", toy.results], check=False)
    assert finding.text.startswith(
        f"On node-2, `results_dir` ({toy.results}) is not shared with this machine."
    )
    assert not list(toy.folder.rglob(".seatrial-witness*"))
