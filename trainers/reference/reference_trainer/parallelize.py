"""Compilation and FSDP2, applied to a plain model from outside."""

import torch
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from reference_trainer.block import Block
from reference_trainer.config import Trainer
from reference_trainer.tokenizer import Tokenizer
from reference_trainer.world import World


def parallelize(model: nn.Module, tokenizer: Tokenizer, trainer: Trainer, world: World) -> None:
    dtype = torch.bfloat16 if trainer.bf16 else torch.float32
    tokenizer.to(world.device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    if trainer.compile:
        # All blocks share one compiled graph for each half, so depth costs no compile time.
        for module in (tokenizer, *(half for block in blocks for half in block.children())):
            module.compile(dynamic=False, fullgraph=True)
    # Noise levels and targets must stay in float32; the network casts what it feeds to its layers.
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for module in (*blocks, model):
        # A rollout calls each block several times in a step; its weights are gathered once.
        fully_shard(module, mesh=world.mesh, mp_policy=precision, reshard_after_forward=False)
