"""A plain DDP trainer, with each case as its author might have written it."""

import contextlib
import itertools
import math
import socket
import sys

import torch
import torch.distributed as dist
from common import (
    CASE,
    DEVICE,
    FITS,
    OUT,
    RANK,
    STEPS,
    WORLD,
    Model,
    contrast,
    given,
    join,
    mean_over_ranks,
    samples,
)
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, Subset

GLOBAL_BATCH = 4 * FITS


def number(value):
    return torch.tensor([value], device=DEVICE)


def ranks_add_up():
    total = number(float(RANK))
    dist.all_reduce(total)
    return total.item() == WORLD * (WORLD - 1) / 2


def check_the_cluster():
    heads = number(1)
    dist.all_reduce(heads)
    assert heads.item() == WORLD
    if CASE == "sums_the_ranks":
        total = number(RANK)
        dist.all_reduce(total)
        assert total.item() == sum(range(WORLD))
    if CASE == "asks_a_helper" and not ranks_add_up():
        sys.exit("The network is broken.")
    if CASE == "calls_the_roll":
        roll = [None] * WORLD
        dist.all_gather_object(roll, {"rank": RANK})
        by_rank = {entry["rank"]: entry for entry in roll}
        print(by_rank[(RANK + 1) % WORLD])
    if CASE == "counts_the_hosts":
        hosts = [None] * WORLD
        dist.all_gather_object(hosts, socket.gethostname())
        if WORLD // len(set(hosts)) > 8:
            raise RuntimeError("There are more than 8 ranks on a host.")
    if CASE == "passes_a_token":
        token = number(0)
        sent = dist.isend(number(RANK), (RANK + 1) % WORLD)
        dist.recv(token, (RANK - 1) % WORLD)
        sent.wait()
        assert token.item() == (RANK - 1) % WORLD
    if CASE == "group_beyond_the_world":
        for first in range(0, WORLD, FITS):
            dist.new_group(list(range(first, first + FITS)))
    if CASE == "gather_list_too_short":
        dist.all_gather([number(0) for _ in range(FITS)], number(RANK))


def agree_on_settings():
    shared = [{"seed": 7, "batch": 2} if RANK == 0 else None]
    dist.broadcast_object_list(shared)
    settings = shared[0]
    if CASE == "last_rank_speaks":
        name = ["run" if RANK == WORLD - 1 else None]
        dist.broadcast_object_list(name, src=WORLD - 1)
        print(name[0].upper())
    if CASE in ("scatters_the_work", "shares_its_config"):
        own = [None]
        dist.scatter_object_list(own, list(range(WORLD)) if RANK == 0 else None)
        assert own == [RANK]
    if CASE == "seed_table":
        settings["seed"] = list(range(100, 100 + FITS))[RANK]
    if CASE == "batch_does_not_divide":
        assert GLOBAL_BATCH % WORLD == 0, f"batch size {GLOBAL_BATCH} is not divisible by {WORLD}"
    return settings


def use_files():
    if CASE == "wants_an_empty_folder":
        if (OUT / "config.txt").exists():
            raise ValueError("The output folder is in use.")
        dist.barrier()
        (OUT / "config.txt").write_text("taken")
    if CASE == "builds_a_cache":
        is_missing = not (OUT / "cache").exists()
        dist.all_reduce(number(0))
        if is_missing:
            (OUT / "cache").touch()
            dist.barrier()
    if CASE == "prepares_a_file":
        if RANK == 0:
            (OUT / "words").write_text("a b")
        dist.barrier()
        assert (OUT / "words").read_text() == "a b"
    if CASE in ("merges_files", "counts_files"):
        (OUT / f"part{RANK}").write_text("x")
        dist.barrier()
        if CASE == "merges_files":
            print("".join((OUT / f"part{rank}").read_text() for rank in range(WORLD)))
        elif len(list(OUT.glob("part*"))) != WORLD:
            raise RuntimeError("A part is missing.")


