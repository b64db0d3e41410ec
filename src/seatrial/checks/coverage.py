"""How much of a training a check has seen."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from seatrial.runs.probe import Process
from seatrial.text import counted

LEAST_COVERAGE = 0.95
"""The share of the trained parameters, or of the ranks, from which a check counts as measured."""


@dataclass(frozen=True)
class Coverage:
    seen: int
    total: int
    noun: str
    share: float
    """What was seen, from 0 to 1. Tensors count by their number of parameters."""

    @classmethod
    def of_tensors(
        cls, seen: Collection[str], sizes: Mapping[str, int], noun: str = "trained tensor"
    ) -> Self:
        """`sizes` has the number of parameters in each tensor that should have been seen."""
        covered = [size for name, size in sizes.items() if name in seen]
        return cls(len(covered), len(sizes), noun, sum(covered) / max(sum(sizes.values()), 1))

    @classmethod
    def of_ranks(cls, seen: int, ranks: list[Process]) -> Self:
        world = max(ranks[0].world, len(ranks))
        return cls(seen, world, "rank", seen / world)

    @property
    def is_enough(self) -> bool:
        return self.share >= LEAST_COVERAGE

    def __str__(self) -> str:
        covered = f"It covered {self.seen:,} of {counted(self.total, self.noun)}"
        if self.is_enough:
            return f"{covered}."
        needed = f"needs {LEAST_COVERAGE:.0%} to count as measured"
        return f"{covered}, {int(self.share * 100)}% by size, and {needed}."


def trained_tensors(ranks: list[Process]) -> dict[str, int]:
    """Return the number of parameters in each tensor that is trained, whether or not it could be read.

    A master copy counts as the model's tensor that it stands for.
    """
    described = [tensor for rank in ranks for tensor in rank.tensor_info.values()]
    held = [tensor for tensor in described if tensor.optimizer is not None]
    trainable = [tensor for tensor in described if not tensor.frozen]
    by_hand = set() if held else {name for rank in ranks for name in rank.with_gradient() | rank.moved}
    trained = held or [tensor for tensor in trainable if tensor.name in by_hand] or trainable
    sizes = {tensor.master_of or tensor.name: tensor.whole_size or tensor.size for tensor in trained}
    # Copies and partitions that could not be matched stand for the model's own tensors.
    if any(tensor.root is None and not tensor.master_of and tensor.size > 1 for tensor in held):
        return sizes
    return sizes | unreadable_tensors(ranks)


def unreadable_tensors(ranks: list[Process]) -> dict[str, int]:
    """Return the number of parameters in each trainable tensor that could be read on no rank."""
    read = {tensor.name for rank in ranks for tensor in rank.described}
    return {name: size for rank in ranks for name, size in rank.unreadable.items() if name not in read}
