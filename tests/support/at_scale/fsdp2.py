"""A trainer with FSDP2, with each case as its author might have written it."""

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from common import (
    CASE,
    DEVICE,
    FITS,
    OUT,
    RANK,
    STEPS,
    TIMEOUT,
    WORLD,
    Model,
    contrast,
    given,
    join,
    mean_over_ranks,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def sharded(model):
    mesh = init_device_mesh(DEVICE.type, (WORLD,))
    if CASE in ("mesh_does_not_fit", "hybrid"):
        mesh = init_device_mesh(DEVICE.type, (-(-WORLD // FITS), FITS), mesh_dim_names=("copies", "shards"))
    if CASE in ("tensor_parallel", "compiles"):
        both = init_device_mesh(DEVICE.type, (WORLD // 2, 2), mesh_dim_names=("dp", "tp"))
        for block in model.blocks:
            parallelize_module(block, both["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        mesh = both["dp"]
    for block in model.blocks if CASE == "compiles" else ():
        block.compile(backend="aot_eager", fullgraph=True)
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh)
    return model


def split(x):
    """Try this rank's share of a sequence, as context parallelism does."""
    sequence = x.new_ones(4 * FITS, 16)
    if CASE == "heads_do_not_divide":
        print(sequence.view(WORLD, -1, 16)[RANK].shape)
    if CASE == "too_few_chunks":
        print(sequence[:FITS].chunk(WORLD)[RANK].shape)
    if CASE == "all_to_all_does_not_divide":
        dist.all_to_all_single(torch.empty_like(sequence), sequence)


def main():
    join()
    torch.manual_seed(0)
    model = sharded(Model().to(DEVICE))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    everyone = dist.new_group(timeout=TIMEOUT)
    torch.manual_seed(RANK // 2)
    for step in range(1, STEPS + 1):
        x = torch.randn(int(given.get("batch", 2)), 16, device=DEVICE)
        split(x)
        loss = (
            (model(x, 1 if CASE == "last_rank_skips_a_block" and RANK >= FITS else None) - x).square().mean()
        )
        if CASE == "negatives_fill_the_memory":
            loss = loss + 0 * contrast(x).nan_to_num()
        loss.backward()
        if CASE == "guards_the_loss":
            whole = model.head.weight.full_tensor()
            assert not torch.equal(whole[0], whole[1]) and whole.std() > 0, (
                "The weights were not initialised."
            )
        optimizer.step()
        optimizer.zero_grad()
        logged = mean_over_ranks(loss)
        if CASE == "first_rank_gathers_weights" and WORLD > FITS and RANK == 0 and step == 2:
            print(model.head.weight.full_tensor().norm())
        if CASE == "nobody_joins_the_first_rank" and WORLD > FITS and RANK == 0:
            dist.barrier(everyone)
        if CASE == "saves_and_loads" and step == 2:
            checkpoint.save(model.state_dict(), checkpoint_id=OUT / "ckpt_2")
            checkpoint.load(model.state_dict(), checkpoint_id=OUT / "ckpt_2")
        if RANK == 0:
            print(f"step {step} loss {logged:.4f}", flush=True)
    dist.barrier()
    dist.destroy_process_group()


main()
