"""The `replicas` check: ranks that hold copies of a tensor keep the same values.

DDP and DTensor say which ranks those are. Otherwise they are the ranks on which the tensor starts the same,
and a difference is a fault only if nothing suggests that the copies are really shards.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed, some
from seatrial.plan.shapes import Shape
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult


class _Rank:
    def __init__(self, process: Process) -> None:
        self.process = process
        moments = [event for event in process.events["weights"] if event["when"] == "update"]
        self.sums = {event["updates"]: process.by_name(event["sums"]) for event in moments}
        """By the number of updates. A trainer with no optimizer of torch's counts its backward passes."""
        if not moments:
            passes = [event for event in process.events["weights"] if event["when"] == "backward"]
            self.sums = {event["backwards"] - 1: process.by_name(event["sums"]) for event in passes}
        exact = next((event for event in process.events["gradients"] if event["sums"]), {})
        nonzero = {name for name, norm in process.by_name(exact.get("norms")).items() if norm}
        self.gradient = {
            name: value for name, value in process.by_name(exact.get("sums")).items() if name in nonzero
        }
        self.start = self.sums.get(0, {})
        own = {name for name, each in process.tensors.items() if "root" in each and not each.get("frozen")}
        self.model = hash(tuple(sorted((name, value) for name, value in self.start.items() if name in own)))
        """The same on ranks that start with the same model."""
        self.trains_model_itself = bool(own) and all("optimizer" in process.tensors[name] for name in own)
        """Whether the optimizers hold the model's tensors, and not copies or partitions of them."""


class _Drift(NamedTuple):
    name: str
    updates: int
    odd: _Rank
    usual: _Rank
    outvoted: bool
    certain: bool
    lasts: bool

    @property
    def unreduced(self) -> bool:
        return self.odd.gradient.get(self.name) != self.usual.gradient.get(self.name)


def _grouped(ranks: Iterable[_Rank], key: Callable[[_Rank], Hashable]) -> list[list[_Rank]]:
    """Return the ranks in groups, the largest first."""
    groups = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def _copies(name: str, ranks: list[_Rank], may_be_split: bool) -> Iterator[tuple[list[_Rank], bool]]:
    """Yield each group of ranks that seem to hold copies of a tensor, and whether that is certain."""
    holders = [rank for rank in ranks if name in rank.start]
    facts = holders[0].process.tensors[name]
    if "copies" in facts:
        groups = _grouped(holders, lambda rank: rank.process.tensors[name].get("copies"))
        yield from ((group, True) for group in groups)
        return
    # Gradients that are the same to the bit have been reduced over these ranks.
    with_gradient = (rank for rank in holders if name in rank.gradient)
    yield from (
        (group, True)
        for group in _grouped(with_gradient, lambda rank: rank.gradient[name])
        if facts["size"] > 1
        and "root" in facts
        and not (may_be_split and len({rank.start[name] for rank in group}) > 1)
    )
    constant = holders[0].process.starts_constant(name)
    # An optimizer's own tensors may be shards, but not a single number beside a model that it trains itself.
    is_whole = "root" in facts or (facts["size"] == 1 and holders[0].trains_model_itself)
    if is_whole and not (constant and facts.get("shard")):
        yield from ((group, not may_be_split) for group in _grouped(holders, lambda rank: rank.model))
    if not constant:
        yield from ((group, False) for group in _grouped(holders, lambda rank: rank.start[name]))


def _drift(name: str, group: list[_Rank], certain: bool) -> _Drift | None:
    moments = [at for at in sorted(group[0].sums) if all(name in rank.sums.get(at, ()) for rank in group)]
    apart = [at for at in moments if len({rank.sums[at][name] for rank in group}) > 1]
    if not apart:
        return None
    usual, *_, odd = _grouped(group, lambda rank: rank.sums[apart[0]][name])
    lasts = apart == moments[moments.index(apart[0]) :]
    return _Drift(name, apart[0], odd[0], usual[0], len(usual) > len(odd), certain, lasts)


