import subprocess

import pytest

from seatrial.probe import HOOK

pytestmark = pytest.mark.slow

# Rank 0 keeps the GIL while its worker finishes a collective. If it then exits at once, it aborts.
SCRIPT = """
import atexit, os, runpy, sys, time
let_workers_finish = runpy.run_path(sys.argv[1])["let_workers_finish"]

def last_collective():
    sys.setswitchinterval(5)
    time.sleep(0.1 if is_peer else 0.02)
    if is_peer:
        dist.all_reduce(torch.ones(10))
        finished[0] = 1
        os._exit(0)
    dist.all_reduce(torch.ones(10), async_op=True)
    while not finished[0]:
        pass
    until = time.monotonic() + 0.2
    while time.monotonic() < until:
        pass
    let_workers_finish()

atexit.register(last_collective)
import mmap, torch, torch.distributed as dist
finished = mmap.mmap(-1, 1)
is_peer = not os.fork()
dist.init_process_group("gloo", sys.argv[2], rank=int(is_peer), world_size=2)
"""


def test_a_collective_just_before_the_exit_does_not_abort_the_process(frameworks_python, tmp_path):
    command = [frameworks_python, "-c", SCRIPT, HOOK.with_name("gloo_exit.py"), (tmp_path / "store").as_uri()]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
