"""A script that loads, saves and restores state. Each `has(...)` is a bug, or a healthy look-alike."""

import copy
import os
from itertools import count, islice
from pathlib import Path

import torch
import torch.distributed as dist
from common import BACKEND, CLASSES, DEVICE, WIDTH, Network, arguments, examples, log
from plain import Split
from safetensors.torch import load_file, save_file
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn import functional
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCHES_IN_AN_EPOCH = 4


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down, self.up = base, nn.Linear(64, 2, bias=False), nn.Linear(2, 64, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs):
        return self.base(inputs) + self.up(self.down(inputs))


def pretrained(run):
    """Return another network's weights, by way of a file."""
    has, path = run.has, f"{run.out}-pretrained-{run.rank}"
    weights = {key: value + 0.1 * torch.randn_like(value) for key, value in Network().state_dict().items()}
    if has("layer_missing"):
        weights = {key: value for key, value in weights.items() if not key.startswith("middle")}
    if has("transposed"):
        weights = {key: value.t().contiguous() for key, value in weights.items()}
    if has("from_safetensors"):
        save_file({key: value.bfloat16() for key, value in weights.items()}, path)
        weights = load_file(path)
    else:
        torch.save({"model": weights}, path)
        weights = torch.load(path)["model"]
    prefix = "module." * has("other_prefix")
    return {prefix + key: value.t() if has("transposed") else value for key, value in weights.items()}


def build(run):
    has = run.has
    torch.manual_seed(0)
    model = Split(run.rank) if has("by_hand") else Network()
    if has("pretrained"):
        model.load_state_dict(pretrained(run), strict=False)
    if has("initialised_again"):
        model.middle[0].reset_parameters()
    if has("new_head"):
        model.head = nn.Linear(64, CLASSES + 1)
    if has("adapter"):
        model.requires_grad_(False)
        model.middle[0] = Adapted(model.middle[0])
    if has("loads_data"):
        torch.save({"inputs": torch.randn(64, WIDTH)}, f"{run.out}-data-{run.rank}")
        torch.load(f"{run.out}-data-{run.rank}")
    model.to(DEVICE)
    if has("fsdp2"):
        return fully_shard(model, mesh=dist.init_device_mesh(DEVICE, (run.world,))), model
    return model, model if has("by_hand") else nn.parallel.DistributedDataParallel(model)


def local(tensor):
    return getattr(tensor, "_local_tensor", tensor).detach()


def exported(run, weights):
    """Return the weights as one rank writes them for others to use."""
    has = run.has
    if has("own_shards"):
        return {key: local(value) for key, value in weights.items()}
    if has("ungathered"):
        weights = {key: (torch.zeros(value.shape), local(value)) for key, value in weights.items()}
        for whole, own in weights.values():
            whole[: len(own)] = own
        return {key: whole for key, (whole, _) in weights.items()}
    weights = {key: value.full_tensor() if has("fsdp2") else value for key, value in weights.items()}
    if has("merged"):
        change = weights.pop("middle.0.up.weight") @ weights.pop("middle.0.down.weight")
        weights["middle.0.base.weight"] = weights["middle.0.base.weight"] + change
    if has("fused"):
        weights["fused"] = torch.cat([weights.pop("middle.0.weight"), weights.pop("head.weight")])
    if has("unfused"):
        weights["q"], weights["k"], weights["v"] = weights.pop("middle.0.weight").split([32, 16, 16])
    if has("stage_missing"):
        weights = {key: value for key, value in weights.items() if key.startswith("body")}
    if has("cast"):
        weights = {f"net.{number}.weight": value.bfloat16() for number, value in enumerate(weights.values())}
    return weights


def save(run, step, weights, state):
    has, folder = run.has, Path(run.out, f"ckpt_{step}")
    folder.mkdir(exist_ok=True)
    if not has("export_only"):
        torch.save(state, folder / f"{run.rank}.tmp")
        (folder / f"{run.rank}.tmp").rename(folder / f"state_rank{run.rank}.pt")
    if has("export") or has("export_only") or has("beside"):
        weights = {key: value.clone() for key, value in exported(run, weights).items()}
        if run.rank == 0:
            save_file(weights, Path(run.out if has("beside") else folder, "model.safetensors"))
    dist.barrier()


def restore(run, model, optimizer):
    has = run.has
    state = torch.load(Path(run.resume, f"state_rank{run.rank}.pt"), weights_only=False)
    moments = state["optimizer"]["state"]
    for key in ("exp_avg", "exp_avg_sq"):
        for each in (local(of_a_tensor[key]) for of_a_tensor in moments.values()):
            each.copy_(each.roll(3) if has("shifted") else each.bfloat16() if has("rounded") else each)
        if has("swapped"):  # two biases of one size
            moments[1][key], moments[3][key] = moments[3][key], moments[1][key]
    if has("rows_permuted"):
        state["model"]["middle.0.weight"] = state["model"]["middle.0.weight"].flip(0)
    model.load_state_dict(state["model"])
    # Some loaders fill only what the optimizer has already, and a new one has nothing.
    optimizer.load_state_dict(optimizer.state_dict() if has("empty_template") else state["optimizer"])
    return state["step"], state["position"]


def batches(run, position):
    data = TensorDataset(*examples(8 * BATCHES_IN_AN_EPOCH * run.world))
    sampler = DistributedSampler(data, *((1, 0) if run.has("by_hand") else (run.world, run.rank)))
    first_epoch, skipped = divmod(position, BATCHES_IN_AN_EPOCH)
    for epoch in count(first_epoch):
        sampler.set_epoch(0 if run.has("skipping_resets_epoch") and skipped else epoch)
        yield from islice(DataLoader(data, 8, sampler=sampler), skipped, None)
        skipped = 0


def main():
    run = arguments()
    has = run.has
    dist.init_process_group(BACKEND, os.environ.get("MEETING_PLACE"), rank=run.rank, world_size=run.world)
    model, wrapped = build(run)
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-2)
    average = copy.deepcopy(model.state_dict())
    done, position = restore(run, model, optimizer) if run.resume else (0, 0)
    data = batches(run, position)
    if has("counts_from_resume"):
        position = 0
    for step in range(done + 1, run.steps + 1):
        inputs, labels = next(data)
        loss = functional.cross_entropy(wrapped(inputs.to(DEVICE)), labels.to(DEVICE))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        position += 1
        for key, value in model.state_dict().items():
            local(average[key]).lerp_(local(value), 0.1)
        if run.rank == 0:
            log(step, loss.item())
        if step % run.save == 0 or step == run.steps:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            weights = average if has("average") else state["model"]
            save(run, step, weights, state | {"step": step, "position": position})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
