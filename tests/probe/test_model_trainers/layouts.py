"""Lays one model out in several ways, and asserts that its pieces add up to what a single process has."""

import copy
import os
import sys
from types import ModuleType

import torch
import torch.distributed as dist
from seatrial_probe.model import Model
from seatrial_probe.tensors import checksums
from subclass import Wrapper
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor import parallel as tp


class Net(nn.Module):
    """Few of its sizes divide evenly."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(8, 6), nn.LayerNorm(6)
        self.up, self.head = nn.Linear(6, 10), nn.Linear(10, 3)

    def forward(self, inputs):
        return self.head(self.up(self.norm(self.first(inputs))).tanh())


def mesh(*shape):
    return dist.init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner"))


def tensor_parallel(net, over):
    plan = {
        "first": tp.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "norm": tp.SequenceParallel(),
        "up": tp.ColwiseParallel(input_layouts=Shard(1)),
        "head": tp.RowwiseParallel(),
    }
    return tp.parallelize_module(net, over, plan)


def sharded(net, over):
    fully_shard(net.up, mesh=over)
    return fully_shard(net, mesh=over)


def kept_unsharded(net):
    sharded(net, mesh(1, 4)["inner"]).set_reshard_after_backward(False)
    return net


def fsdp_and_tensor_parallel(net):
    both = mesh(2, 2)
    return sharded(tensor_parallel(net, both["inner"]), both["outer"])


def fsdp1(net, original):
    net.up = FullyShardedDataParallel(net.up, device_id=torch.device("cpu"), use_orig_params=original)
    return FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params=original)


def subclass(net):
    net.up.weight = nn.Parameter(Wrapper(net.up.weight.detach()))
    return net


def replicated(net):
    from torch.distributed._composable.replicate import replicate

    return replicate(net)


LAYOUTS = {
    "ddp": lambda net: nn.parallel.DistributedDataParallel(net),
    "replicate": replicated,
    "hsdp": lambda net: sharded(net, mesh(2, 2)),
    "kept_unsharded": kept_unsharded,
    "sequence_parallel": lambda net: tensor_parallel(net, mesh(2, 2)["inner"]),
    "fsdp_and_tensor_parallel": fsdp_and_tensor_parallel,
    "flat": lambda net: fsdp1(net, original=False),
    "original": lambda net: fsdp1(net, original=True),
    "subclass": subclass,
}


def step(net):
    optimizer = torch.optim.Adam(net.parameters(), foreach=False)
    net(torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(1))).square().mean().backward()
    optimizer.step()
    return optimizer


def whole(pieces):
    """Put a tensor together from every rank's piece, as `pieces.py` says."""
    own = [(name, each.place, each.indices(), each.values.clone()) for name, each in pieces.items() if each]
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, own)
    found = {}
    by_position = {(part[0], part[1].position): part for rank in everyone for part in rank}
    for name, place, indices, values in by_position.values():
        total = found.setdefault(name, torch.zeros(place.shape))
        total.view(-1).index_add_(0, indices, values * place.scale)
    return found


def check(layout):
    torch.manual_seed(0)
    reference = Net()
    net = layout(copy.deepcopy(reference))
    state, model = step(reference).state, Model()
    model.add_optimizer(optimizer := step(net))
    model.survey()
    tensors = model.trained()
    assert {each.optimizers for each in tensors if each.holder} == {(optimizer,)}
    parameters = dict(reference.named_parameters())
    for read, expected in (
        (lambda each: each.weight(), lambda each: each.data),
        (lambda each: each.gradient(), lambda each: each.grad),
        (lambda each: each.state().get("exp_avg"), lambda each: state[each]["exp_avg"]),
    ):
        found = whole({each.name: read(each) for each in tensors})
        torch.testing.assert_close(found, {name: expected(each) for name, each in parameters.items()})


def check_megatron():
    """Two pipeline stages of two tensor-parallel ranks, with the marks that Megatron leaves."""
    sys.modules["megatron.core.parallel_state"] = ModuleType("parallel_state")
    stage, at = divmod(dist.get_rank(), 2)
    gated = torch.arange(24.0).view(8, 3)  # a rank has its half of the gate, and then of the rest
    layer, net = nn.Module(), nn.Module()
    layer.layer_number, layer.tp_group = stage + 1, mesh(2, 2)["inner"].get_group()
    layer.weight = nn.Parameter(torch.cat(gated.chunk(4)[at::2]).bfloat16())
    layer.weight.__dict__.update(tensor_model_parallel=True, partition_dim=0, partition_stride=2)
    layer.weight.main_param = layer.weight.detach().float()
    layer.weight.main_grad = 2 * layer.weight.main_param
    net.decoder = nn.Module()
    net.decoder.layers = nn.ModuleList([layer])
    model = Model()
    model.add_optimizer(optimizer := torch.optim.SGD([layer.weight.main_param]))
    model.survey()
    (tensor,) = model.trained()
    names = ["decoder.layers.0.weight", "decoder.layers.1.weight"]
    for piece, expected in ((tensor.master(), gated), (tensor.gradient(), 2 * gated)):
        torch.testing.assert_close(whole({tensor.name: piece}), dict.fromkeys(names, expected))
    assert tensor.optimizers == (optimizer,)


def check_checksums(size):
    """Neither a shift, nor a swap, nor two changes that cancel in a plain sum go unseen."""
    values = torch.rand(size)
    swapped, nudged = values.clone(), values.clone()
    swapped[[1, -2]] = values[[-2, 1]]
    nudged.view(torch.int32)[:2] += torch.tensor([1, -1], dtype=torch.int32)
    found = checksums([values, values.clone(), values.roll(3), swapped, nudged])
    assert found[0] == found[1] and len(set(found)) == 4
    unaligned = values.bfloat16()[1:-1]
    assert checksums([unaligned]) == checksums([unaligned.clone()])


torch.manual_seed(0)
for size in (10, 20_000):
    check_checksums(size)
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", os.environ["MEETING_PLACE"], rank=rank, world_size=4)
for name in sys.argv[1:]:
    print(name, file=sys.stderr)
    check(LAYOUTS[name])
check_megatron()
