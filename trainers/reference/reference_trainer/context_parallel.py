"""Splitting the sequence over ranks. Tensors are (batch, chunk, token, ...).

A rank holds an equal share of every chunk's tokens, so causal attention is balanced and a rollout can go
chunk by chunk. Queries stay where they are; keys and values are gathered.
"""

from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class SequenceSplit:
    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None

    def share(self, whole: Tensor) -> Tensor:
        return whole.chunk(self.size, dim=2)[self.rank]

    def gather(self, share: Tensor) -> Tensor:
        if self.size == 1:
            return share
        stacked = cast(Tensor, _AllGather.apply(share, self))  # type: ignore[no-untyped-call]
        return stacked.movedim(0, 2).flatten(2, 3)


class _AllGather(torch.autograd.Function):
    """Every rank's loss depends on every share, so a share's gradient is the sum over the ranks."""

    @staticmethod
    def forward(ctx: Any, share: Tensor, split: SequenceSplit) -> Tensor:
        ctx.group = split.group
        stacked = share.new_empty(split.size, *share.shape)
        dist.all_gather(list(stacked), share.contiguous(), group=split.group)
        return stacked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        parts = list(gradients[0].contiguous())
        summed = torch.empty_like(parts[0])
        dist.reduce_scatter(summed, parts, group=ctx.group)
        return summed, None
