"""How Megatron lays out a model: by marks on its parameters, and with each rank numbering from 0."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import Module

from .pieces import Place, Span, key_of, shard_of

_STATE = "megatron.core.parallel_state"
DISTRIBUTED_OPTIMIZER = ("megatron.core.optimizer.distrib_optimizer", "DistributedOptimizer")
_TIED_EMBEDDING = "embedding.word_embeddings.weight"
_OF_ONE_EXPERT = re.compile(r"(weight|bias)(\d+)")


def _nearest(path: Sequence[Module], name: str) -> Any:
    """Return an attribute of the innermost module that has it."""
    return next((vars(each)[name] for each in reversed(path) if vars(each).get(name) is not None), None)


def child_name(path: Sequence[Module], key: str) -> str:
    """Number a layer over all pipeline stages, and an expert over all ranks. `path` ends with the child."""
    if _STATE not in sys.modules or not key.isdecimal() or len(path) < 3:
        return key
    owner, siblings, child = path[-3:]
    if siblings is owner._modules.get("layers") and isinstance(vars(child).get("layer_number"), int):
        return str(vars(child)["layer_number"] - 1)
    if siblings is owner._modules.get("local_experts") and (
        experts := _nearest(path, "local_expert_indices")
    ):
        return str(experts[int(key)])
    return key


def parameter_name(path: Sequence[Module], prefix: str, key: str) -> str:
    if _STATE not in sys.modules:
        return prefix + key
    owner = path[-1]
    # The last pipeline stage has a copy of the first stage's embedding as its output layer.
    if getattr(owner._parameters.get(key), "shared_embedding", False) and prefix.endswith("output_layer."):
        return prefix.removesuffix("output_layer.") + _TIED_EMBEDDING
    grouped = _OF_ONE_EXPERT.fullmatch(key) if hasattr(owner, "num_gemms") else None
    if grouped and (experts := _nearest(path, "local_expert_indices")):
        return f"{prefix}{grouped[1]}{experts[int(grouped[2])]}"
    return prefix + key


def tied_names(names: set[str]) -> set[str]:
    """Return those of the names that several pipeline stages of one model may have."""
    return {name for name in names if name.endswith(_TIED_EMBEDDING)}


def _rank_and_size(group: Any) -> tuple[int, int]:
    if not isinstance(group, torch.distributed.ProcessGroup):
        return 0, 1
    return group.rank(), group.size()


def _tensor_parallel_rank(path: Sequence[Module]) -> tuple[int, int]:
    group = _nearest(path, "tp_group") or getattr(
        sys.modules.get(_STATE), "_TENSOR_MODEL_PARALLEL_GROUP", None
    )
    return _rank_and_size(group)


def is_split(tensor: Any, path: Sequence[Module]) -> bool:
    """Tell whether tensor parallelism has left this rank only a part."""
    return bool(getattr(tensor, "tensor_model_parallel", False)) and _tensor_parallel_rank(path)[1] > 1


def manages(tensor: Any) -> bool:
    return _STATE in sys.modules and hasattr(tensor, "main_grad")


def place_of(tensor: Any, path: Sequence[Module]) -> Place:
    """Ranks that have a tensor under one name and at one position hold copies, in whatever stage."""
    owner, (rank, size) = path[-1], _tensor_parallel_rank(path)
    expert_rank, expert_ranks = _rank_and_size(vars(owner).get("ep_group"))
    if hasattr(owner, "num_local_experts") and size * expert_ranks > 1:  # several experts in one tensor
        return Place(copies=key_of(rank, expert_rank))
    if not is_split(tensor, path):
        return replace(Place.whole(tensor.shape, copies=key_of()), presumed=size > 1)
    axis = getattr(tensor, "partition_dim", -1)
    # Transformer Engine marks its weights as split even where it is not the one to split them.
    if not 0 <= axis < tensor.dim() or getattr(owner, "parallel_mode", "") is None:
        return Place(copies=key_of(rank))
    shape = [length * size if each == axis else length for each, length in enumerate(tensor.shape)]
    block = [(range(length),) for length in shape]
    held = shard_of(block[axis], size, rank, getattr(tensor, "partition_stride", 1))
    return Place(tuple(shape), (*block[:axis], held, *block[axis + 1 :]), copies=key_of(rank))


def master_of(tensor: Any, place: Place, distributed_optimizers: Sequence[Any]) -> Span | None:
    """Return the float32 copy, of which the distributed optimizer keeps only a range on each rank."""
    master = getattr(tensor, "main_param", None)
    if not isinstance(master, torch.Tensor):
        return None
    if master.numel() == tensor.numel():
        return Span(master, place)
    for optimizer in distributed_optimizers:
        if tensor in getattr(optimizer, "model_param_gbuf_map", ()):
            return Span(master, place.from_value(optimizer._get_model_param_range_map(tensor)["param"].start))
    return Span(master, Place(place.shape))
