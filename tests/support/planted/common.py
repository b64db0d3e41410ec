"""What the trainers with planted bugs share: arguments, data, a model and a log line."""

import os
import sys
from types import SimpleNamespace

import torch
from torch import nn

GLOBAL_BATCH, WIDTH, CLASSES = 16, 32, 4
DEVICE, BACKEND = ("cuda", "nccl") if torch.cuda.is_available() else ("cpu", "gloo")


def arguments():
    """`case` is words joined by +, each a bug or a healthy variant."""
    given = {"case": "", "steps": "10", "save": "5", "out": "", "resume": ""} | dict(
        word.split("=", 1) for word in sys.argv[1:]
    )
    torch.set_num_threads(1)
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return SimpleNamespace(
        has=set(given["case"].split("+")).__contains__,
        steps=int(given["steps"]),
        save=int(given["save"]),
        out=given["out"],
        resume=given["resume"],
        rank=int(os.environ.get("RANK", 0)),
        world=int(os.environ.get("WORLD_SIZE", 1)),
    )


def examples(count=512):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, WIDTH, generator=generator)
    return inputs, (inputs @ torch.randn(WIDTH, CLASSES, generator=generator)).argmax(1)


class Network(nn.Module):
    def __init__(self, dropout=0.0, norm=nn.LayerNorm):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(WIDTH, 64), norm(64), nn.GELU(), nn.Dropout(dropout))
        self.middle = nn.Sequential(nn.Linear(64, 64), nn.GELU())
        self.head = nn.Linear(64, CLASSES)

    def forward(self, inputs):
        return self.head(self.middle(self.body(inputs)))


def log(step, loss, digits=4):
    os.write(1, f"step {step} loss {loss:.{digits}f}\n".encode())
