"""The `replicas` check: ranks that hold copies of a tensor keep the same values.

DDP and DTensor declare which ranks those are. Otherwise they are the ranks on which the tensor starts the
same, and a difference is a fault only if nothing suggests that the copies are really shards.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage, unreadable_tensors
from seatrial.checks.outcomes import failed, name_tensors, not_applicable, not_measured, noted, passed
from seatrial.plan.shapes import Shape
from seatrial.probe.schema import Gradients, TensorInfo, Trait, Weights
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_SAME_LEARNING_RATE = 1e-6
"""A share of the learning rate. Ranks compute it by one formula, so only float32's rounding may differ."""
_ONE_RANK = "One rank has no replicas."


class RankChecksums:
    """One rank's checksums of its weights and of its first gradient, by tensor."""

    def __init__(self, process: Process) -> None:
        self.process, self.tensors = process, process.tensor_info
        records = process.all(Weights)
        self.weights = {each.updates: process.by_name(each.sums) for each in records if each.when == "update"}
        """The checksums after each number of updates; or of backward passes, with no torch optimizer."""
        if not self.weights:
            passes = [each for each in records if each.when == "backward"]
            self.weights = {each.backwards - 1: process.by_name(each.sums) for each in passes}
        self.initial = self.weights.get(0, {})
        self.gradient: dict[str, int] = {}
        if first := next((each for each in process.all(Gradients) if each.sums), None):
            norms = process.by_name(first.norms)
            self.gradient = {
                name: sum_ for name, sum_ in process.by_name(first.sums).items() if norms.get(name)
            }
        own = {name for name, each in self.tensors.items() if each.root is not None and not each.frozen}
        self.initial_model = frozenset(pair for pair in self.initial.items() if pair[0] in own)
        self.trains_model_itself = bool(own) and all(self.tensors[name].optimizer is not None for name in own)
        """Whether the optimizers hold the model's tensors, and not copies or partitions of them."""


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
    def unreduced(self) -> bool:
        return self.outlier.gradient.get(self.name) != self.majority.gradient.get(self.name)


@dataclass(frozen=True)
class ReplicaFacts:
    processes: list[Process]
    shape: Shape

    @cached_property
    def ranks(self) -> list[RankChecksums]:
        return [RankChecksums(process) for process in self.processes]

    @cached_property
    def traits(self) -> set[Trait]:
        return {trait for process in self.processes for trait in process.traits}

    @cached_property
    def trained(self) -> dict[str, TensorInfo]:
        frozen = {name for rank in self.ranks for name, tensor in rank.tensors.items() if tensor.frozen}
        return {
            name: rank.tensors[name] for rank in self.ranks for name in rank.initial if name not in frozen
        }

    @property
    def model_may_be_split(self) -> bool:
        return "communicates" in self.traits or self.shape.tp * self.shape.pp > 1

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
        return {name: max(each, key=lambda drift: drift.certain) for name, each in found.items() if each}

    @property
    def in_sync(self) -> set[str]:
        return self.replicas.keys() - self.drifts.keys()


class ReplicasCheck(Check[ReplicaFacts]):
    name = "replicas"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        return _ONE_RANK if run.state.run.shape.gpus == 1 else None

    def gather(self, run: FinishedRun) -> ReplicaFacts:
        return ReplicaFacts(run.evidence.require_ranks(), run.judged.attempt.spec.run.shape)

    def coverage(self, facts: ReplicaFacts) -> Coverage:
        ranks = Coverage.of_ranks(len(facts.processes), facts.processes)
        if not ranks.is_enough:
            return ranks
        sizes = {name: facts.trained[name].size for name in facts.replicas}
        # What cannot be read may be a copy, unless the optimizer trains partitions of it.
        if facts.ranks[0].trains_model_itself:
            sizes |= unreadable_tensors(facts.processes)
        read_after_an_update = {
            name
            for name, groups in facts.replicas.items()
            if any(updates != 0 for each in groups for updates in each.read_after)
        }
        return Coverage.of_tensors(read_after_an_update | facts.drifts.keys(), sizes, "replicated tensor")

    def decide(self, facts: ReplicaFacts) -> CheckResult:
        if len(facts.processes) == 1:
            if facts.shape.gpus == 1 or "several_devices" in facts.traits:
                return not_applicable(_ONE_RANK)
            return not_measured(f"The probe saw only one of {facts.shape.gpus} ranks train.")
        if facts.drifts:
            return _judge_drifts(facts)
        if finding := _different_learning_rates(facts.processes):
            return finding
        if not facts.replicas:
            return _nothing_shared(facts)
        updates = min(max(rank.weights, default=0) for rank in facts.ranks)
        if not updates:
            return not_measured("The weights were not seen after an update. Raise the floor to 3 or more.")
        return passed(
            f"{counted(len(facts.in_sync), 'tensor')} stayed the same to the bit on all ranks that hold a "
            f"copy, for {counted(updates, 'update')}."
        )


