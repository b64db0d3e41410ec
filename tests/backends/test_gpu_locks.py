"""One GPU goes to one job, whoever starts it. The GPUs are a stand-in nvidia-smi's."""

import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from seatrial.backends.local.allocation import LocalAllocation
from seatrial.backends.machine_locks import gpu_lock, is_locked, take_locks
from seatrial.backends.ssh.host import list_slots

NOBODY = 65534
HOLD = f"""
import os, sys
from seatrial.backends.machine_locks import take_locks
os.setuid({NOBODY})
held = take_locks(sys.argv[1:], 1)
print(bool(held), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def uuids(tmp_path, monkeypatch):
    made = [f"GPU-{os.urandom(8).hex()}" for _ in range(3)]
    rows = "".join(f"{index}, {uuid}, 0\\n" for index, uuid in enumerate(made))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in --query-gpu=*) printf '{rows}';; esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return made


def reserve(stack, monkeypatch, visible, count):
    """Return the GPUs that a local job's agents get, or None if it would have to wait."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("seatrial.backends.local.allocation.local_gpus", lambda: visible)
    allocation = LocalAllocation(SimpleNamespace(minutes=5, gpus_per_node=count, tasks=1))
    allocation.reserve_gpus(stack, given_up=lambda: True)
    (agent,) = allocation.spawn_agents(["printenv", "CUDA_VISIBLE_DEVICES"], stdout=subprocess.PIPE)
    return agent.communicate()[0].decode().strip() or None


def test_local_and_ssh_jobs_see_one_lock_however_they_name_the_gpu(uuids, monkeypatch):
    with ExitStack() as stack:
        assert reserve(stack, monkeypatch, [uuids[1][:12]], 1) == uuids[1][:12]
        assert [slot.is_free for slot in list_slots("gpu", None, 1)] == [True, False, True]
        assert reserve(stack, monkeypatch, ["0", "1", "2"], 3) is None
        assert reserve(stack, monkeypatch, ["0", "1", "2"], 2) == "0,2"
    assert all(slot.is_free for slot in list_slots("gpu", None, 1))


@pytest.mark.skipif(os.getuid() != 0, reason="becoming another user needs root")
def test_another_users_gpu_is_taken_until_its_job_is_killed(uuids, tmp_path):
    lock, pipe = gpu_lock(uuids[0]), subprocess.PIPE
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, lock], stdin=pipe, stdout=pipe, env=variables
    ) as other:
        assert other.stdout.readline() == b"True\n"
        assert (is_locked(lock), take_locks([lock], 1)) == (True, None)
        other.kill()
    with take_locks([lock], 1)[lock]:
        assert is_locked(lock)
