"""Which ranks hold copies of each trained tensor, and where those copies differ.

DDP, DTensor, FSDP, Megatron and a recipe's `training.tied` declare which ranks those are. Otherwise they are
the ranks on which the tensor starts the same, and those may really hold shards.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from seatrial.plan.shapes import Shape
from seatrial.probe.schema import Gradients, TensorInfo, Trait, Weights
from seatrial.runs.probe import Process


class RankChecksums:
    """One rank's checksums of its weights and of its first gradient, by tensor."""

    def __init__(self, process: Process) -> None:
        self.process, self.tensors = process, process.tensor_info
        self.trains = process.with_gradient() | process.moved
        """The tensors that get a gradient here, change here, or are in one of this rank's optimizers."""
        self.trains |= {name for name, each in self.tensors.items() if each.optimizer is not None}
        records = process.all(Weights)
        self.weights = {each.updates: process.by_name(each.sums) for each in records if each.when == "update"}
        """The checksums after each number of updates; or of backward passes, with no torch optimizer."""
        if not self.weights:
            passes = [each for each in records if each.when == "backward"]
            self.weights = {each.backwards - 1: process.by_name(each.sums) for each in passes}
        self.initial = self.weights.get(0, {})
        self.gradient: dict[str, int] = {}
        self.gradient_norms: dict[str, float] = {}
        first = next((each for each in process.all(Gradients) if each.sums), None)
        if first and not _reduces_only_its_part(process):
            self.gradient_norms = norms = process.by_name(first.norms)
            self.gradient = {
                name: sum_ for name, sum_ in process.by_name(first.sums).items() if norms.get(name)
            }
        own = {name for name, each in self.tensors.items() if each.root is not None and not each.frozen}
        own = own & self.trains or own
        self.initial_model = frozenset(pair for pair in self.initial.items() if pair[0] in own)
        self.trains_model_itself = bool(own) and all(self.tensors[name].optimizer is not None for name in own)
        """Whether the optimizers hold the model's tensors, and not copies or partitions of them."""

    def renamed(self, own: str, name: str) -> "RankChecksums":
        """Return the checksums of one tensor alone, under another name."""
        view = copy.copy(self)
        view.tensors, view.initial = {name: self.tensors[own]}, {name: self.initial[own]}
        view.weights = {at: {name: sums[own]} for at, sums in self.weights.items() if own in sums}
        view.gradient = {name: self.gradient[own]} if own in self.gradient else {}
        return view


def _reduces_only_its_part(process: Process) -> bool:
    """With a partitioned optimizer, the gradients that the model's tensors show are not the reduced ones."""
    tensors = process.tensor_info
    masters = (each for each in tensors.values() if each.master_of in tensors)
    return any(each.master_of and each.size != tensors[each.master_of].size for each in masters)


class Replicas(NamedTuple):
    """Ranks that seem to hold copies of one tensor. Unless that is `certain`, they may hold shards."""

    name: str
    ranks: list[RankChecksums]
    certain: bool

    @property
    def read_after(self) -> list[int]:
        """The numbers of updates after which it was read on all of these ranks."""
        read = sorted(self.ranks[0].weights)
        return [at for at in read if all(self.name in rank.weights.get(at, ()) for rank in self.ranks)]


class Drift(NamedTuple):
    """Copies of a tensor that first differ after `updates` updates, with a rank from either side."""

    name: str
    updates: int
    outlier: RankChecksums
    majority: RankChecksums
    has_majority: bool
    """Whether more ranks agree with `majority` than with `outlier`."""
    certain: bool
    persists: bool
    """Whether the copies differ at every later reading too."""

    @property
    def gradients_seen(self) -> bool:
        return self.name in self.outlier.gradient or self.name in self.majority.gradient

    @property
    def unreduced(self) -> bool:
        return self.outlier.gradient.get(self.name) != self.majority.gradient.get(self.name)