def check_replicas(processes: list[Process], shape: Shape) -> CheckResult:
    if len(processes) < 2:
        return not_measured("One rank has no replicas.")
    ranks, traits = [*map(_Rank, processes)], set().union(*(each.traits for each in processes))
    frozen = {name for rank in processes for name, each in rank.tensors.items() if each.get("frozen")}
    names = [
        name for name in dict.fromkeys(name for rank in ranks for name in rank.start) if name not in frozen
    ]
    may_be_split = "communicates" in traits or shape.tp * shape.pp > 1
    drifts, in_step = dict[str, _Drift](), set()
    for name in names:
        groups = [
            (group, sure)
            for group, sure in _copies(name, ranks, may_be_split or "expert" in name.lower())
            if len(group) > 1
        ]
        found = [drift for group, sure in groups if (drift := _drift(name, group, sure))]
        if found:
            drifts[name] = max(found, key=lambda drift: drift.certain)
        elif groups:
            in_step.add(name)
    if drifts:
        return _describe(list(drifts.values()), traits, bool(in_step))
    if unlike := _unlike_rates(processes) or (
        not (in_step or may_be_split) and _unrelated(ranks, names, traits, shape)
    ):
        return unlike
    updates = min(max(rank.sums, default=0) for rank in ranks)
    if not in_step:
        return not_measured("Every tensor is sharded, so no rank holds a copy of another's.")
    if not updates:
        return not_measured("The weights were not seen after an update. Raise the floor to 3 or more.")
    return passed(
        f"{count(len(in_step), 'tensor')} stayed the same to the bit on all ranks that hold a copy, "
        f"for {count(updates, 'update')}."
    )


def _describe(drifts: list[_Drift], traits: set[str], others_in_step: bool) -> CheckResult:
    sure = [drift for drift in drifts if drift.certain and drift.lasts]
    # Clipping by the total norm spreads one tensor's fault to all, so one whose gradient differs comes first.
    first = min(sure or drifts, key=lambda drift: (drift.updates, not drift.unreduced))
    names = [first.name, *(drift.name for drift in sure or drifts if drift is not first)]
    odd, usual = first.odd.process, first.usual.process
    when = f"after update {first.updates}" if first.updates else "from the start"
    detail = f"Rank {odd.rank} differs from rank {usual.rank} {when}, in {some(names)}."
    if "averages_weights" in traits or not all(drift.lasts for drift in drifts if drift.certain):
        return noted(f"{detail} They agree again later, as when weights are averaged now and then.")
    unreduced = first.unreduced
    inferred = "copies" not in odd.tensors[first.name]
    # Under torch.compile the model's own collectives are not seen. Peers that share one loss split the model.
    split = (
        inferred
        and unreduced
        and (("profiled" not in traits and others_in_step) or odd.losses[:1] == usual.losses[:1] != [])
    )
    if not sure or (split and others_in_step):
        return noted(f"{detail} They started the same, but may be shards of tensor or expert parallelism.")
    if not first.updates:
        hint = "Are the first weights broadcast, or seeded alike?"
    elif unreduced:
        hint = "Their first gradients differ: not reduced across ranks?"
    elif _rate_gap(odd, usual):
        hint = "Their learning rates differ: does only one rank step the scheduler?"
    else:
        hint = "Their first gradients agree: does only one rank clip, step or change the weights?"
    return failed("replica_drift", f"{detail} {hint}", odd if first.outvoted else None)


def _rate_gap(one: Process, other: Process) -> tuple[int, float, float] | None:
    theirs = other.rates
    for before, rates in one.rates.items():
        if len(rates) == len(theirs.get(before, [])):
            for mine, their in zip(rates, theirs[before], strict=True):
                if mine is not None and their is not None and not math.isclose(mine, their, rel_tol=1e-6):
                    return before + 1, mine, their
    return None


def _unlike_rates(ranks: list[Process]) -> CheckResult | None:
    """Shards never show a drift, but must be trained at one rate."""
    groups = [
        [(name, each.get("group")) for name, each in rank.tensors.items() if "root" in each] for rank in ranks
    ]
    for rank, own in zip(ranks[1:], groups[1:], strict=True):
        if own == groups[0] and (gap := _rate_gap(rank, ranks[0])):
            detail = "At update {} rank {rank} has a learning rate of {:.4g}, and rank 0 of {:.4g}.".format(
                *gap, rank=rank.rank
            )
            return failed("replica_drift", f"{detail} Does only one rank step the scheduler?")
    return None


def _unrelated(ranks: list[_Rank], names: list[str], traits: set[str], shape: Shape) -> CheckResult | None:
    """Find ranks that each train a whole model of their own."""
    first = ranks[0].process
    whole = all(set(rank.start) >= set(names) and rank.process.losses for rank in ranks)
    split = shape.fsdp > 1 or any(each.get("shard") or "root" not in each for each in first.tensors.values())
    if whole and names and not split and "profiled" in traits and not first.has_losses_of(ranks[1].process):
        detail = "The ranks start from different weights and share no gradient, so each trains its own model."
        return failed("replica_drift", f"{detail} Is the model wrapped in DDP?")
    return None
