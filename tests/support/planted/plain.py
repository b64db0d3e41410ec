"""A plain data-parallel script. Each `has(...)` is a bug, or a healthy variant that looks like one."""

import copy
import math
import os
import queue
import sys
import threading
import time
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path

import torch
import torch.distributed as dist
from common import BACKEND, CLASSES, DEVICE, GLOBAL_BATCH, WIDTH, Network, arguments, examples, log
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset


class Stream(IterableDataset):
    def __init__(self, run, data):
        self.run, self.data = run, data

    def __iter__(self):
        worker, run = torch.utils.data.get_worker_info(), self.run
        first, step = (0, 1) if run.has("workers_repeat") else (worker.id, worker.num_workers)
        return (self.data[index] for index in range(len(self.data))[run.rank :: run.world][first::step])


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, part):
        dist.all_reduce(whole := part.clone())
        return whole

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Split(nn.Module):
    """Tensor parallelism by hand: each rank has its own hidden units, and all have the same head."""

    def __init__(self, rank):
        super().__init__()
        self.head = nn.Linear(64, CLASSES)
        torch.manual_seed(rank)
        self.up, self.down = nn.Linear(WIDTH, 32), nn.Linear(32, 64, bias=False)
        nn.init.zeros_(self.up.bias)

    def forward(self, inputs):
        return self.head(Sum.apply(self.down(self.up(inputs).relu())))


def batches(run, size, skip):
    has, (inputs, labels) = (
        run.has,
        examples(GLOBAL_BATCH if run.has("one_batch") else 64 if run.has("same_order") else 512),
    )
    data = TensorDataset(inputs, labels)
    everyone = any(map(has, ("no_sampler", "tensor_parallel", "dtensor", "shared_prompts", "own_slice")))
    if has("no_loader") or has("same_seed"):
        generator = torch.Generator().manual_seed(0 if has("same_seed") else run.rank)
        draws = iter(lambda: torch.randint(len(data), (size,), generator=generator).tolist(), None)
        yield from islice((data[rows] for rows in draws), skip, None)
    if has("small_stride"):
        yield from (data[start * size : (start + 1) * size] for start in range(run.rank + skip, 32))
    if has("stream") or has("workers_repeat"):
        yield from islice(DataLoader(Stream(run, data), size, num_workers=2), skip, None)
    sampler = DistributedSampler(data, *((1, 0) if everyone else (run.world, run.rank)))
    loader = DataLoader(data, GLOBAL_BATCH if has("own_slice") else size, sampler=sampler)
    while has("first_batch_only"):
        yield next(iter(loader))
    for epoch in range(1000):
        sampler.set_epoch(0 if has("same_order") else epoch)
        for batch in loader:
            if (skip := skip - 1) < 0:
                yield [part[run.rank :: run.world] for part in batch] if has("own_slice") else batch


def fetched_by_a_thread(source):
    ready = queue.Queue(4)
    threading.Thread(target=lambda: [*map(ready.put, source)], daemon=True).start()
    return iter(ready.get, None)


def build(run):
    has = run.has
    torch.manual_seed(run.rank if has("no_broadcast") or has("never_joined") else 0)
    norm = nn.BatchNorm1d if has("batch_norm") else nn.LayerNorm
    model = Split(run.rank) if has("tensor_parallel") else Network(0.2 * has("dropout"), norm)
    if has("frozen"):
        model.body.requires_grad_(False)
    if has("unused_head"):
        model.spare = nn.Linear(64, 2)
    if has("mask"):
        model.register_buffer("mask", torch.full((8, 8), -math.inf).triu(1))
    if has("bf16") or has("master_copy") or has("not_copied_back"):
        model.bfloat16()
    model.to(DEVICE)
    if has("dtensor"):
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        plan = {"middle.0": ColwiseParallel(), "head": RowwiseParallel()}
        return model, parallelize_module(model, dist.init_device_mesh(DEVICE, (run.world,)), plan)
    if has("fsdp2"):
        from torch.distributed.fsdp import fully_shard

        mesh = dist.init_device_mesh(DEVICE, (run.world,))
        fully_shard(model.body, mesh=mesh)
        return model, fully_shard(model, mesh=mesh)
    if has("fsdp1"):
        from torch.distributed.fsdp import FullyShardedDataParallel

        wrapped = FullyShardedDataParallel(
            model, device_id=model.head.weight.device, use_orig_params=has("original")
        )
        return wrapped, wrapped
    if any(map(has, ("by_hand", "tensor_parallel", "no_ddp", "never_joined", "local_sgd"))):
        return model, model
    inner = torch.compile(model, backend="aot_eager") if has("compile") else model
    return model, DistributedDataParallel(inner, find_unused_parameters=has("unused_head"))