@dataclass(frozen=True)
class ReplicaFacts:
    processes: list[Process]
    shape: Shape
    tied: Sequence[Sequence[str]] = ()

    @cached_property
    def ties(self) -> dict[str, list[RankChecksums]]:
        """Each copy of each tensor that the recipe ties, all under the name of the first."""
        found = {}
        for names in self.tied:
            copies = [
                (rank, own)
                for rank in self.ranks
                for own in rank.initial
                if own.partition(" of stage ")[0] in names and own in self.trained
            ]
            if copies:
                first = copies[0][1]
                found[first] = [rank.renamed(own, first) for rank, own in copies]
        return found

    @cached_property
    def ranks(self) -> list[RankChecksums]:
        return [RankChecksums(process) for process in self.processes]

    @cached_property
    def traits(self) -> set[Trait]:
        return {trait for process in self.processes for trait in process.traits}

    @cached_property
    def trained(self) -> dict[str, TensorInfo]:
        frozen = {name for rank in self.ranks for name, tensor in rank.tensors.items() if tensor.frozen}
        trained = {name for rank in self.ranks for name in rank.trains} - frozen
        return {name: rank.tensors[name] for rank in self.ranks for name in rank.initial if name in trained}

    def in_model(self, names: Iterable[str]) -> set[str]:
        """Leave out the master copies, which would count a tensor twice."""
        masters = {name: self.trained[name].master_of for name in names}
        return {name for name, copied in masters.items() if copied not in masters}

    @property
    def model_may_be_split(self) -> bool:
        return "communicates" in self.traits or self.shape.tp * self.shape.pp * self.shape.ep > 1

    @cached_property
    def has_stages(self) -> bool:
        return self.shape.pp > 1 or any(each.stage is not None for each in self.trained.values())

    @cached_property
    def replicas(self) -> dict[str, list[Replicas]]:
        """Each tensor that two ranks seem to share, with every grouping of the ranks that suggests it."""
        found = {
            name: [each for each in _replicas(name, self) if len(each.ranks) > 1] for name in self.trained
        }
        return {name: groups for name, groups in found.items() if groups}

    @cached_property
    def drifts(self) -> dict[str, Drift]:
        found = {name: list(filter(None, map(_drift, groups))) for name, groups in self.replicas.items()}
        return {
            name: max(each, key=lambda drift: (drift.certain, drift.persists))
            for name, each in found.items()
            if each
        }

    @cached_property
    def in_sync(self) -> set[str]:
        return self.replicas.keys() - self.drifts.keys()


def _grouped(
    ranks: Iterable[RankChecksums], key: Callable[[RankChecksums], Hashable]
) -> list[list[RankChecksums]]:
    """Group the ranks by a key, the largest group first."""
    groups = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def _replicas(name: str, facts: ReplicaFacts) -> list[Replicas]:
    """Return each group of ranks that may hold copies of a tensor."""
    holders = [rank for rank in facts.ranks if name in rank.initial]
    if name in facts.ties:
        groups = _grouped(facts.ties[name], lambda rank: _position(name, rank, facts.shape))
        return [Replicas(name, group, certain=True) for group in groups]
    if holders[0].tensors[name].copies is not None:
        groups = _grouped(holders, lambda rank: _declared(name, rank))
        return [Replicas(name, group, certain=True) for group in groups]
    if facts.has_stages:  # a stage may keep the whole model, and train only its own part
        holders = [rank for rank in holders if name in rank.trains]
    return list(_undeclared(name, holders, facts)) if holders else []


def _position(name: str, rank: RankChecksums, shape: Shape) -> Hashable:
    """Where a shard's position is not declared, only its initial values tell which one it is."""
    tensor = rank.tensors[name]
    is_declared = tensor.position is not None if tensor.shard else shape.tp == 1
    return tensor.position if is_declared else rank.initial[name]


def _declared(name: str, rank: RankChecksums) -> Hashable:
    tensor = rank.tensors[name]
    return tensor.copies, rank.initial[name] if tensor.presumed else None


def _undeclared(name: str, holders: list[RankChecksums], facts: ReplicaFacts) -> Iterator[Replicas]:
    """Group the ranks by the gradient, by the whole model, and by the initial value."""
    tensor, constant = holders[0].tensors[name], holders[0].process.starts_constant(name)
    may_be_split = facts.model_may_be_split or tensor.own_gradient
    # Gradients that are the same to the bit have been reduced over these ranks.
    if tensor.size > 1 and tensor.root is not None:
        with_gradient = [rank for rank in holders if name in rank.gradient]
        for group in _grouped(with_gradient, lambda rank: rank.gradient[name]):
            if not may_be_split or len({rank.initial[name] for rank in group}) == 1:
                yield Replicas(name, group, certain=True)
    # An optimizer's own tensors may be shards, but not a single number beside a model that it trains itself.
    is_whole = tensor.root is not None or (tensor.size == 1 and holders[0].trains_model_itself)
    if is_whole and not (constant and tensor.shard):
        for group in _grouped(holders, lambda rank: rank.initial_model):
            yield Replicas(name, group, certain=not may_be_split)
    # Every model starts with constants, so they suggest copies only where the ranks share one model.
    if not constant or (facts.model_may_be_split and tensor.root is not None and not tensor.shard):
        yield from (
            Replicas(name, each, False) for each in _grouped(holders, lambda rank: rank.initial[name])
        )


def _drift(replicas: Replicas) -> Drift | None:
    name, read_after = replicas.name, replicas.read_after
    apart = [at for at in read_after if len({rank.weights[at][name] for rank in replicas.ranks}) > 1]
    if not apart:
        return None
    majority, *_, outlier = _grouped(replicas.ranks, lambda rank: rank.weights[apart[0]][name])
    persists = apart == read_after[read_after.index(apart[0]) :]
    return Drift(
        name, apart[0], outlier[0], majority[0], len(majority) > len(outlier), replicas.certain, persists
    )
