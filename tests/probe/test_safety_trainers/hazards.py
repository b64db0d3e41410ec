"""A healthy trainer that does what the probe could spoil. Without a GPU, a stand-in keeps CUDA's rules.

It prints the name of each exercise that it gets through.
"""

import contextlib
import gc
import os
import pickle
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.utils import data

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
PARENT = os.getpid()
capture = threading.Event()
cuda_calls = []


def cuda_call(name):
    if os.getpid() != PARENT or capture.is_set():
        os.write(2, f"CUDA error in {name}\n".encode())
        os.abort()
    cuda_calls.append(name)


class StandInEvent:
    def __init__(self, enable_timing):
        cuda_call("create")

    def record(self, stream=None):
        cuda_call("record")

    def query(self):
        return cuda_call("query") or True

    def elapsed_time(self, other):
        return 1.0

    def __del__(self):
        cuda_call("destroy")


def stand_in_for_cuda():
    sys.modules["seatrial_probe.model"].Model.gpu = lambda model: "cuda:0"
    torch.cuda.Event = StandInEvent
    torch.cuda.is_initialized = lambda: os.getpid() == PARENT
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_stream = lambda device=None: None
    torch.cuda.device = contextlib.nullcontext
    torch.cuda.get_rng_state = lambda: cuda_call("random state") or torch.zeros(1, dtype=torch.uint8)
    torch.cuda.memory_stats_as_nested_dict = lambda device=None: {"allocated_bytes": {"all": {"current": 1}}}
    torch._C._distributed_c10d._dump_nccl_trace_json = lambda *_: cuda_call("dump") or "{}"


def step(inputs):
    optimizer.zero_grad()
    model(inputs.to(DEVICE)).pow(2).mean().backward()
    optimizer.step()


def loader_workers_are_forked_in_each_epoch():
    loader = data.DataLoader(torch.ones(8, 4), batch_size=4, num_workers=1, multiprocessing_context="fork")
    for _ in range(3):
        for batch in loader:
            step(batch)
    assert ON_GPU or "query" in cuda_calls


def a_forked_writer_collects_garbage_and_runs_exit_handlers():
    if (child := os.fork()) == 0:
        sys.last_value = RuntimeError("as after a traceback")
        gc.collect()
        torch.save(torch.ones(1), os.devnull)
        sys.modules["atexit"]._run_exitfuncs()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def a_long_capture_meets_a_stall_and_a_prefetching_thread():
    batches = iter(data.DataLoader([torch.ones(4, device=DEVICE)], batch_size=None))
    torch.save(optimizer.state_dict(), os.devnull)  # the probe reads the batches that follow a save
    dist.all_reduce(torch.ones(1, device=DEVICE))
    step(torch.ones(4, 4))
    values = torch.ones(4, device=DEVICE)
    with torch.cuda.graph(torch.cuda.CUDAGraph()) if ON_GPU else stand_in_capture():
        values *= 2
        fetching = threading.Thread(target=next, args=[batches])
        fetching.start()
        fetching.join()
        time.sleep(2)


@contextlib.contextmanager
def stand_in_capture():
    """torch's methods hand over to a base class, which a build for the CPU leaves empty."""
    base = torch.cuda.CUDAGraph.__base__
    base.__new__ = lambda kind, *_: object.__new__(kind)
    base.__init__ = lambda *_: None
    base.capture_begin = lambda *_, **__: capture.set()
    base.capture_end = base.capture_end_pre = lambda *_: capture.clear()
    base.capture_end_post = base.instantiate = lambda *_: None
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    yield
    graph.capture_end()


def a_signal_handler_raises_while_the_probe_runs():
    class RateThatIsInterrupted(float):
        def __float__(self):
            signal.raise_signal(signal.SIGUSR1)

    def stop(number, frame):
        raise TimeoutError

    signal.signal(signal.SIGUSR1, stop)
    optimizer.param_groups[0]["lr"] = RateThatIsInterrupted(0.1)
    try:
        step(torch.ones(4, 4))
    except TimeoutError:
        return
    raise AssertionError("The handler's exception was lost.")


def wrapped_functions_can_be_pickled():
    for function in (torch.save, torch.nn.utils.clip_grad_norm_, torch.autograd.backward):
        assert pickle.loads(pickle.dumps(function)) is function


EXERCISES = [
    loader_workers_are_forked_in_each_epoch,
    a_forked_writer_collects_garbage_and_runs_exit_handlers,
    a_long_capture_meets_a_stall_and_a_prefetching_thread,
    wrapped_functions_can_be_pickled,
    a_signal_handler_raises_while_the_probe_runs,
]

if __name__ == "__main__":
    model = torch.nn.Linear(4, 4).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters())
    if not ON_GPU:
        stand_in_for_cuda()
    dist.init_process_group("nccl" if ON_GPU else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    for exercise in EXERCISES:
        if not sys.argv[1:] or exercise.__name__ in sys.argv:
            exercise()
            print(exercise.__name__, flush=True)
    dist.destroy_process_group()
