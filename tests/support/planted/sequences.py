"""A small language model on padded sequences. Each `has(...)` is a bug in its data, objective or settings,
or a healthy variant that looks like one. Ranks do not talk, since none of this needs them to."""

import random

import numpy as np
import torch
from common import DEVICE, arguments, log
from torch import nn
from torch.nn import functional
from torch.utils import data

PAD, END, VOCABULARY, LENGTH, BATCH, IGNORED = 0, 1, 40, 16, 8, -100


class Texts(data.Dataset):
    def __init__(self, run):
        self.has, generator = run.has, torch.Generator().manual_seed(1)
        self.tokens = torch.randint(2, VOCABULARY, (4 * 128, LENGTH), generator=generator)
        self.lengths = torch.randint(7, LENGTH, (len(self.tokens),), generator=generator)
        if run.has("own_shard"):
            self.tokens, self.lengths = (
                self.tokens[run.rank :: run.world],
                self.lengths[run.rank :: run.world],
            )
        if run.has("true_duplicates"):
            self.tokens, self.lengths = self.tokens[:32].repeat(16, 1), self.lengths[:32].repeat(16)
        self.generator = np.random.default_rng(run.rank)

    def __len__(self):
        return len(self.tokens) - self.has("uneven")

    def __getitem__(self, index):
        has = self.has
        if has("ignores_index"):
            index = random.randrange(len(self))
        tokens, length = self.tokens[index].clone(), self.lengths[index]
        real = torch.arange(LENGTH) < length
        tokens[length - 1], tokens[length:] = END, END if has("end_is_pad") else PAD
        labels = (
            tokens.masked_fill(tokens == tokens[-1], IGNORED) if not has("pads_labelled") else tokens.clone()
        )
        if not has("prompt_loss"):
            labels[:3] = IGNORED
        if has("reseeds"):
            np.random.seed(index)
        if has("augments"):
            draw = self.generator.integers if has("own_generator") else np.random.randint
            tokens[draw(3)] = draw(2, VOCABULARY)
        return {"tokens": tokens, "real": real.long(), "labels": labels}


class Shuffled(data.Sampler):
    """Every rank takes its part of a permutation, which must be the same on all."""

    def __init__(self, run, size):
        self.run, self.size, self.ranks = run, size, run.world

    def __len__(self):
        return self.size // self.ranks

    def __iter__(self):
        has, rank = self.run.has, self.run.rank
        order = random.Random(rank * has("out_of_step")).sample(range(self.size), self.size)
        if has("own_replacement"):
            order = random.Random(rank).choices(order, k=self.size)
        if has("repeats"):
            order[1::4] = order[::4]
        return iter(order[rank :: self.ranks])


