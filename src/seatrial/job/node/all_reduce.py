"""Run on every rank by the trainer's own Python, for `doctor --on-nodes`: times an all-reduce."""

import importlib
import json
import os
import time

MARK = "[seatrial all-reduce] "
_ROUNDS = 5
_FLOATS_ON_GPUS, _FLOATS_ON_CPUS = 1 << 26, 1 << 22


def measure(on_gpus: bool) -> dict[str, object]:
    try:
        torch, dist = importlib.import_module("torch"), importlib.import_module("torch.distributed")
    except ImportError as error:
        return {"skipped": f"the trainer's Python cannot import torch ({error})"}
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpus else torch.device("cpu")
    if on_gpus:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpus else "gloo")
    ranks = dist.get_world_size()
    values = torch.ones(_FLOATS_ON_GPUS if on_gpus else _FLOATS_ON_CPUS, device=device)
    dist.all_reduce(values)
    correct, start = bool((values == ranks).all()), time.perf_counter()
    for _ in range(_ROUNDS):
        dist.all_reduce(values.fill_(1))
    values[0].item()  # waits for the GPU
    seconds = (time.perf_counter() - start) / _ROUNDS
    dist.destroy_process_group()
    # The bus bandwidth, as nccl-tests reports it.
    bandwidth = values.numel() * values.element_size() / seconds * 2 * (ranks - 1) / ranks
    return {"ranks": ranks, "correct": correct, "bytes_per_second": bandwidth, "torch": torch.__version__}


if __name__ == "__main__":
    result = measure(on_gpus=os.environ["SEATRIAL_DEVICE"] == "gpu")
    os.write(1, f"{MARK}{json.dumps(result)}\n".encode())
