"""This rank's place among the others: its device, its sharding mesh and its context-parallel group."""

import os
import socket
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from reference_trainer import log
from reference_trainer.config import Config, Device, require_divisible
from reference_trainer.context_parallel import SequenceSplit


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device
    mesh: DeviceMesh
    """Every rank is in it, so FSDP averages gradients over the data- and context-parallel ranks alike."""
    split: SequenceSplit

    @property
    def dp_rank(self) -> int:
        return self.rank // self.split.size

    @property
    def dp_size(self) -> int:
        return self.size // self.split.size

    def mean(self, value: torch.Tensor) -> float:
        total = value.detach().clone()
        dist.all_reduce(total)
        return total.item() / self.size


def join(config: Config) -> World:
    """Join the process group that torchrun's variables describe, and say so on stdout."""
    if "LOCAL_RANK" not in os.environ:
        raise RuntimeError("LOCAL_RANK is not set. Start the trainer with `python -m torch.distributed.run`.")
    local_rank = int(os.environ["LOCAL_RANK"])
    if config.trainer.device is Device.cuda:
        # With no GPU this raises torch's own error, which is what a release would show.
        torch.cuda.init()  # type: ignore[no-untyped-call]
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        # Threads cost a model this small more than they give, above all when ranks share cores.
        torch.set_num_threads(1)
        dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    log.configure(rank)
    _announce(rank, local_rank, device)
    if not 0 <= config.fault.rank < size:
        raise ValueError(f"fault.rank is {config.fault.rank}, but the ranks are 0 to {size - 1}")

    shard, cp = config.model.config.fsdp_shard_size, config.model_parallel.context_parallel_size
    require_divisible("The world size", size, "fsdp_shard_size", shard)
    require_divisible("The world size", size, "context_parallel_size", cp)
    if shard == size:
        mesh = init_device_mesh(device.type, (size,), mesh_dim_names=("shard",))
    else:
        mesh = init_device_mesh(device.type, (size // shard, shard), mesh_dim_names=("replicate", "shard"))
    if cp == 1:
        return World(rank, size, device, mesh, SequenceSplit())
    group = init_device_mesh(device.type, (size // cp, cp), mesh_dim_names=("dp", "cp")).get_group("cp")
    return World(rank, size, device, mesh, SequenceSplit(rank % cp, cp, group))


def _announce(rank: int, local_rank: int, device: torch.device) -> None:
    # Counting heads proves that the ranks reach one another; WORLD_SIZE only says that they should.
    heads = torch.ones(1, device=device)
    dist.all_reduce(heads)
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    log.every_rank.info(
        f"Rank {rank} of {int(heads.item())} on node {node} (local rank {local_rank}), device {name}, "
        f"Triton cache {os.environ.get('TRITON_CACHE_DIR', 'unset')}"
    )