def _grouped(
    ranks: Iterable[RankChecksums], key: Callable[[RankChecksums], Hashable]
) -> list[list[RankChecksums]]:
    """Group the ranks by a key, the largest group first."""
    groups = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def _replicas(name: str, facts: ReplicaFacts) -> Iterator[Replicas]:
    """Group the ranks by what is declared, or else by the gradient, the model and the initial value."""
    holders = [rank for rank in facts.ranks if name in rank.initial]
    tensor, constant = holders[0].tensors[name], holders[0].process.starts_constant(name)
    if tensor.copies is not None:
        for group in _grouped(holders, lambda rank: rank.tensors[name].copies):
            yield Replicas(name, group, certain=True)
        return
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
    if not constant:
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


def _judge_drifts(facts: ReplicaFacts) -> CheckResult:
    drifts = list(facts.drifts.values())
    proven = [drift for drift in drifts if drift.certain and drift.persists]
    # Clipping by the total norm spreads one tensor's fault to all, so one whose gradient differs comes first.
    first = min(proven or drifts, key=lambda drift: (drift.updates, not drift.unreduced))
    names = name_tensors([first.name, *(drift.name for drift in proven or drifts if drift is not first)])
    when = f"after update {first.updates}" if first.updates else "from the start"
    outlier, majority = first.outlier.process, first.majority.process
    detail = f"Rank {outlier.rank} differs from rank {majority.rank} {when}, in {names}."
    if "averages_weights" in facts.traits or any(drift.certain and not drift.persists for drift in drifts):
        return noted(f"{detail} They agree again later, as when weights are averaged now and then.")
    if not proven or _may_be_a_shard(first, facts):
        return noted(f"{detail} They started the same, but may be shards of tensor or expert parallelism.")
    return failed("replica_drift", f"{detail} {_hint(first)}", outlier if first.has_majority else None)


def _may_be_a_shard(drift: Drift, facts: ReplicaFacts) -> bool:
    """Tell whether a tensor with gradients of its own, in a model that is otherwise in sync, may be split."""
    if drift.outlier.tensors[drift.name].copies is not None or not drift.unreduced or not facts.in_sync:
        return False
    outlier, majority = drift.outlier.process.losses, drift.majority.process.losses
    share_one_loss = bool(outlier and majority) and outlier[0] == majority[0]
    # Under torch.compile the model's own collectives are not seen.
    return share_one_loss or "profiled" not in facts.traits


def _hint(drift: Drift) -> str:
    if not drift.updates:
        return "Are the first weights broadcast, or seeded alike?"
    if drift.unreduced:
        return "Their first gradients differ: not reduced across ranks?"
    if _first_learning_rate_gap(drift.outlier.process, drift.majority.process):
        return "Their learning rates differ: does only one rank step the scheduler?"
    return "Their first gradients agree: does only one rank clip, step or change the weights?"


def _first_learning_rate_gap(one: Process, other: Process) -> tuple[int, float, float] | None:
    """Return the first update at which two ranks' learning rates differ, with both rates."""
    others = other.learning_rates
    for before, rates in one.learning_rates.items():
        if len(rates) == len(others.get(before, [])):
            for mine, theirs in zip(rates, others[before], strict=True):
                if (
                    mine is not None
                    and theirs is not None
                    and not math.isclose(mine, theirs, rel_tol=_SAME_LEARNING_RATE)
                ):
                    return before + 1, mine, theirs
    return None


def _different_learning_rates(ranks: list[Process]) -> CheckResult | None:
    """Shards never show a drift, but the shards of one tensor must be trained at one learning rate."""

    def groups(rank: Process) -> list[tuple[str, int | None]]:
        return [(name, tensor.group) for name, tensor in rank.tensor_info.items() if tensor.root is not None]

    first, *others = ranks
    for rank in others:
        if (gap := _first_learning_rate_gap(rank, first)) and groups(rank) == groups(first):
            update, mine, theirs = gap
            return failed(
                "replica_drift",
                f"At update {update} rank {rank.rank} has a learning rate of {mine:.4g}, and rank "
                f"{first.rank} of {theirs:.4g}. Does only one rank step the scheduler?",
            )
    return None


def _nothing_shared(facts: ReplicaFacts) -> CheckResult:
    """Tell a model that is sharded throughout from ranks that each train a whole model of their own."""
    first, second = facts.processes[:2]
    if not facts.trained:
        return not_measured("No trainable tensor could be read.")
    has_shards = any(tensor.shard or tensor.root is None for tensor in first.tensor_info.values())
    all_whole = all(
        rank.initial.keys() >= facts.trained.keys() and rank.process.losses for rank in facts.ranks
    )
    is_split = facts.model_may_be_split or facts.shape.fsdp > 1 or has_shards or not all_whole
    if is_split or first.has_losses_of(second):
        return not_applicable("Every tensor is sharded, so no rank holds a copy of another's.")
    detail = "The ranks start from different weights and share no gradient"
    if "profiled" not in facts.traits:
        return not_measured(f"{detail}, and the probe could not see whether they split one model.")
    return failed("replica_drift", f"{detail}, so each trains its own model. Is the model wrapped in DDP?")
