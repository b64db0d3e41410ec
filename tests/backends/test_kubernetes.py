"""The Kubernetes back end, on a real cluster of two nodes, with only the rights of the shipped Role."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
import yaml

from seatrial.backends.base import NoAnswerError, Resources
from seatrial.backends.kubernetes.api import Api
from seatrial.config.load import Sources
from seatrial.plan.matrix import load_plan
from tests.backends import gang
from tests.backends.contract import ending_of, request_for
from tests.support.hosts import running_hosts
from tests.support.project import ROOT, until

pytestmark = pytest.mark.slow

OURS = "--selector=app.kubernetes.io/managed-by=seatrial"
EVERY_KIND = "jobs,pods,services,secrets"
HUNGRY = 'if config["experiment"] == "oom" and rank == 1:\n    hoard = b"x" * (2 << 30)'


def named(kind, name, namespace=None, api="v1", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with running_hosts("kubernetes", tmp_path_factory.getbasetemp()) as started:
        kubectl = started.kubectl
        kubectl("create", "--validate=false", "--filename", ROOT / "config/kubernetes-role.yaml")
        kubectl("create", "rolebinding", "user", "--role=seatrial", "--serviceaccount=default:user")
        started.apply(
            named("ServiceAccount", "user"),
            named("Namespace", "small"),
            named("ResourceQuota", "none", "small", spec={"hard": {"pods": "0"}}),
            named("PriorityClass", "urgent", api="scheduling.k8s.io/v1", value=1000),
        )
        kubectl("config", "set-credentials", "user", f"--token={kubectl('create', 'token', 'user')}")
        kubectl("config", "set-context", "user", "--cluster=test", "--user=user")
        with (started.folder / "config.yaml").open("a") as config:
            config.write("  context: user\n")
        # Resources that only the scheduler believes in.
        for node, amounts in {
            "node-1": {"rare": "1", "card": "2"},
            "node-2": {"card": "1", "seat": "1"},
        }.items():
            status = {"capacity": {f"example.com/{name}": count for name, count in amounts.items()}}
            kubectl("patch", "node", node, "--subresource=status", "--patch", json.dumps({"status": status}))
        until(
            lambda: all(
                "example.com/card" in node["status"]["allocatable"] for node in started.objects("nodes")
            )
        )
        yield started


@pytest.fixture
def backend(inside):
    made = inside.backend()
    made.name, made.nodes = "kubernetes", 2
    return made


class TestContract(gang.GangContract):
    pass


def pods_of(hosts, job_id):
    """Return the job's pods in the order of their indices."""
    pods = hosts.objects("pods", f"--selector=seatrial/job={job_id}")
    return sorted(pods, key=lambda pod: pod["metadata"]["name"])