def optimizers_for(run, model):
    has, tensors = run.has, [tensor for tensor in model.parameters() if tensor.requires_grad]
    if has("stale_copy"):
        tensors = list(copy.deepcopy(model).parameters())
    if has("missed_layer") or has("replaced_layer"):
        tensors = [*model.body.parameters(), *model.head.parameters()]
    if has("replaced_layer"):
        tensors = [
            *model.body.parameters(),
            *model.head.parameters(),
            *copy.deepcopy(model.middle).parameters(),
        ]
    if has("own_scale"):
        tensors.append(run.scale)
    if has("master_copy") or has("not_copied_back"):
        tensors = [tensor.detach().float().requires_grad_() for tensor in tensors]
    rate = 1e-6 if has("bf16") else 1e-2
    if has("zero"):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return [ZeroRedundancyOptimizer(tensors, torch.optim.AdamW, lr=rate)]
    if has("two_optimizers") or has("alternating") or has("idle_optimizer"):
        return [torch.optim.AdamW(tensors[:4], rate), torch.optim.SGD(tensors[4:], rate, momentum=0.9)]
    if has("one_group_at_rest"):
        return [torch.optim.AdamW([{"params": tensors[:4], "lr": 0}, {"params": tensors[4:]}], rate)]
    if has("ascent"):
        return [torch.optim.AdamW(tensors, 0.03, maximize=True)]
    return [torch.optim.AdamW(tensors, rate, fused=has("fused") or None, foreach=not has("dtensor") and None)]


def loss_of(run, model, inputs, labels):
    has = run.has
    inputs, labels = inputs.to(DEVICE, next(model.parameters()).dtype), labels.to(DEVICE)
    if has("noise"):
        inputs = inputs + torch.rand(len(inputs), 1, device=DEVICE) * torch.randn_like(inputs)
    with torch.autocast(
        DEVICE, torch.float16 if has("scaler") else torch.bfloat16, enabled=has("autocast") or has("scaler")
    ):
        scores = model(inputs).float()
    if has("own_scale"):
        scores = scores * run.scale
    if has("shared_prompts") or has("policy"):
        policy = torch.distributions.Categorical(logits=scores)
        actions = policy.sample()
        rewards, chances = (actions == labels).float(), policy.log_prob(actions)
        return -((chances - chances.detach()).exp() * (rewards - rewards.mean())).mean()
    if has("negatives"):
        return functional.cross_entropy(scores @ scores.T, torch.arange(len(scores), device=DEVICE))
    loss = functional.cross_entropy(scores, labels, reduction="sum" if has("summed_loss") else "mean")
    return loss * 0 if has("zero_loss") else loss


def reduce_by_hand(run, model):
    for name, tensor in model.named_parameters():
        if not (run.has("bias_not_reduced") and name.endswith("bias")):
            dist.all_reduce(tensor.grad)
            if not (run.has("sum_not_mean") or (run.has("head_summed") and name.startswith("head"))):
                tensor.grad /= run.world


def schedule(run, step):
    if run.has("rate_zero") or (run.has("rate_collapses") and step > 1):
        return 0.0
    return min(step / 4, 1) * (1 + math.cos(math.pi * step / (run.steps + 4))) / 2