class Batches(data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


class OwnIterator(data.DataLoader):
    def __iter__(self):
        return self._get_iterator()


def seed_all_alike(worker):
    np.random.seed(0)


def sampler_for(run, texts):
    has, own = run.has, torch.Generator().manual_seed(run.rank)
    if has("no_sampler") or has("own_shard"):
        return data.SequentialSampler(texts)
    if has("replacement"):
        return data.RandomSampler(texts, True, len(texts) // run.world, own)
    if has("own_order"):
        return data.RandomSampler(texts, generator=own)
    if any(map(has, ("out_of_step", "own_replacement", "repeats"))):
        return Shuffled(run, len(texts))
    return data.DistributedSampler(texts, run.world, run.rank, seed=run.rank * has("seed_by_rank"))


def batches(run):
    has, texts = run.has, Texts(run)
    size = BATCH * 4 if has("uneven") else BATCH
    indices = data.BatchSampler(sampler_for(run, texts), size, drop_last=False)
    if has("no_loader"):
        return (data.default_collate([texts[index] for index in batch]) for batch in indices)
    loader = (OwnIterator if has("subclass") else data.DataLoader)(
        texts,
        batch_sampler=indices,
        num_workers=2 * has("workers"),
        worker_init_fn=seed_all_alike if has("one_seed") else None,
    )
    if has("first_rank_peeks") and run.rank == 0:
        next(iter(loader))
    if has("nested"):
        loader = data.DataLoader(Batches(loader), batch_size=None)
    return (batch for _ in range(10) for batch in loader)


class Mixer(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.has, self.linear = has, nn.Linear(16, 16)

    def forward(self, hidden):
        hidden = functional.dropout(hidden, 0.1, self.training or self.has("dropout_stays_on"))
        return self.linear(hidden.cumsum(1)).tanh()


class Model(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.embedding, self.router, self.mixer = nn.Embedding(VOCABULARY, 16), nn.Linear(16, 1), Mixer(has)
        self.head, self.second_head = nn.Linear(16, VOCABULARY), nn.Linear(16, VOCABULARY)

    def forward(self, tokens):
        hidden = self.embedding(tokens)
        gate = self.router(hidden).sigmoid()
        hidden = self.mixer(hidden * gate)
        return self.head(hidden), self.second_head(hidden), gate


def loss_of(run, model, batch, counted_in_update):
    has, labels = run.has, batch["labels"][:, 1:].to(DEVICE)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=has("autocast")):
        logits, second, gate = model(tokens=batch["tokens"].to(DEVICE))
    logits, mask = logits[:, :-1].flatten(0, 1).float(), labels != IGNORED
    each = functional.cross_entropy(logits, labels.clamp(min=0).flatten(), reduction="none").view_as(mask)
    if has("mask_dropped"):
        return each.mean()
    if has("divided_by_all"):
        return (each * mask).mean()
    if has("fixed_divisor"):
        return (each * mask).sum() / 100
    if has("divisor_counts_dropped"):
        return (each * (mask & (labels[:, 2:3] % 2 == 0))).sum() / mask.sum()
    loss = functional.cross_entropy(logits, labels.flatten(), reduction="sum") / counted_in_update
    if has("second_head_unmasked"):
        loss = loss + functional.cross_entropy(
            second[:, :-2].flatten(0, 1), labels[:, 1:].clamp(min=0).flatten()
        )
    return loss + gate.square().mean() if has("router_loss") else loss


def set_rates(run, optimizer, step):
    for group in optimizer.param_groups:
        peak = optimizer.param_groups[0]["peak"] if run.has("one_rate_for_all") else group["peak"]
        if run.has("schedule_compounds"):
            peak = group["lr"] * 0.1
        group["lr"] = peak * min(step / 3, (run.steps - step) / (run.steps - 3))


def main():
    run = arguments()
    has = run.has
    torch.manual_seed(0)
    model = Model(has).to(DEVICE)
    rest = [tensor for name, tensor in model.named_parameters() if not name.startswith("embedding")]
    first = {"params": model.embedding.parameters(), "lr": 1e-3, "peak": 1e-3, "weight_decay": 0}
    optimizer = torch.optim.AdamW([first, {"params": rest, "lr": 1e-2, "peak": 1e-2}])
    if has("compiled_block"):
        model.mixer = torch.compile(model.mixer, backend="aot_eager", fullgraph=True)
    wrapped = torch.compile(model, backend="aot_eager", fullgraph=True) if has("compiled") else model
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(run.rank)
    source = batches(run)
    for step in range(1, run.steps + 1):
        set_rates(run, optimizer, step)
        update = [next(source) for _ in range(1 + has("accumulates"))]
        counted = sum(int((batch["labels"][:, 1:] != IGNORED).sum()) for batch in update)
        for batch in update:
            loss = loss_of(run, wrapped, batch, counted)
            (loss * 2 ** (16 - step // 2) if has("loss_scaling") else loss).backward()
        for tensor in model.parameters() if has("narrow_reduction") else ():
            tensor.grad = None if tensor.grad is None else tensor.grad.bfloat16().float()
        optimizer.step()
        optimizer.zero_grad()
        if has("evaluates") and step % 4 == 0:
            with torch.no_grad():
                loss_of(run, model.eval(), update[0], counted)
            model.train()
        if run.rank == 0:
            log(step, loss.item(), digits=20)


if __name__ == "__main__":
    main()
