"""One transformer block. Activations are (batch, chunk, token, width), and each chunk has its own time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reference_trainer.context_parallel import SequenceSplit

MLP_RATIO = 4


class Memory:
    """A block's keys and values for the chunks generated so far. No dataclass, since FSDP copies those."""

    def __init__(self) -> None:
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, keep: bool) -> Tensor:
        keys, values = [*self.keys, key], [*self.values, value]
        if keep:
            self.keys, self.values = keys, values
        if len(keys) == 1:
            return attend(query, key, value)
        return attend(query, torch.cat(keys, dim=1), torch.cat(values, dim=1))


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Every query sees every key. Tensors are (batch, chunk, token, head, channel)."""
    shape = query.shape
    query, key, value = (part.flatten(1, 2).transpose(1, 2) for part in (query, key, value))
    return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(shape)


def attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """A chunk sees itself and those before it. A mask would forgo the fused kernels and save no work."""
    parts = enumerate(query.split(1, dim=1), start=1)  # type: ignore[no-untyped-call]
    return torch.cat([attend(part, key[:, :seen], value[:, :seen]) for seen, part in parts], dim=1)


def _modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:]) * (scale + 1) + shift


class BeforeAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, shift: Tensor, scale: Tensor) -> list[Tensor]:
        x = _modulate(x, shift, scale)
        return [project(x).unflatten(-1, (self.heads, -1)) for project in (self.query, self.key, self.value)]


class AfterAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.out = nn.Linear(width, width, bias=False)
        self.up = nn.Linear(width, MLP_RATIO * width, bias=False)
        self.down = nn.Linear(MLP_RATIO * width, width, bias=False)

    def forward(self, x: Tensor, attended: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        x = x + self.out(attended.flatten(-2))
        hidden = functional.gelu(self.up(_modulate(x, shift, scale)), approximate="tanh")
        output: Tensor = x + self.down(hidden)
        return output


class Block(nn.Module):
    """In two halves, which are compiled apart: collectives and a growing memory stay out of their graphs."""

    def __init__(self, width: int, heads: int, causal: bool, split: SequenceSplit) -> None:
        super().__init__()
        self.causal, self.split = causal, split
        self.modulation = nn.Parameter(torch.zeros(4 * width))
        self.before = BeforeAttention(width, heads)
        self.after = AfterAttention(width)

    def forward(self, x: Tensor, condition: Tensor, memory: Memory | None, keep: bool) -> Tensor:
        shift, scale, mlp_shift, mlp_scale = (condition + self.modulation).chunk(4, dim=-1)
        query, key, value = self.before(x, shift, scale)
        key, value = self.split.gather(key), self.split.gather(value)
        if memory is not None:
            attended = memory.attend(query, key, value, keep)
        else:
            attended = (attend_causally if self.causal else attend)(query, key, value)
        output: Tensor = self.after(x, attended, mlp_shift, mlp_scale)
        return output
