"""The video diffusion transformer: from noisy latents, an hdmap and a caption to the flow's velocity."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_trainer.block import Block, Memory
from reference_trainer.config import Config
from reference_trainer.context_parallel import SequenceSplit
from reference_trainer.data import VOCABULARY
from reference_trainer.tokenizer import CHANNELS

EMBEDDING = 64


class Scene(NamedTuple):
    """What the video should show."""

    hdmap: Tensor
    """This rank's share of the latents, as (batch, chunk, token, channel)."""
    words: Tensor


def sinusoids(values: Tensor, size: int) -> Tensor:
    angles = values[..., None] * torch.logspace(0, -3, size // 2, device=values.device)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _positions(config: Config) -> Tensor:
    data, net = config.dataloader_train, config.model.config
    sizes = (data.frames, data.height // net.patch, data.width // net.patch)
    grid = torch.cartesian_prod(*(torch.arange(size, dtype=torch.float32) for size in sizes))
    features = [sinusoids(grid[:, axis], EMBEDDING // part) for axis, part in enumerate((2, 4, 4))]
    return torch.cat(features, dim=-1).view(1, net.chunks, -1, EMBEDDING)


class Network(nn.Module):
    positions: Tensor

    def __init__(self, config: Config, causal: bool, split: SequenceSplit) -> None:
        super().__init__()
        net = config.model.config
        self.register_buffer("positions", split.share(_positions(config)), persistent=False)
        self.embed = nn.Linear(2 * CHANNELS + EMBEDDING, net.width, bias=False)
        self.words = nn.Embedding(VOCABULARY, EMBEDDING)
        self.condition = nn.Sequential(
            nn.Linear(2 * EMBEDDING, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, 4 * net.width)
        )
        self.blocks = nn.ModuleList(Block(net.width, net.heads, causal, split) for _ in range(net.depth))
        self.head = nn.Linear(net.width, CHANNELS)

    def forward(
        self,
        noisy: Tensor,
        time: Tensor,
        scene: Scene,
        memories: list[Memory] | None = None,
        keep: bool = False,
    ) -> Tensor:
        """`time` is (batch, chunk, 1, 1), from 0 for clean to 1 for noise.

        With `memories`, one for each block, `noisy` is the one chunk that follows those remembered,
        and `keep` adds it to them.
        """
        dtype = self.embed.weight.dtype
        batch, chunks = noisy.shape[:2]
        first = len(memories[0].keys) if memories else 0
        span = slice(first, first + chunks)
        inputs = (noisy, scene.hdmap[:, span], self.positions[:, span].expand(batch, -1, -1, -1))
        x = self.embed(torch.cat([part.to(dtype) for part in inputs], dim=-1))

        present = (scene.words != 0)[..., None]
        caption = (self.words(scene.words) * present).sum(1) / present.sum(1).clamp(min=1)
        caption = caption[:, None, None].expand(-1, chunks, -1, -1)
        clock = sinusoids(10 * time[..., 0], EMBEDDING).to(dtype)
        condition = self.condition(torch.cat([clock, caption], dim=-1))

        for index, block in enumerate(self.blocks):
            x = block(x, condition, memories[index] if memories else None, keep)
        velocity: Tensor = self.head(functional.layer_norm(x, x.shape[-1:]))
        return velocity.float()