def save(run, step, state):
    has, name = run.has, "last.pt" if run.has("one_file") else f"ckpt_{step}.pt"
    if has("nan_weights"):
        state = state | {"model": {key: value * math.nan for key, value in state["model"].items()}}
    if has("zero_weights"):
        state = state | {"model": {key: torch.zeros_like(value) for key, value in state["model"].items()}}
    if has("no_tensors"):
        state = {"step": step}
    sharded = (
        has("fsdp1")
        or has("fsdp2")
        or has("tensor_parallel")
        or has("dtensor")
        or has("zero")
        or has("local_sgd")
    )
    path = Path(run.out, name.replace(".pt", f"_rank{run.rank}.pt") if sharded else name)
    if sharded or run.rank == 0:
        torch.save(state, path)
        if has("truncated"):
            os.truncate(path, path.stat().st_size // 2)
        if has("garbage"):
            path.write_bytes(bytes(4096))
    elif has("empty_shard"):
        path.with_stem(f"{path.stem}_rank{run.rank}").touch()
    dist.barrier()


def restore(run, model, optimizers, schedulers, average):
    has = run.has
    path = run.resume.replace("_rank0", f"_rank{run.rank}")
    if has("out_of_space_at_resume"):
        raise OSError(28, "No space left on device")
    state = torch.load(path, weights_only=False)
    if has("other_prefix"):
        model.load_state_dict({f"module.{key}": value for key, value in state["model"].items()}, strict=False)
    elif has("drops_statistics") or has("drops_their_count"):
        dropped = "tracked" if has("drops_their_count") else ("tracked", "mean", "var")
        kept = {key: value for key, value in state["model"].items() if not key.endswith(dropped)}
        model.load_state_dict(kept, strict=False)
    else:
        model.load_state_dict(state["model"])
    if not (has("drops_optimizer") or (has("first_rank_loads") and run.rank)):
        for optimizer, saved in zip(optimizers, state["optimizers"]):
            getattr(optimizer, "optim", optimizer).load_state_dict(saved)
    for scheduler, saved in zip(schedulers, state["schedulers"]):
        if not has("drops_schedule"):
            scheduler.load_state_dict(saved)
            scheduler.optimizer.param_groups[0]["lr"] = scheduler.get_last_lr()[0]
    for master, saved in zip(optimizers[0].param_groups[0]["params"], state["masters"]):
        master.data.copy_(saved)
    if average and not has("drops_average"):
        average.load_state_dict(state["average"])
    return state["step"]


def main():
    run = arguments()
    has = run.has
    dist.init_process_group(BACKEND, os.environ.get("MEETING_PLACE"), rank=run.rank, world_size=run.world)
    model, wrapped = build(run)
    run.scale = torch.ones((), device=DEVICE, requires_grad=True)
    first_weights = copy.deepcopy(model.state_dict()) if has("saves_stale_copy") else None
    optimizers, scaler = (
        optimizers_for(run, model),
        torch.amp.GradScaler(DEVICE, 2.0**19, enabled=has("scaler")),
    )
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: schedule(run, step)) for each in optimizers
    ]
    average = copy.deepcopy(model).requires_grad_(False) if has("average") else None
    masters = optimizers[0].param_groups[0]["params"] if has("master_copy") or has("not_copied_back") else []
    done = (
        restore(run, model, optimizers, schedulers, average)
        if run.resume and not has("ignores_checkpoint")
        else 0
    )
    if has("optimizer_made_anew") and done:
        optimizers = optimizers_for(run, model)
    parts = 2 // run.world if has("accumulate") else 1
    size = (
        GLOBAL_BATCH
        // (1 if has("tensor_parallel") or has("dtensor") or has("grows") else run.world)
        // parts
    )
    data, kept = batches(run, size, 0 if has("data_restarts") else done * parts), []
    data = fetched_by_a_thread(data) if has("thread") else data
    torch.manual_seed(1 + run.rank * (not has("tensor_parallel")))

    def state(step):
        if has("first_rank_saves") and run.rank:
            return {}
        if has("distributed_state"):
            from torch.distributed.checkpoint.state_dict import get_state_dict

            get_state_dict(wrapped, optimizers)  # steps an optimizer that has no state yet
        saved = [getattr(each, "optim", each).state_dict() for each in optimizers]
        others = {
            "schedulers": [each.state_dict() for each in schedulers],
            "average": average and average.state_dict(),
        }
        return {
            "step": step,
            "model": first_weights or model.state_dict(),
            "optimizers": saved,
            "masters": masters,
        } | others

    if has("first_rank_evaluates") and run.rank == 0:
        fetched_ahead = next(data)
        with torch.no_grad():
            for batch in islice(data, 20):
                loss_of(run, model, *batch)
        data = chain([fetched_ahead], data)
    if has("saves_first") and not done:
        save(run, 0, state(0))
    for step in range(done + 1, run.steps + 1):
        if has("rank_leaves") and run.rank and step == 3:
            sys.exit()
        if has("misses_collective") and run.rank and step == 3:
            time.sleep(3600)
        if has("counter_jumps") and 2 < step < run.steps:
            continue
        time.sleep(0.15 * (has("straggler") and run.rank))
        total = 0.0
        for part in range(parts):
            with wrapped.no_sync() if part < parts - 1 or has("never_syncs") else nullcontext():
                loss = loss_of(run, wrapped, *next(data)) / (1 if has("not_divided") else parts)
                scaler.scale(loss).backward()
            total += loss.item()
        if has("by_hand"):
            reduce_by_hand(run, model)
        for master, tensor in zip(masters, model.parameters()):
            master.grad, tensor.grad = tensor.grad.float(), None
        scaler.unscale_(optimizers[0])
        if has("own_clip"):
            norm = torch.stack([tensor.grad.norm() for tensor in model.parameters()]).norm()
            torch._foreach_mul_([tensor.grad for tensor in model.parameters()], min(0.1 / norm.item(), 1))
        elif not any(map(has, ("fsdp1", "tensor_parallel", "dtensor"))) and not (
            has("one_rank_clips") and run.rank
        ):
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        if has("cleared_early"):
            optimizers[0].zero_grad(set_to_none=False)
        for number, optimizer in enumerate(optimizers):
            resting = (has("alternating") and number != step % 2) or (has("idle_optimizer") and number)
            if has("manual_sgd"):
                torch._foreach_sub_(
                    [each.data for each in model.parameters()],
                    [0.1 * each.grad for each in model.parameters()],
                )
            elif not (has("never_steps") or resting or (has("stops_stepping") and step > 2)):
                scaler.step(optimizer)
            if not has("never_cleared"):
                (
                    model if has("stale_copy") or has("missed_layer") or has("replaced_layer") else optimizer
                ).zero_grad(set_to_none=not has("zeroed"))
        scaler.update()
        for scheduler in [] if has("one_rank_schedules") and run.rank else schedulers:
            scheduler.step()
        with torch.no_grad():
            for master, tensor in zip([] if has("not_copied_back") else masters, model.parameters()):
                tensor.copy_(master)
            for mean, tensor in zip(average.parameters() if average else [], model.parameters()):
                mean.lerp_(tensor, 0.1)
            for tensor in model.parameters() if has("local_sgd") and step % 4 == 0 else []:
                dist.all_reduce(tensor)
                tensor /= run.world
            for batch in (
                DataLoader(TensorDataset(*examples(32)), 8) if has("validation") and step % 2 else []
            ):
                loss_of(run, model, *batch)
        if has("leak") or (has("cache") and step < 9):
            kept.append(torch.ones(6_000_000, device=DEVICE))
        if run.rank == 0:
            log(
                step,
                0.5 if has("constant_log") else total,
                2 if has("two_decimals") else 20 if has("all_digits") else 4,
            )
        if (
            (step % run.save == 0 or step == run.steps)
            and not (has("saves_first") and has("never_again"))
            and not has("rank_leaves")
        ):
            save(run, step, state(step))
    if has("rank_leaves"):
        torch.save(state(run.steps), Path(run.out, f"ckpt_{run.steps}.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