def define(hosts, kind, group, version):
    """Give the cluster a custom resource, without the controller that would act on it."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    hosts.apply(
        named("CustomResourceDefinition", f"{plural}.{group}", api="apiextensions.k8s.io/v1", spec=spec)
    )
    hosts.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


def assert_nothing_is_left(hosts):
    until(lambda: not hosts.objects(EVERY_KIND, OURS, "--all-namespaces"), 60)


def test_runs_outlive_the_pipeline_and_faults_get_their_causes(toy, inside):
    names = ["healthy", "oom", "evicted", "deleted", "suspended", "cable"]
    gang.held_runs(gang.on_hosts(toy, inside, lost_seconds=8, memory="1Mi", memory_limit="700Mi"), *names)
    toy.config["overrides"]["oom"] += ["save=100"]
    toy.add_to_trainer(HUNGRY).add_to_trainer('assert os.environ["WANDB_API_KEY"][::-1] == "terces-a"')
    toy.configure()
    toy.variables["WANDB_API_KEY"] = "a-secret"
    inside.apply(named("Secret", "of-someone-else"))
    gang.survive_a_lost_pipeline(toy, inside, names)
    assert "a-secret" not in json.dumps(inside.objects("jobs,pods"))

    ids = {name: toy.job_id(f"{name}-2gpu") for name in names}
    first_pod, second_pod = (
        pods_of(inside, ids[name])[index] for index, name in enumerate(("evicted", "deleted"))
    )
    for name in ("healthy", "oom"):
        (toy.folder / f"hold-{name}").unlink()
    eviction = named("Eviction", first_pod["metadata"]["name"], api="policy/v1")
    path = f"/api/v1/namespaces/default/pods/{first_pod['metadata']['name']}/eviction"
    inside.kubectl("create", "--raw", path, "--filename=-", text=json.dumps(eviction))
    inside.kubectl("delete", "pod", second_pod["metadata"]["name"], "--wait=false")
    inside.kubectl("patch", "job", ids["suspended"], "--patch", '{"spec": {"suspend": true}}')
    # With no pipeline to help, only the run that is still well keeps any node.
    running = ["--field-selector=status.phase=Running", OURS]
    until(
        lambda: (
            {pod["metadata"]["labels"]["seatrial/job"] for pod in inside.objects("pods", *running)}
            == {ids["cable"]}
        )
    )
    # Kueue would let the job in again, and that must not train a second time.
    inside.kubectl("patch", "job", ids["suspended"], "--patch", '{"spec": {"suspend": false}}')

    cut_off = pods_of(inside, ids["cable"])[1]["spec"]["nodeName"]
    until(lambda: {pod["status"]["phase"] for pod in pods_of(inside, ids["suspended"])} == {"Failed"})
    with inside.cable_cut(cut_off):
        ran = toy.finish(gang.report(toy, inside))
    assert ran.output.count("picking up") == len(names)
    assert gang.blames(toy) == {
        "healthy": ("PASS", None, None),
        "oom": ("FAIL", "host_oom", "setup"),
        "evicted": ("FAIL", "preempted", "cluster"),
        "deleted": ("FAIL", "cancelled", "setup"),
        "suspended": ("FAIL", "preempted", "cluster"),
        "cable": ("FAIL", "node_failure", "cluster"),
    }
    nodes = [toy.runs()[f"{name}-2gpu"]["node"] for name in ("evicted", "deleted", "cable")]
    assert nodes == [first_pod["spec"]["nodeName"], second_pod["spec"]["nodeName"], cut_off]
    assert "OOMKilled" in toy.runs()["oom-2gpu"]["summary"]
    assert "PodFailurePolicy" in (gang.folder_of(toy, "evicted").path / "kubernetes.json").read_text()
    assert [
        path for path in toy.results.rglob("*") if path.is_file() and b"a-secret" in path.read_bytes()
    ] == []
    gang.check_the_results(toy, inside, failed="evicted")
    gang.retry_follow_and_cancel(toy, inside, "cable")
    assert_nothing_is_left(inside)
    assert [secret["metadata"]["name"] for secret in inside.objects("secrets")] == ["of-someone-else"]


def test_a_job_that_cannot_start_is_given_up_with_its_cause(inside, tmp_path, monkeypatch):
    monkeypatch.setattr("seatrial.backends.kubernetes.starting.SHORT_SECONDS", 2)
    small = {"context": "admin", "namespace": "small", "queue_seconds": 2}
    cases = [
        ("image_pull", "cannot be pulled", 1, {"image": "localhost/absent:1"}),
        ("no_node_fits", "didn't match", 2, {"node_selector": {"pool": "absent"}}),
        ("quota_exceeded", "exceeded quota: none", 2, small),
        ("pod_failed", 'serviceaccount "absent" not found', 1, {"service_account": "absent"}),
        ("pod_failed", "could not run Seatrial", 1, {"claims": {}}),
    ]
    pairs = [
        (inside.backend(**section), request_for(tmp_path / str(number), "true", nodes=nodes))
        for number, (_, _, nodes, section) in enumerate(cases)
    ]
    for row, (cause, words, _, _) in zip(gang.endings(*pairs), cases, strict=True):
        assert (row.cause, words in row.detail) == (cause, True), row
    assert_nothing_is_left(inside)


def test_half_a_job_is_not_run_and_frees_its_node_even_with_no_pipeline(toy, inside, tmp_path):
    unwatched = inside.backend(resources={"example.com/seat": 1}, start_seconds=2)
    job = unwatched.submit(request := request_for(tmp_path / "unwatched", "true", nodes=2))

    gang.on_hosts(toy, inside, resources={"example.com/rare": 1}, start_seconds=6)
    toy.configure(experiments="E1", backend="kubernetes").validate()
    assert gang.blames(toy) == {"E1": ("NOT_RUN", "partly_scheduled", "cluster")}
    assert "only 1 of its 2 pods have a node" in toy.report()["runs"][0]["summary"]

    until(lambda: any(job.folder.glob("end-*.json")))
    until(lambda: not inside.objects("pods", OURS, "--field-selector=status.phase=Running"))
    row = ending_of(inside.backend(), job, request).job
    assert (row.cause, "never started, so the rest were freed" in row.detail) == ("partly_scheduled", True)
    assert_nothing_is_left(inside)


def test_jobs_that_do_not_fit_together_take_turns_and_one_poll_serves_all(inside, tmp_path, monkeypatch):
    backend = inside.backend(resources={"example.com/card": 1}, start_seconds=600)
    requests = [request_for(tmp_path / name, "sleep", "600", nodes=2) for name in "abc"]
    jobs = [backend.submit(request) for request in requests]

    def texts():
        return [state.text for state in backend.poll(jobs).values()]

    until(lambda: texts()[0] == "RUNNING" and "only 1 of its 2 pods" in texts()[1])
    assert texts()[2] == "PENDING (behind another of these jobs)"
    for starter in backend._starters.values():
        starter.waiting = starter.waiting[0], -1e9  # its time is up
    until(lambda: "behind another" in texts()[1] and not pods_of(inside, jobs[1].id))

    calls, call = [], Api.call
    monkeypatch.setattr(Api, "call", lambda *words, **query: calls.append(words[2]) or call(*words, **query))
    inside.backend().poll(jobs)
    assert [path for path in calls if path != "events"] == ["jobs", "pods"]

    for index in (2, 0):
        backend.cancel(jobs[index])
    until(lambda: texts() == ["RUNNING"])
    backend.cancel(jobs[1])
    assert [ending_of(backend, *pair).job.kind for pair in zip(jobs, requests, strict=True)] == [
        "cancelled"
    ] * 3


def test_deadlines_and_preemption(inside, tmp_path):
    def request(name, minutes=5):
        return replace(request_for(tmp_path / name, "sleep", "600"), resources=Resources(1, 0, 1, minutes))

    seated, victim = inside.backend(resources={"example.com/seat": 1}), request("victim")
    preempted, _ = gang.running(seated, victim)
    urgent = inside.backend(resources={"example.com/seat": 1}, priority_class="urgent")
    rows = gang.endings(
        (inside.backend(), request("ours", minutes=0)),
        (inside.backend(job_patch={"spec": {"activeDeadlineSeconds": "6"}}), request("of the job")),
        (inside.backend(patch={"spec": {"activeDeadlineSeconds": "6"}}), request("of the pod")),
        (urgent, replace(request("urgent"), command=["true"])),
    )
    assert [(row.kind, row.is_clean) for row in rows] == [("time_limit", True)] * 3 + [("completed", True)]
    assert ending_of(seated, preempted, victim).job.cause == "preempted"


def test_a_silent_api_server_ends_no_job_and_a_changed_config_loses_none(
    backend, inside, tmp_path, monkeypatch
):
    request = request_for(
        tmp_path, "sh", "-c", "until [ -e done ]; do sleep 0.1; done; getent hosts $(hostname -f)", nodes=2
    )
    job, folder = gang.running(backend, request)
    assert inside.backend(namespace="small", context="admin").poll([job])[job.id].running
    monkeypatch.setattr("seatrial.backends.kubernetes.api._READ_SECONDS", 1)
    (server,) = inside.processes("--etcd-servers")
    server.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(NoAnswerError, match="does not answer"):
            backend.poll([job])
        (tmp_path / "done").touch()
        until(folder.end_file(0).exists)
    finally:
        server.resume()
    monkeypatch.undo()
    assert ending_of(backend, job, request).job.is_clean
    assert f"{job.id}-0.{job.id}.default.svc.cluster.local" in request.log.read_text()


def findings_for(project, hosts, monkeypatch, **section):
    monkeypatch.chdir(project.folder)
    values = hosts.config(**section) | {"device": "cpu", "gpus": 2, "gpus_per_node": 1}
    plan = load_plan(Sources(values=values))
    return "\n".join(finding.text for finding in hosts.backend(**section).check(plan, plan.runs))


def test_preflight_finds_what_would_keep_a_job_from_starting(toy, inside, tmp_path_factory, monkeypatch):
    def found(**section):
        return findings_for(toy, inside, monkeypatch, **section)

    text = found(namespace="small", claims={})
    assert "In the namespace small you may not: create jobs, list jobs" in text
    assert f"`results_dir` ({toy.results}) is on none of the pods' volumes" in text
    text = found(context="admin", namespace="small", resources={"example.com/rare": 1})
    assert "A run needs 2 of pods, and the quota none allows 0" in text
    assert "example.com/rare: 1, and the nodes that it may use hold 1 such" in text
    assert "There is no namespace absent" in found(context="admin", namespace="absent")
    assert 'unknown field "spec.template.spec.hostNetwrk"' in found(patch={"spec": {"hostNetwrk": "true"}})
    assert "The cluster has no PyTorchJob" in found(kind="pytorchjob")
    assert "no context 'absent'. It has: admin, user" in found(context="absent")
    assert "the image cannot be pulled" in found(image="localhost/absent:1", start_seconds=2)

    # The claim is mounted at the right path, and is another volume.
    own = {"volumes": [{"name": "own", "emptyDir": {}}]}
    own["containers"] = [
        {"name": "pytorch", "volumeMounts": [{"name": "own", "mountPath": str(toy.results)}]}
    ]
    assert f"`results_dir` ({toy.results}) is not shared with this machine" in found(patch={"spec": own})
    assert_nothing_is_left(inside)


@contextmanager
def in_force(hosts, kind, spec):
    hosts.apply(named(kind, "policy", spec=spec))
    try:
        yield
    finally:
        hosts.kubectl("delete", kind, "policy")


def test_preflight_admits_the_same_pods_as_quotas_and_limit_ranges_do(toy, inside, monkeypatch):
    def found(**section):
        return findings_for(toy, inside, monkeypatch, **section)

    with in_force(inside, "ResourceQuota", {"hard": {"limits.cpu": "8", "memory": "8Gi"}}):
        text = found()
        assert "refuses pods without limits.cpu. Set `kubernetes.resources.cpu`" in text
        assert "refuses pods without requests.memory. Set `kubernetes.memory`" in text

    # Only the server knows which pods a quota with a scope covers.
    with in_force(inside, "ResourceQuota", {"hard": {"limits.cpu": "8"}, "scopes": ["Terminating"]}):
        until(lambda: inside.objects("resourcequotas")[0]["status"])
        assert "must specify limits.cpu" in found(start_seconds=2)

    rule = {"type": "Container", "min": {"cpu": "50m"}, "default": {"cpu": "1", "memory": "300Mi"}}
    with in_force(inside, "LimitRange", {"limits": [rule, {"type": "Pod", "max": {"memory": "1Gi"}}]}):
        text = found()
        assert "demands requests.cpu of at least 50m, and a run's pods have 10m" in text
        assert "limits.memory of 300Mi, and a trainer that needs more is killed" in text
        text = found(cpus=2, memory_limit="2Gi")
        assert "limits.cpu of 1, below the 2 that a run's pods request" in text
        assert "demands limits.memory of at most 1Gi, and a run's pods have 2Gi" in text
        assert found(cpus="60m", memory_limit="1Gi") == ""
    assert_nothing_is_left(inside)


def hold_as_kueue_does(hosts, message):
    """Wait for a job that has no Workload, and give it one with this reason."""

    def new_jobs():
        held = {each["metadata"]["name"] for each in hosts.objects("workloads")}
        return [job["metadata"] for job in hosts.objects("jobs") if job["metadata"]["name"] not in held]

    (job,) = until(new_jobs)
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": message}]}
    workload = named("Workload", job["name"], api="kueue.x-k8s.io/v1beta1", status=status)
    workload["metadata"]["labels"] = {"kueue.x-k8s.io/job-uid": job["uid"]}
    hosts.apply(workload)


def test_a_full_queue_is_waited_for_and_one_that_can_never_admit_the_job_is_not(
    toy, inside, tmp_path, monkeypatch
):
    monkeypatch.setattr("seatrial.backends.kubernetes.starting.SHORT_SECONDS", 0)
    text = findings_for(toy, inside, monkeypatch, queue="team", start_seconds=1)
    assert "in the queue team: the cluster has no Kueue. Set `kubernetes.queue`" in text

    define(inside, "Workload", "kueue.x-k8s.io", "v1beta1")
    with ThreadPoolExecutor() as pool:
        pool.submit(hold_as_kueue_does, inside, "LocalQueue taem doesn't exist")
        text = findings_for(toy, inside, monkeypatch, queue="taem", start_seconds=1)
    assert "A preflight pod did not start: in the queue taem: LocalQueue taem doesn't exist" in text

    backend = inside.backend(queue="team", queue_seconds=0.001)
    too_large, patient = (request_for(tmp_path / name, "true") for name in ("too large", "patient"))
    job = backend.submit(too_large)
    hold_as_kueue_does(inside, "resource example.com/gpu unavailable in ClusterQueue")
    row = ending_of(backend, job, too_large).job
    assert (row.cause, "example.com/gpu unavailable" in row.detail) == ("quota_exceeded", True)

    job = backend.submit(patient)
    hold_as_kueue_does(inside, full := "insufficient unused quota for cpu in flavor a, 2 more needed")
    for _ in range(2):
        assert backend.poll([job])[job.id] == (False, f"PENDING (in the queue team: {full})")
    inside.kubectl("patch", "job", job.id, "--patch", '{"spec": {"suspend": false}}')
    assert ending_of(backend, job, patient).job.kind == "completed"


def test_a_login_that_failed_is_tried_again(inside, tmp_path, monkeypatch):
    config = yaml.safe_load((inside.folder / "kubeconfig").read_text())
    config["clusters"][0]["cluster"]["certificate-authority"] = str(inside.folder / "certificate.pem")
    login, version = tmp_path / "login.json", "client.authentication.k8s.io/v1"
    admin = config["users"][0]
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": admin["user"]}
    admin["user"] = {"exec": {"apiVersion": version, "command": "cat", "args": [str(login)]}}
    (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    backend, request = inside.backend(context="admin"), request_for(tmp_path / "job", "true")
    with pytest.raises(NoAnswerError, match="Log in again"):
        backend.submit(request)
    login.write_text(json.dumps(credential))
    assert ending_of(backend, backend.submit(request), request).job.kind == "completed"


def test_doctor_does_not_wait_for_a_cluster_that_is_out_of_reach(toy, inside):
    said = gang.on_hosts(toy, inside, context="absent").seatrial("doctor", "--on-nodes", code=1).output
    assert "No job was sent to the nodes: Your kubeconfig has no context 'absent'" in said


def test_a_pytorchjob_runs_when_its_pods_are_made_as_the_operator_makes_them(inside, tmp_path):
    define(inside, "PyTorchJob", "kubeflow.org", "v1")
    backend = inside.backend(kind="pytorchjob")
    request = request_for(tmp_path, "sh", "-c", 'echo "nodes=[$PET_NNODES]"', nodes=2)
    job = backend.submit(request)

    (found,) = inside.objects("pytorchjobs")
    workers = found["spec"]["pytorchReplicaSpecs"]["Worker"]
    assert (found["spec"]["runPolicy"]["suspend"], workers["replicas"]) == (False, 2)
    spec = workers["template"]["spec"] | {"restartPolicy": workers["restartPolicy"]}
    spec["containers"][0]["env"].append({"name": "PET_NNODES", "value": "2"})
    for index in "01":
        labels = workers["template"]["metadata"]["labels"] | {"training.kubeflow.org/replica-index": index}
        metadata = {"name": f"{job.id}-worker-{index}", "labels": labels}
        inside.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    until(lambda: not backend.poll([job]))
    status = {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}}
    inside.kubectl("patch", "pytorchjob", job.id, "--type=merge", "--patch", json.dumps(status))
    row = ending_of(backend, job, request).job
    assert (row.kind, sorted(row.nodes.split(",")), request.log.read_text()) == (
        "completed",
        ["node-1", "node-2"],
        "nodes=[]\n",
    )
    assert inside.objects("pytorchjobs") == []
