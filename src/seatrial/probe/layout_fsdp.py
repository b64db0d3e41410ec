"""Where FSDP keeps a parameter's shard, whatever it has put on the module for the moment."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .pieces import Place, Span, key_of

Slot = tuple[int, str]
"""The id of a module, and a parameter's name in it."""


class Shard(NamedTuple):
    """An original parameter within one of FSDP1's flat parameters."""

    parameter: Tensor
    """What an optimizer would hold: the flat parameter, or with `use_orig_params` the original."""
    shape: tuple[int, ...]
    own: Span | None = None
    optimized: Span | None = None


def sharded_parameters(modules: Iterable[Module]) -> dict[Slot, Tensor]:
    """Return FSDP2's sharded parameters. A module may hold a gathered copy instead, even between passes."""
    found = {}
    for module in modules:
        state = module._get_fsdp_state() if hasattr(type(module), "_get_fsdp_state") else None
        groups = getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        for each in (each for group in groups for each in getattr(group, "fsdp_params", ())):
            slots = each._module_info
            found[id(slots.module), slots.param_name] = each.sharded_param
            for sharer, name in zip(slots.shared_modules, slots.shared_param_names):
                found[id(sharer), name] = each.sharded_param
    return found


def flat_shards(modules: Iterable[Module]) -> dict[int, dict[str, Shard]]:
    """Return the parameters that FSDP1 has flattened, by their module's id and their name in it."""
    found: dict[int, dict[str, Shard]] = {}
    for module in modules:
        flat = getattr(vars(module).get("_handle"), "flat_param", None)
        if hasattr(flat, "_shard_param_infos"):
            for origin, shard in _shards_in(flat, _replica_group(module)):
                found.setdefault(id(origin.module), {})[origin.param_name] = shard
    return found


def _replica_group(wrapper: Any) -> int:
    """Return a key for the ranks among which those with the same shard hold copies."""
    group = getattr(wrapper, "_inter_node_pg", None) or wrapper.process_group
    return key_of(torch.distributed.get_process_group_ranks(group))


def _shards_in(flat: Any, copies: int) -> Iterator[tuple[Any, Shard]]:
    local = getattr(flat, "_local_shard", flat)
    for number, (origin, part) in enumerate(zip(flat._param_infos, flat._shard_param_infos)):
        parameter, shape = flat._params[number] if flat._params else flat, tuple(flat._shapes[number])
        if not part.in_shard:
            yield origin, Shard(parameter, shape)
            continue
        place = Place.whole(shape, copies=copies).from_value(part.intra_param_start_idx)
        if flat._param_extensions[number] is not None:  # tensor parallelism had split it before
            place = Place()
        within = range(part.offset_in_shard, part.offset_in_shard + part.numel_in_shard)
        if parameter is flat:
            optimized = Span(flat, place, within) if flat.numel() == local.numel() else None
        else:
            optimized = Span(parameter, place) if parameter.numel() == len(within) else None
        yield origin, Shard(parameter, shape, Span(local, place, within), optimized)
