"""A small language model. Each `has(...)` is a bug, or a refactor that changes nothing that matters."""

import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from common import BACKEND, DEVICE, GLOBAL_BATCH, arguments, log
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch.utils.data import DataLoader, DistributedSampler

WORDS, LENGTH, WIDTH, HEAD_WIDTH, IGNORED = 96, 16, 32, 8, -100
run = arguments()
has = run.has
ATTENTION = "mixer" if has("renamed") else "attention"


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        base = 500 if has("rotary_base") else 10000
        self.register_buffer("frequencies", base ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH))

    def forward(self, tokens):
        positions = torch.arange(tokens.shape[1], device=tokens.device) * (2 if has("positions") else 1)
        return (positions[:, None] * self.frequencies).expand(len(tokens), -1, -1)[:, None]


def rotated(values, angles):
    first, second = (values[..., ::2], values[..., 1::2]) if has("rotary_layout") else values.chunk(2, -1)
    cos, sin = angles.cos().to(values.dtype), angles.sin().to(values.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class Attention(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def fuse(self):
        parts = [self._modules.pop(name) for name in ("query", "key", "value")]
        self.all_three = nn.utils.skip_init(nn.Linear, WIDTH, 3 * WIDTH)
        self.all_three.weight.data = torch.cat([each.weight.data for each in parts])
        self.all_three.bias.data = torch.cat([each.bias.data for each in parts])

    def forward(self, states, angles):
        if has("fused"):
            parts = self.all_three(states).chunk(3, -1)
        else:
            parts = self.query(states), self.key(states), self.value(states)
        query, key, value = (each.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for each in parts)
        query, key = rotated(query, angles), rotated(key, angles)
        scale = 1 if has("attention_scale") and self.layer == 1 else HEAD_WIDTH**-0.5
        if has("other_kernel"):
            mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        else:
            scores = query @ key.mT * scale
            later = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(2 if has("sees_ahead") else 1)
            scores = scores.bfloat16() if has("coarse_softmax") else scores
            mixed = scores.masked_fill(later, -torch.inf).softmax(-1).to(value.dtype) @ value
        return self.out(mixed.transpose(1, 2).flatten(2))


class Feedforward(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.2 if has("more_dropout") else 0.1 * has("dropout"))
        self.batch_norm = nn.BatchNorm1d(WIDTH) if has("batch_norm") else None
        if has("starts_at_zero"):
            self.dropout, self.down = nn.Identity(), nn.Sequential(self.dropout, self.down)
            nn.init.zeros_(self.down[1].weight)

    def forward(self, states):
        if self.batch_norm:
            states = self.batch_norm(states.flatten(0, 1)).view_as(states)
        hidden = (functional.relu if has("activation") else functional.gelu)(self.up(states))
        return self.dropout(self.down(hidden)) / (2 if has("moved_scale") else 1)


class Block(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.first_norm = nn.LayerNorm(WIDTH, 1e-2 if has("norm_epsilon") and layer == 1 else 1e-5)
        self.add_module(ATTENTION, Attention(layer))
        self.second_norm, self.feedforward = nn.LayerNorm(WIDTH), Feedforward()

    def forward(self, states, angles):
        mixed = getattr(self, ATTENTION)(self.first_norm(states), angles)
        states = mixed if has("no_residual") and self.layer == 1 else states + mixed
        normed = self.second_norm(states)
        added = self.feedforward(normed.detach() if has("detached") and self.layer == 1 else normed)
        return states + added * (2 if has("moved_scale") else 1)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.rotary = nn.Embedding(WORDS, WIDTH), Rotary()
        self.blocks = nn.ModuleList(map(Block, range(3)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight.data *= 2 if has("init_scale") else 1

    def forward(self, tokens):
        states, angles = self.embedding(tokens), self.rotary(tokens)
        for block in self.blocks:
            if has("recomputed"):
                states = checkpoint(block, states, angles, use_reentrant=False, context_fn=keeping_products)
            else:
                states = block(states, angles)
        return self.head(self.norm(states))


def keeping_products():
    def policy(_, operation, *arguments, **keywords):
        is_product = operation in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default)
        return CheckpointPolicy.MUST_SAVE if is_product else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def collate(texts):
    length = max(map(len, texts)) if has("padded_to_longest") else LENGTH + 1
    tokens = torch.stack([functional.pad(text, (0, length - len(text))) for text in texts])
    labels = tokens[:, :-1] if has("labels_unshifted") else tokens[:, 1:]
    labels = labels if has("trains_on_padding") else labels.masked_fill(labels == 0, IGNORED)
    return {"tokens": tokens[:, :-1], "labels": labels.roll(int(has("labels_mixed_up")), 0)}


def batches(size, ranks):
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(4, LENGTH + 2, (512,), generator=generator).tolist()
    texts = [torch.randint(1, WORDS, (length,), generator=generator) for length in lengths]
    sampler = DistributedSampler(texts, ranks, run.rank % ranks, seed=int(has("other_order")))
    loader = iter(DataLoader(texts, size, sampler=sampler, collate_fn=collate))
    ahead = [next(loader)] if has("reads_ahead") else []
    for batch in loader:
        ahead.append(batch)
        yield {name: each.to(DEVICE) for name, each in ahead.pop(0).items()}


def build():
    torch.manual_seed(0)
    model = Model()
    for block in model.blocks if has("fused") else ():
        getattr(block, ATTENTION).fuse()
    model.norm.requires_grad_(not has("frozen_norm"))
    model.to(DEVICE)
    if has("tensor_parallel"):
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        plan = {f"attention.{name}": ColwiseParallel() for name in ("query", "key", "value")}
        plan |= {"feedforward.up": ColwiseParallel()}
        plan |= {name: RowwiseParallel() for name in ("attention.out", "feedforward.down")}
        for block in model.blocks:
            parallelize_module(block, dist.init_device_mesh(DEVICE, (run.world,)), plan)
    elif has("sharded"):
        from torch.distributed.fsdp import fully_shard

        for module in (*model.blocks, model):
            fully_shard(module, mesh=dist.init_device_mesh(DEVICE, (run.world,)))
    elif run.world > 1 and not has("summed_over_ranks"):
        return nn.parallel.DistributedDataParallel(model)
    return model


def optimizer_for(model):
    tensors = [
        each for name, each in model.named_parameters() if not (has("missed") and "1.feedforward" in name)
    ]
    groups = [
        {"params": [each for each in tensors if each.dim() > 1], "weight_decay": 0.1},
        {"params": [each for each in tensors if each.dim() == 1], "weight_decay": 0.1 * has("decays_norms")},
    ]
    rate, betas = 2e-3 if has("rate") else 1e-3, (0.8 if has("betas") else 0.9, 0.95)
    return torch.optim.AdamW(groups, rate, betas, fused=has("fused_adam") or None)


def loss_of(model, batch, mean_count):
    with torch.autocast(DEVICE, torch.bfloat16, enabled=has("bf16")):
        scores = model(batch["tokens"]).float()
    labels = batch["labels"]
    if has("negatives"):
        return functional.cross_entropy(
            scores[:, 0] @ scores[:, 1].T, torch.arange(len(labels), device=DEVICE)
        )
    smoothing = 0.1 * has("smoothing")
    total = functional.cross_entropy(
        scores.transpose(1, 2), labels, reduction="sum", label_smoothing=smoothing
    )
    if has("counts_padding"):
        return total / labels.numel()
    return total / ((labels != IGNORED).sum() if has("mean_of_means") else mean_count)


def main():
    dist.init_process_group(BACKEND, os.environ.get("MEETING_PLACE"), rank=run.rank, world_size=run.world)
    model = build()
    optimizer = optimizer_for(model)
    shift = 0 if has("warm_up") else 1
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + shift) / 4, 1))
    if has("compiles_another"):
        torch.compile(functional.gelu, backend="eager")
    forward = torch.compile(model, backend="eager") if has("compiled") else model
    ranks, parts = 1 if has("tensor_parallel") else run.world, 4 if has("accumulate") else 1
    data = batches(GLOBAL_BATCH // ranks // parts, ranks)
    torch.manual_seed(1)
    if has("draws_more"):
        torch.rand(3)
    for step in range(1, run.steps + 1):
        micro_batches = [next(data) for _ in range(parts)]
        count = sum((each["labels"] != IGNORED).sum() for each in micro_batches)
        dist.all_reduce(count)
        for part, batch in enumerate(micro_batches, 1):
            with model.no_sync() if part < parts and hasattr(model, "no_sync") else nullcontext():
                loss = loss_of(forward, batch, count / run.world / parts)
                (loss / (1 if has("not_divided") or has("divided_late") else parts)).backward()
        for each in model.parameters():
            if has("summed_over_ranks"):
                dist.all_reduce(each.grad)
            if has("divided_late"):
                each.grad /= parts
        if has("own_clip"):
            norm = torch.stack([each.grad.norm() for each in model.parameters()]).norm()
            torch._foreach_mul_([each.grad for each in model.parameters()], min(0.1 / norm.item(), 1))
        elif not has("tensor_parallel"):
            nn.utils.clip_grad_norm_(model.parameters(), 1e-6 if has("clips_hard") else 10)
        optimizer.step()
        schedule.step()
        if not has("never_cleared"):
            model.zero_grad()
        if run.rank == 0:
            log(step, loss.item(), 20)
        if step % run.save == 0:
            optimizer.state_dict()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
