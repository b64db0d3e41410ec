"""What every back end must do, tried on the real thing."""

import json
import os
import sys

from seatrial.backends.base import Request, Resources
from tests.support.project import until

SUPERVISOR = """
import json, socket, subprocess, sys, time
from seatrial.backends import allocation_type
from seatrial.plan.matrix import Run
from seatrial.runs.spec import Spec

name, nodes = sys.argv[1], int(sys.argv[2])
shape = {"gpus": 2, "nodes": nodes, "gpus_per_node": 2 // nodes, "fsdp": 1, "cp": 1}
run = Run(experiment="E1", shape=shape, floor=1)
spec = Spec.model_construct(run=run, kind="per_gpu", device="cpu", minutes=5, cpus_per_node=2, token="t")
allocation = allocation_type(name)(spec)
agent = f"from seatrial.backends import allocation_type as a; print(*a({name!r}).this_task(), input())"
agents = allocation.spawn_agents([sys.executable, "-c", agent], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
said = sorted(line for each in agents for line in each.communicate(b"go\\n")[0].decode().splitlines())
address = socket.gethostbyname(allocation.address_of(said[0].split()[1]))
print("seen", json.dumps([allocation.job_id(), address, allocation.deadline - time.time(), said]))
"""


def request_for(folder, *command, nodes=1):
    return Request(f"contract-{os.urandom(4).hex()}", folder, list(command), Resources(nodes, 0, 2, 5))


def ending_of(backend, job, request):
    until(lambda: not backend.poll([job]))
    return until(lambda: backend.collect({job: request}))[job.id]


class Contract:
    """A subclass's module supplies the fixture `backend`, with its `name` and its `nodes` for each job."""

    def test_a_job_is_submitted_once_found_by_its_token_and_cancelled_alone(self, backend, tmp_path):
        ours, other = (request_for(tmp_path / name, "sleep", "600") for name in ("ours", "other"))
        assert "sleep 600" in backend.render(ours)
        assert backend.find(ours) is None

        job, bystander = backend.submit(ours), backend.submit(other)
        assert backend.submit(ours) == backend.find(ours) == job != bystander
        until(lambda: [state.running for state in backend.poll([job, bystander]).values()] == [True, True])

        backend.cancel(job)
        ended = ending_of(backend, job, ours).job
        assert ended is None or (ended.job_id, ended.kind) == (job.id, "cancelled")
        assert (backend.find(ours), list(backend.poll([job, bystander]))) == (None, [bystander.id])
        backend.cancel(job)
        backend.cancel(bystander)
        ending_of(backend, bystander, other)

    def test_a_failed_jobs_output_is_kept_and_it_never_had_the_token(self, backend, tmp_path, monkeypatch):
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        monkeypatch.setenv("SEATRIAL_WEBHOOK_URL", "https://chat.example/made-up")
        script = 'echo "token=[$HF_TOKEN$SEATRIAL_WEBHOOK_URL] $0"; exit 3'
        request = request_for(tmp_path, "sh", "-c", script, "it's a; word")
        ended = ending_of(backend, backend.submit(request), request).job
        assert ended is None or ended.kind == "failed"
        assert "token=[] it's a; word" in request.log.read_text()

    def test_a_job_starts_an_agent_for_each_task_and_can_give_them_orders(self, backend, tmp_path):
        (tmp_path / "job.py").write_text(SUPERVISOR)
        command = [sys.executable, str(tmp_path / "job.py"), backend.name, str(backend.nodes)]
        request = request_for(tmp_path, *command, nodes=backend.nodes)
        job = backend.submit(request)
        ended = ending_of(backend, job, request).job
        assert ended is None or ended.is_clean, request.log.read_text()
        job_id, address, seconds, said = json.loads(
            request.log.read_text().partition("seen ")[2].splitlines()[0]
        )
        assert (job_id, 200 < seconds <= 300) == (job.id, True)
        assert address.startswith("127.") == (backend.nodes == 1)
        tasks, places, orders = zip(*map(str.split, said), strict=True)
        assert (tasks, len(set(places)), orders) == (("0", "1"), backend.nodes, ("go", "go"))
