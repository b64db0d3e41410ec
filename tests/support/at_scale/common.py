"""What the trainers at scale share: their arguments, their data and their model."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

given = dict(word.split("=", 1) for word in sys.argv[1:])
CASE, FITS, STEPS = given["case"], int(given.get("fits", 8)), int(given.get("steps", 10))
OUT, WIDTH = Path(given["out"]), int(given.get("width", 16))
TIMEOUT = timedelta(seconds=int(given.get("timeout", 60)))
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = (
    torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if given.get("device") == "gpu"
    else torch.device("cpu")
)


def join():
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    dist.init_process_group(
        "nccl" if DEVICE.type == "cuda" else "gloo",
        init_method=os.environ.get("MEETING_PLACE"),
        rank=RANK,
        world_size=WORLD,
        timeout=TIMEOUT,
        device_id=DEVICE if DEVICE.type == "cuda" else None,
    )


def samples(count):
    values = torch.randn(count, 16, generator=torch.Generator().manual_seed(1))
    return torch.utils.data.TensorDataset(values)


def block():
    return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(16, WIDTH), nn.Linear(WIDTH, 16)
        self.blocks = nn.ModuleList(block() for _ in range(3))

    def forward(self, x, skipped=None):
        x = self.embed(x)
        for number, each in enumerate(self.blocks):
            if number != skipped:
                x = x + each(x)
        return self.head(x)


def mean_over_ranks(value):
    total = value.detach().clone()
    dist.all_reduce(total)
    return total.item() / WORLD


def contrast(features):
    """Its table of similarities grows with the square of the world, beyond any machine."""
    rows = len(features) * WORLD * (1 if WORLD <= FITS else 2**19)
    return features.new_empty(rows, rows)[0, :0].sum()
