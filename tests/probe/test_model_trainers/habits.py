"""Trains with the habits of large trainers that its arguments name. Some of them are bugs."""

import os
import sys

import torch
import torch.distributed as dist
from subclass import Wrapper
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss

has = set(sys.argv[1:]).__contains__
RANK, WORLD, STEPS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), 6
DEVICE, BACKEND = ("cuda", "nccl") if torch.cuda.is_available() else ("cpu", "gloo")


class Net(nn.Module):
    def __init__(self, layers=range(4)):
        super().__init__()
        self.layers = nn.ModuleDict({str(number): nn.Linear(8, 8, device=DEVICE) for number in layers})

    def forward(self, values):
        for layer in self.layers.values():
            values = layer(values).tanh()
        return values


def pipeline():
    """Return this rank's stages, and a function that makes one update's passes."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleInterleaved1F1B

    if has("interleaved"):
        parts = {number: Net([number]) for number in (RANK, RANK + WORLD)}
    else:  # the stages start alike, and have the same names
        parts = {RANK: Net(range(2))}
    count = len(parts) * WORLD
    stages = [PipelineStage(part, number, count, torch.device(DEVICE)) for number, part in parts.items()]
    kind = ScheduleInterleaved1F1B if has("interleaved") else Schedule1F1B
    schedule = kind(stages if has("interleaved") else stages[0], 2, loss_fn=mse_loss)

    def passes(inputs):
        losses = []
        schedule.step(inputs) if RANK == 0 else schedule.step(target=inputs, losses=losses)
        return sum(losses)

    return list(parts.values()), passes


def whole_model():
    net = Net()
    if has("subclass"):
        net.layers["1"].weight = nn.Parameter(Wrapper(net.layers["1"].weight.detach()))
    if has("kept_unsharded"):
        mesh = dist.init_device_mesh(DEVICE, (WORLD,))
        for part in (*net.layers.values(), net):
            fully_shard(part, mesh=mesh)

    def passes(inputs):
        for is_last in (False, True):
            if has("kept_unsharded"):
                net.set_reshard_after_backward(is_last)
                net.set_requires_gradient_sync(is_last)
                net.set_is_last_backward(is_last)
            loss = mse_loss(net(inputs), inputs)
            value = loss.item()
            backward(loss, list(net.parameters()))
        return value

    return [net], passes


def backward(loss, tensors):
    if has("by_autograd_grad"):
        for tensor, gradient in zip(tensors, torch.autograd.grad(loss, tensors), strict=True):
            tensor.grad = gradient
        return
    if not has("engine"):
        loss.backward()
        return
    loss.data = torch.empty(1, device=DEVICE)  # as Megatron frees what a stage has sent on
    engine = torch.autograd.Variable._execution_engine
    engine.run_backward((loss,), (torch.ones((), device=DEVICE),), False, False, (), True, True)


def accumulate_in_main_grad(tensor):
    tensor.main_grad += tensor.grad
    tensor.grad = None


def flat_buffer(tensors):
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors]).requires_grad_()
    for tensor, part in zip(
        tensors, flat.detach().split([tensor.numel() for tensor in tensors]), strict=True
    ):
        tensor.data = part.view_as(tensor)
    return flat


def make_state(optimizer, make_gradient):
    (group,) = optimizer.param_groups
    for tensor in group["params"]:
        tensor.grad = make_gradient(tensor)
    rate, group["lr"] = group["lr"], 0.0
    optimizer.step()
    group["lr"] = rate
    optimizer.zero_grad()


def main():
    dist.init_process_group(BACKEND, os.environ.get("MEETING_PLACE"), rank=RANK, world_size=WORLD)
    torch.manual_seed(0)
    parts, passes = pipeline() if has("pipeline") else whole_model()
    tensors = [tensor for part in parts for tensor in part.parameters()]
    held = [flat_buffer(tensors)] if has("flat_buffer") else list(tensors)
    if has("left_out") and RANK == WORLD - 1:
        del held[2]
    optimizer = torch.optim.AdamW(held, 0.0 if has("warm_up") else 0.01, foreach=False)
    backend = "inductor" if DEVICE == "cuda" else "eager"
    step = torch.compile(lambda: optimizer.step(), backend=backend) if has("compiled") else optimizer.step
    for tensor in tensors if has("main_grad") else []:
        tensor.main_grad = torch.zeros_like(tensor)
        tensor.register_post_accumulate_grad_hook(accumulate_in_main_grad)
    if has("counts_flops"):
        torch.nn.Linear(8, 1, device="meta")(torch.ones(4, 8, device="meta")).sum().backward()
    if has("tried_first"):
        passes(torch.ones(4, 8, device=DEVICE))
    if has("dummy_step"):
        make_state(optimizer, torch.randn_like if has("made_up") else torch.zeros_like)
    for number in range(STEPS):
        loss = passes(torch.randn(4, 8, device=DEVICE))
        for tensor in tensors if has("main_grad") else []:
            tensor.grad = tensor.main_grad.clone()
        if has("flat_buffer"):
            held[0].grad = torch.cat([tensor.grad.flatten() for tensor in tensors])
        if has("warm_up") and not number:  # as when all rewards are equal
            optimizer.zero_grad(set_to_none=False)
        step()
        optimizer.param_groups[0]["lr"] = 0.01
        for tensor in tensors:
            tensor.grad = None
            if has("main_grad") and not has("never_zeroed"):
                tensor.main_grad.zero_()
        os.write(1, f"rank {RANK} loss {float(loss)!r}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


main()
