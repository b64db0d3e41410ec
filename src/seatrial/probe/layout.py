"""Going through the model's modules, and working out how each parameter is laid out over the ranks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from . import layout_fsdp, layout_megatron, layout_zero, signals
from .model_tensor import ModelTensor, whole_size
from .names import Named, parameter_name
from .optimizers import Held
from .pieces import Place, Span, is_dtensor, key_of, place_of_dtensor


class Layout:
    """What the wrappers and optimizers declare, at one moment."""

    def __init__(self, modules: Sequence[Module], held: Held, distributed_optimizers: Sequence[Any]) -> None:
        self._held, self._distributed_optimizers = held, distributed_optimizers
        self._sharded = layout_fsdp.sharded_parameters(modules)
        self._flat = layout_fsdp.flat_shards(modules)
        self._has_flat = bool(self._flat)
        self._reduced_over: dict[int, int | None] = {}
        """For each tensor within a DDP, by id: the key of its ranks, or None if DDP ignores it."""
        self._seen: set[int] = set()
        for module in modules:
            if isinstance(module, DistributedDataParallel) and hasattr(module, "parameters_to_ignore"):
                self._add_ddp(module)

    def _add_ddp(self, ddp: Any) -> None:
        ranks = key_of(torch.distributed.get_process_group_ranks(ddp.process_group))
        for name, tensor in ddp.module.named_parameters():
            if name in ddp.parameters_to_ignore:
                self._reduced_over.setdefault(id(tensor), None)
            else:
                self._reduced_over[id(tensor)] = ranks

    def parameters_of(self, module: Module) -> Iterator[Tensor]:
        """Yield the objects that an optimizer might hold for a module's own parameters."""
        yield from (shard.parameter for shard in self._flat.get(id(module), {}).values())
        yield from (tensor for _, tensor in self._registered(module))

    def _registered(self, module: Module) -> Iterator[tuple[str, Tensor]]:
        for key, tensor in module._parameters.items():
            is_flat = hasattr(tensor, "_shard_param_infos") or getattr(tensor, "_fsdp_flattened", False)
            if tensor is not None and not (is_flat and self._has_flat):
                yield key, self._sharded.get((id(module), key), tensor)

    def names_in(self, named: Named) -> list[str]:
        keys = [*self._flat.get(id(named.module), ()), *(key for key, _ in self._registered(named.module))]
        return [parameter_name(named, key) for key in keys]

    def tensors_in(self, named: Named) -> Iterator[ModelTensor]:
        """Yield a module's own parameters, but for those that an earlier module shares."""
        for key, shard in self._flat.pop(id(named.module), {}).items():
            tensor = ModelTensor(parameter_name(named, key), shard.parameter, shard.own)
            tensor.size = math.prod(shard.shape)
            if id(shard.parameter) in self._held.holders:
                tensor.optimized, tensor.holder = shard.optimized, self._held.holders[id(shard.parameter)]
            yield tensor
        for key, parameter in self._registered(named.module):
            if id(parameter) not in self._seen:
                self._seen.add(id(parameter))
                yield self._lay_out(parameter_name(named, key), parameter, named.path)

    def _lay_out(self, name: str, parameter: Tensor, path: Sequence[Module]) -> ModelTensor:
        try:
            own = self._own_span(parameter, path)
            optimized = self._optimized_span(parameter, own) if own else None
        except (AttributeError, LookupError, TypeError) as error:
            # Another version of a framework may keep other records. The values are still worth watching.
            signals.pass_on(error)
            own = optimized = Span(parameter, Place())
        tensor = ModelTensor(name, parameter, own, size=whole_size(parameter, own.place if own else None))
        is_ignored = self._reduced_over.get(id(parameter), 0) is None
        tensor.own_gradient = is_ignored or not getattr(parameter, "allreduce", True)
        if optimized and id(optimized.tensor) in self._held.holders:
            tensor.optimized, tensor.holder = optimized, self._held.holders[id(optimized.tensor)]
        return tensor

    def _own_span(self, parameter: Tensor, path: Sequence[Module]) -> Span | None:
        if isinstance(parameter, torch.nn.UninitializedParameter):
            return None
        span = layout_zero.own_span(parameter) if layout_zero.manages(parameter) else None
        if span is None and layout_megatron.manages(parameter) and not is_dtensor(parameter):
            return Span(parameter, layout_megatron.place_of(parameter, path))
        if span is None and is_dtensor(parameter):
            span = Span(parameter, place_of_dtensor(parameter))
        elif span is None:
            span = Span(parameter, Place.whole(parameter.shape, self._reduced_over.get(id(parameter))))
        # It was split in another way first: for tensor parallelism, or as one of this rank's experts.
        is_part = hasattr(parameter, "_st_info") or not getattr(parameter, "allreduce", True)
        if is_part or layout_megatron.is_split(parameter, path):
            return span._replace(place=replace(span.place, shape=None, block=None))
        return span

    def _optimized_span(self, parameter: Tensor, own: Span) -> Span | None:
        if id(parameter) in self._held.holders:
            return own
        if layout_zero.manages(parameter):
            for optimizer, group, partition in layout_zero.hidden_partitions(parameter):
                self._held.add(optimizer, group, partition)
            return layout_zero.master_of(parameter, own, self._held)
        if not parameter.requires_grad:
            return None
        master = layout_megatron.master_of(parameter, own.place, self._distributed_optimizers)
        return master or self._held.span_over(parameter, own.place)
