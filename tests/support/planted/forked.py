"""Runs trainers in forks of one process that has imported torch, which spares each rank several seconds.

Each line of standard input asks for one training, and is answered with the ranks' exit codes.
"""

import atexit
import json
import os
import runpy
import signal
import sys
import traceback
from pathlib import Path

import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.tensor.parallel


def rank_process(job, rank):
    folder, code = Path(job["folder"]), 0
    for number, name in enumerate(("job.out", "job.err"), 1):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(job["world"]), MEETING_PLACE=(folder / "store").as_uri())
    atexit._clear()
    # gloo's teardown now and then deadlocks with its worker thread, and the process is about to end anyway.
    torch.distributed.destroy_process_group = lambda: None
    signal.alarm(120)
    if (folder / "probe").exists():
        os.environ["SEATRIAL_PROBE"] = str(folder / "probe")
        runpy.run_path(sys.modules["sitecustomize"].__file__)
        del os.environ["SEATRIAL_PROBE"]
    sys.argv = job["argv"]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        code = error.code or 0
    except Exception:
        code = traceback.print_exc() or 1
    atexit._run_exitfuncs()
    os._exit(code)


if __name__ == "__main__":
    torch.optim.AdamW([torch.zeros(1)]).zero_grad()
    for line in sys.stdin:
        job = json.loads(line)
        ranks = [os.fork() or rank_process(job, rank) for rank in range(job["world"])]
        print([os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in ranks], flush=True)
