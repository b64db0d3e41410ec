"""Where DeepSpeed's ZeRO keeps a parameter's values, and its run of the optimizer's flat partitions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .optimizers import Held
from .pieces import Place, Span, key_of


def manages(tensor: Any) -> bool:
    return hasattr(tensor, "ds_tensor") or hasattr(tensor, "_hp_mapping")


def own_span(tensor: Any) -> Span | None:
    """Stage 3 empties the parameter and keeps a padded partition. Stages 1 and 2 leave it whole."""
    if not hasattr(tensor, "ds_tensor"):
        ranks = torch.distributed.get_process_group_ranks(tensor._dp_group or torch.distributed.group.WORLD)
        return Span(tensor, Place.whole(tensor.shape, copies=key_of(ranks)))
    if tensor.ds_tensor is None:
        return None
    length = tensor.ds_tensor.ds_numel
    start = length * torch.distributed.get_rank(tensor.ds_process_group)
    place = Place.whole(tensor.ds_shape).from_value(start)
    return Span(tensor.ds_tensor, place, range(max(min(length, tensor.ds_numel - start), 0)))


def master_of(tensor: Any, own: Span, held: Held) -> Span | None:
    if hasattr(tensor, "_z3_optimizer") and own.within:
        zero = tensor._z3_optimizer
        position = zero.grad_position.get(zero.get_param_id(tensor))
        if position is None:
            return None
        partition, start, _ = position
        within = range(start, start + len(own.within))
        return Span(zero.fp32_partitioned_groups_flat[partition], own.place, within)
    mapping = getattr(tensor, "_hp_mapping", None)
    if mapping is None:
        return None
    return held.span_over(mapping.hp_fragment, own.place.from_value(mapping.lp_fragment_address.start))


def hidden_partitions(tensor: Any) -> Iterator[tuple[Any, int, Tensor]]:
    """Yield an optimizer, a group's number and a partition, which stage 3 puts there only for its step."""
    zero = getattr(tensor, "_z3_optimizer", None)
    for number, partition in enumerate(getattr(zero, "fp32_partitioned_groups_flat", ())):
        yield zero.optimizer, zero.sub_group_to_group_id[number], partition  # type: ignore[union-attr]
