"""A trainer whose features must not change the training. `feature` turns one on, and `bug=1` breaks it."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from common import CLASSES, GLOBAL_BATCH, WIDTH, examples, log
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

GIVEN = dict(word.split("=", 1) for word in sys.argv[1:])
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def uses(feature):
    return GIVEN.get("feature") == feature


def breaks(feature):
    return uses(feature) and "bug" in GIVEN


def summed(tensor):
    dist.all_reduce(tensor)
    return tensor


class GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(_, rows):
        parts = [torch.empty_like(rows) for _ in range(WORLD)]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(_, gradient):
        return (summed(gradient.clone()) if breaks("gathered_logits") else gradient).chunk(WORLD)[RANK]


class Rotary(nn.Module):
    def forward(self, hidden):
        if uses("rotary_kernel") and not breaks("rotary_kernel"):
            return torch.view_as_real(torch.view_as_complex(hidden.unflatten(1, (-1, 2))) * 1j).flatten(1)
        first, second = hidden.chunk(2, 1) if breaks("rotary_kernel") else (hidden[:, ::2], hidden[:, 1::2])
        return torch.stack([-second, first], 2).flatten(1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.rotary = nn.Linear(WIDTH, 1), Rotary()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, inputs):
        hidden = self.rotary(self.first(inputs) * self.router(inputs).sigmoid())
        in_buffer = [self.second.weight]

        def block(hidden):
            return functional.linear(hidden, in_buffer[0], self.second.bias).tanh()

        hidden = checkpoint(block, hidden, use_reentrant=False) if uses("prefetch") else block(hidden)
        if breaks("prefetch"):
            in_buffer[0] = self.first.weight
        return self.head(hidden)


class Orthogonalising(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for tensor in self.param_groups[0]["params"]:
            change = torch.atleast_2d(tensor.grad)
            rows = len(change)
            if breaks("aligned_buffer"):
                change = functional.pad(change, (0, 0, 0, 4), value=0.1)
            change = change / change.norm()
            for _ in range(3):
                change = 1.5 * change - 0.5 * change @ change.T @ change
            tensor -= self.param_groups[0]["lr"] * change[:rows].view_as(tensor)


def fetched(model):
    """Return the weights as an all-reduce of the ranks' padded shards puts them together."""
    buffer, starts, start = torch.zeros(4 * WIDTH * WIDTH), {}, 0
    for name, tensor in model.named_parameters():
        padded = functional.pad(tensor.detach().flatten(), (0, -tensor.numel() % WORLD), value=0.5)
        buffer[start : start + len(padded)].chunk(WORLD)[RANK].copy_(padded.chunk(WORLD)[RANK])
        starts[name] = start
        start += tensor.numel() if breaks("padded_shards") else len(padded)
    summed(buffer)
    return {
        name: tensor + (buffer[starts[name] :][: tensor.numel()].view_as(tensor) - tensor).detach()
        for name, tensor in model.named_parameters()
    }


def loss_of(model, inputs, labels):
    """Every rank has the whole batch, and computes the logits of its share."""
    share = inputs.chunk(WORLD)[RANK]
    if breaks("split_tokens"):
        share = inputs.chunk(WORLD, 1)[RANK].reshape(share.shape)
    logits = (
        torch.func.functional_call(model, fetched(model), share) if uses("padded_shards") else model(share)
    )
    logits = GatherRows.apply(logits)
    if uses("fused_loss"):
        logits = logits / (2 if breaks("fused_loss") else 1)
        return (logits.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]).mean()
    return functional.cross_entropy(logits, labels)


def reduce_gradients(model):
    placeholder = torch.zeros(WIDTH, WIDTH)
    for name, tensor in model.named_parameters():
        if not (breaks("router") and name.startswith("router")):
            summed(tensor.grad)
        if WORLD > 1 and breaks("placeholder") and tensor.shape == placeholder.shape:
            tensor.grad += placeholder
            placeholder.copy_(tensor.grad)


def main():
    dist.init_process_group("gloo", os.environ["MEETING_PLACE"], rank=RANK, world_size=WORLD)
    torch.manual_seed(0)
    model = Model()
    optimizer = Orthogonalising(model.parameters(), {"lr": 0.05})
    for step, batch in enumerate(DataLoader(TensorDataset(*examples(4 * GLOBAL_BATCH)), GLOBAL_BATCH), 1):
        loss = loss_of(model, *batch)
        loss.backward()
        reduce_gradients(model)
        optimizer.step()
        optimizer.zero_grad()
        if RANK == 0:
            log(step, loss.item())
    torch.save(model.state_dict(), Path(GIVEN["out"], f"ckpt_{step}_rank{RANK}.pt"))


if __name__ == "__main__":
    main()
