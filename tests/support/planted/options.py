"""A trainer with the settings that twins turn, and with loaders of several kinds. `bug` plants a fault."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from common import BACKEND, DEVICE, Network, examples, log
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

DEFAULTS = {"steps": 4, "batch": 8, "parts": 1, "seed": 0, "dropout": 0.0, "recompute": 0}
DEFAULTS |= {"bug": "", "loader": "torch", "out": ""}
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


class OwnLoader(DataLoader):
    """Uses none of torch's iterators."""

    def __iter__(self):
        for rows in self.batch_sampler:
            yield self.dataset[rows]


class MovingLoader(DataLoader):
    def __iter__(self):
        for inputs, labels in super().__iter__():
            yield {"inputs": inputs.to(DEVICE), "labels": labels.to(DEVICE)}.values()


def batches(given):
    data = TensorDataset(*examples())
    size = given["batch"] // given["parts"] // (WORLD if given["loader"] == "divided" else 1)
    seed = 0 if given["bug"] in ("fixed_seed", "fixed_order") else given["seed"]
    kind = {"own": OwnLoader, "moving": MovingLoader}.get(given["loader"], DataLoader)
    if given["loader"] == "only_to_look":
        next(iter(DataLoader(data, size)))
        return (data[first : first + size] for first in range(RANK * size, len(data), WORLD * size))
    return iter(kind(data, size, sampler=DistributedSampler(data, WORLD, RANK, seed=seed)))


class Recomputed(Network):
    def __init__(self, given):
        super().__init__(given["dropout"])
        self.given = given

    def forward(self, inputs):
        inputs = functional.dropout(inputs, self.given["dropout"])
        if not self.given["recompute"]:
            return super().forward(inputs)
        if self.given["bug"] == "crash":
            raise ZeroDivisionError("a bug in the recomputation")
        if self.given["bug"] == "too_large":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        keeps_draws = self.given["bug"] != "other_draws"
        hidden = checkpoint(self.body, inputs, use_reentrant=False, preserve_rng_state=keeps_draws)
        return self.head(self.middle(hidden))


def part_ways():
    """Leave the ranks waiting in different collectives."""
    values = torch.ones(4, device=DEVICE)
    dist.broadcast(values, 0) if RANK else dist.all_reduce(values)
    print(values.sum().item())


def main():
    words = dict(word.split("=", 1) for word in sys.argv[1:])
    given = DEFAULTS | {name: type(DEFAULTS[name])(value) for name, value in words.items()}
    bug, parts = given["bug"], given["parts"]
    torch.set_num_threads(1)
    dist.init_process_group(BACKEND, os.environ.get("MEETING_PLACE"), rank=RANK, world_size=WORLD)
    torch.manual_seed({"fixed_seed": 0, "no_seed": os.getpid()}.get(bug, given["seed"]))
    model = DistributedDataParallel(Recomputed(given).to(DEVICE))
    optimizer, data = torch.optim.AdamW(model.parameters(), 1e-2), batches(given)
    torch.manual_seed(RANK + 1)
    for step in range(1, given["steps"] + 1):
        for _ in range(parts):
            inputs, labels = (tensor.to(DEVICE) for tensor in next(data))
            loss = functional.cross_entropy(model(inputs), labels)
            (loss * {"not_divided": 1, "summed": WORLD / parts}.get(bug, 1 / parts)).backward()
        optimizer.step()
        optimizer.zero_grad()
        if RANK == 0:
            log(step, loss.item())
        if bug == "parts_ways" and step == 2:
            part_ways()
    torch.save(model.state_dict(), Path(given["out"], f"ckpt_{step}_rank{RANK}.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
