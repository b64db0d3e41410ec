"""Runs ranks in forks of one process that has imported torch, and the modules that its arguments name.

Each line of standard input asks for some ranks. The answer has their exit codes, CPU seconds and peak RAM.
"""

import atexit
import importlib
import json
import os
import runpy
import signal
import sys
import time
import traceback

import torch._dynamo
import torch.distributed.fsdp
import torch.distributed.tensor.parallel


def rank_process(job, variables):
    for number, name in enumerate(("job.out", "job.err"), 1):
        os.dup2(os.open(f"{job['folder']}/{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.environ.update(variables)
    atexit._clear()
    # gloo's teardown now and then deadlocks with its worker thread, and the process is about to end anyway.
    torch.distributed.destroy_process_group = lambda: None
    signal.alarm(300)
    signal.setitimer(signal.ITIMER_VIRTUAL, job.get("cpu_seconds", 0))
    runpy.run_path(sys.modules["sitecustomize"].__file__)
    sys.argv, code = job["argv"], 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) else int(bool(error.code))
        print(error.code, file=sys.stderr)
    except Exception as error:
        code, sys.last_value = 1, error
        traceback.print_exc()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def wait_for(ranks):
    """As a launcher does, end the other ranks once one has failed."""
    ended = {}
    while len(ended) < len(ranks):
        pid, status, usage = os.wait3(0)
        ended[pid] = (os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
        for other in set(ranks) - set(ended) if status else ():
            os.kill(other, signal.SIGKILL)
    return [ended[pid] for pid in ranks]


if __name__ == "__main__":
    torch.optim.AdamW([torch.zeros(1)]).zero_grad()
    for name in sys.argv[1:]:
        importlib.import_module(name)
    # The first answer is the start-up that each fork is spared.
    print(json.dumps(time.process_time()), flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        ranks = [os.fork() or rank_process(job, variables) for variables in job["ranks"]]
        print(json.dumps(wait_for(ranks)), flush=True)