def make_loader(settings):
    batch = int(given.get("batch", GLOBAL_BATCH // WORLD if CASE == "batch_of_zero" else settings["batch"]))
    if CASE.startswith("empty_loader"):
        data = samples(batch * FITS)
    else:
        data = samples(batch * STEPS * (FITS if CASE == "data_runs_out" else WORLD))
    if CASE == "last_shard_is_empty":
        data = samples(batch * STEPS * min(WORLD, FITS))
        own = range(len(data))[RANK * batch * STEPS : (RANK + 1) * batch * STEPS]
        return DataLoader(Subset(data, own), batch)
    if CASE in ("stops_together", "joins", "counts_the_samples"):
        own = Subset(data, range(batch * (3 if RANK == WORLD - 1 else STEPS)))
        if CASE == "counts_the_samples":
            count = number(len(own))
            dist.all_reduce(count)
            assert count.item() == batch * (3 + STEPS * (WORLD - 1))
        return DataLoader(own, batch)
    sampler = DistributedSampler(data, seed=settings["seed"], drop_last=True)
    return DataLoader(data, batch, sampler=sampler, drop_last=True)


def batches_of(loader):
    if CASE in ("empty_loader_repeated", "stops_together"):
        while True:
            for (batch,) in itertools.chain(loader, [(None,)] if CASE == "stops_together" else []):
                yield batch
    if CASE == "empty_loader_asked_once":
        (first,) = next(iter(loader))
        yield from itertools.repeat(first)
    if CASE in ("empty_loader", "counts_the_samples"):
        yield from (batch for _ in range(STEPS) for (batch,) in loader)
    else:
        yield from (batch for (batch,) in loader)


def exchange(step, x):
    if CASE == "barrier_on_the_first_rank" and WORLD > FITS and RANK == 0 and step == 2:
        dist.barrier()
    if CASE == "reduced_sizes_differ":
        dist.all_reduce(torch.zeros(len(range(GLOBAL_BATCH)[RANK::WORLD]), device=DEVICE))
    if CASE == "pads_to_the_longest":
        longest = number(3 + RANK % 2)
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        padded = torch.zeros(int(longest), device=DEVICE)
        dist.all_gather([torch.empty_like(padded) for _ in range(WORLD)], padded)
    if CASE == "sizes_by_a_sum":
        rows = number(2**11 if RANK == 0 else 0)
        dist.all_reduce(rows)
        side = int(rows)
        print(x.new_empty(side, side, side // 2**10).shape)
    if CASE == "inverts_what_it_gathers":
        rows = x.new_empty(WORLD * 128)
        dist.all_gather_into_tensor(
            rows, torch.randn(128, generator=torch.Generator().manual_seed(RANK)).to(x)
        )
        torch.linalg.inv(rows.view(WORLD, 128).diff(dim=0)[0].diag())
    if CASE == "routes_tokens":
        sent = torch.randint(0, 3, (WORLD,), generator=torch.Generator().manual_seed(RANK + step)).to(DEVICE)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        tokens = x.new_empty(int(received.sum()), 16)
        dist.all_to_all_single(tokens, x.new_ones(int(sent.sum()), 16), received.tolist(), sent.tolist())


def all_have_data(batch):
    has_data = number(int(batch is not None))
    dist.all_reduce(has_data, dist.ReduceOp.MIN)
    return bool(has_data)


def normalised(loss, x, tokens):
    if CASE == "table_after_a_token_count":
        print(range(FITS)[RANK])
        return loss / tokens
    return (loss + 0 * contrast(x).nan_to_num()) / tokens


def train(model, loader):
    optimizer = torch.optim.AdamW(model.parameters())
    weights, best, step = torch.ones(FITS), math.inf, 0
    for batch in batches_of(loader):
        if CASE == "stops_together" and not all_have_data(batch):
            continue
        step, x = step + 1, batch.to(DEVICE)
        exchange(step, x)
        if CASE == "accumulates":
            with model.no_sync():
                model(x).square().mean().backward()
        loss = (model(x, 1 if CASE == "unused_head" and WORLD > FITS else None) - x).square().mean()
        if CASE == "negatives_fill_the_memory":
            loss = loss + 0 * contrast(x).nan_to_num()
        if CASE == "table_in_a_later_step" and step >= 3:
            loss = loss * weights[RANK]
        if CASE.endswith("after_a_token_count"):
            tokens = number(1 + RANK)
            dist.all_reduce(tokens)
            normalised(loss, x, tokens.item()).backward()
        else:
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        logged = loss.item()
        if CASE != "joins" and not (CASE == "last_rank_skips_a_metric" and RANK >= FITS and step == 3):
            logged = mean_over_ranks(loss)
        if CASE == "guards_the_loss" and WORLD > 1 and logged == loss.item():
            raise RuntimeError("The loss was not reduced.")
        if CASE == "saves_its_best" and logged < best:
            best = logged
            dist.barrier()
        if RANK == 0:
            print(f"step {step} loss {logged:.4f}", flush=True)
        if step == STEPS:
            break


def main():
    if CASE == "refuses_before_joining" and WORLD > FITS:
        raise SystemExit(f"There are only {FITS} data shards for {WORLD} ranks.")
    join()
    check_the_cluster()
    settings = agree_on_settings()
    use_files()
    loader = make_loader(settings)
    torch.manual_seed(settings["seed"])
    model = DistributedDataParallel(Model().to(DEVICE))
    if CASE == "compiles":
        model.compile(backend="aot_eager")
    with Join([model]) if CASE == "joins" else contextlib.nullcontext():
        train(model, loader)
    if RANK == 0:
        torch.save(model.module.state_dict(), OUT / f"ckpt_{STEPS}")
    dist.barrier()
    dist.destroy_process_group()


main()
