"""The `replicas` check: ranks that hold copies of a tensor keep the same values."""

import math
from difflib import get_close_matches

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.copies import Drift, ReplicaFacts
from seatrial.checks.coverage import Coverage, trained_tensors, unreadable_tensors
from seatrial.checks.outcomes import failed, name_tensors, not_applicable, not_measured, noted, passed
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_SAME_LEARNING_RATE = 1e-6
"""A share of the learning rate. Ranks compute it by one formula, so only float32's rounding may differ."""
_SAME_GRADIENT = 1e-3
"""A share of a gradient's norm, which sums in another order stay within."""
_ONE_RANK = "One rank has no replicas."


class ReplicasCheck(Check[ReplicaFacts]):
    name = "replicas"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        return _ONE_RANK if run.state.run.shape.gpus == 1 else None

    def gather(self, run: FinishedRun) -> ReplicaFacts:
        shape = run.judged.attempt.spec.run.shape
        return ReplicaFacts(run.evidence.require_ranks(), shape, self.plan.recipe.training.tied)

    def coverage(self, facts: ReplicaFacts) -> Coverage:
        ranks = Coverage.of_ranks(len(facts.processes), facts.processes)
        if not ranks.is_enough:
            return ranks
        sizes = {name: facts.trained[name].size for name in facts.in_model(facts.replicas)}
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
        findings = [_judge_drifts(facts), _different_learning_rates(facts.processes), _unknown_ties(facts)]
        if found := [finding for finding in findings if finding]:
            return min(found, key=lambda finding: ("fail", "not_measured", "note").index(finding.status))
        if not facts.replicas:
            return _nothing_shared(facts)
        updates = min(max(rank.weights, default=0) for rank in facts.ranks)
        if not updates:
            return not_measured("The weights were not seen after an update. Raise the floor to 3 or more.")
        copied = facts.in_model(facts.in_sync)
        detail = (
            f"{counted(len(copied), 'tensor')} stayed the same to the bit on all ranks that hold a "
            f"copy, for {counted(updates, 'update')}."
        )
        tied = {name for names in facts.tied for name in names}
        if single := facts.in_model(facts.trained.keys() & trained_tensors(facts.processes)) - copied - tied:
            detail += f" No two ranks hold the same part of the other {len(single):,}."
        return passed(detail)


def _judge_drifts(facts: ReplicaFacts) -> CheckResult | None:
    if not (drifts := list(facts.drifts.values())):
        return None
    proven = [drift for drift in drifts if not _excuse(drift, facts)]
    # Clipping by the total norm spreads one tensor's fault to all, so one whose gradient differs comes first.
    first = min(proven or drifts, key=lambda drift: (drift.updates, not drift.unreduced))
    others = facts.in_model(drift.name for drift in proven or drifts) - {first.name}
    names = name_tensors([first.name, *others - {facts.trained[first.name].master_of}])
    when = f"after update {first.updates}" if first.updates else "from the start"
    outlier, majority = first.outlier.process, first.majority.process
    detail = f"Rank {outlier.rank} differs from rank {majority.rank} {when}, in {names}."
    if not proven:
        return noted(f"{detail} {_excuse(first, facts)}")
    return failed("replica_drift", f"{detail} {_hint(first)}", outlier if first.has_majority else None)


def _excuse(drift: Drift, facts: ReplicaFacts) -> str | None:
    """Say why this one tensor may differ in a healthy training."""
    if "averages_weights" in facts.traits or (drift.certain and not drift.persists):
        return "They agree again later, as when weights are averaged now and then."
    if not drift.certain or _may_be_a_shard(drift, facts):
        return "They started the same, but may be shards of tensor or expert parallelism."
    if _differs_by_rounding(drift):
        return "Each rank computes this gradient for itself, and theirs differ only as by rounding."
    return None


def _differs_by_rounding(drift: Drift) -> bool:
    """Tensor-parallel ranks need not reduce the gradient of a copy, and some kernels sum in any order."""
    mine, theirs = (rank.gradient_norms.get(drift.name) for rank in (drift.outlier, drift.majority))
    if not (drift.outlier.tensors[drift.name].presumed and drift.unreduced and mine and theirs):
        return False
    return math.isclose(mine, theirs, rel_tol=_SAME_GRADIENT)


def _may_be_a_shard(drift: Drift, facts: ReplicaFacts) -> bool:
    """Tell whether a tensor with gradients of its own, in a model that is otherwise in sync, may be split."""
    is_declared = drift.outlier.tensors[drift.name].copies is not None or drift.name in facts.ties
    if is_declared or not drift.unreduced or not facts.in_sync:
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
    if not drift.gradients_seen:
        return "Are the gradients reduced across ranks, and the weights gathered after each step?"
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


def _unknown_ties(facts: ReplicaFacts) -> CheckResult | None:
    """Where one rank holds the whole model, tied tensors are one, and go by only one of their names."""
    known = {tensor.name for process in facts.processes for tensor in process.described}
    for names in facts.tied:
        unknown = [name for name in names if name not in known]
        if unknown and (facts.shape.pp > 1 or len(unknown) == len(names)):
            guess = get_close_matches(unknown[0], known, n=1)
            remedy = f"Is it {guess[0]}?" if guess else "Use the names of `named_parameters()`."
            return not_measured(
                f"The recipe's `training.tied` names {unknown[0]}, which no rank has. {remedy}"
            )
    return None


def _nothing_shared(facts: ReplicaFacts) -> CheckResult:
    """Tell a model that is sharded throughout from ranks that each train a whole model of their own."""
    first, second = facts.processes[:2]
    if not facts.trained:
        return not_measured("No trainable tensor could be read.")
    has_shards = any(
        tensor.shard or tensor.stage is not None or (tensor.root is None and not tensor.master_of)
        for tensor in first.tensor_info.values()
    )
    all_whole = all(
        rank.initial.keys() >= facts.trained.keys() and rank.process.losses for rank in facts.ranks
    )
    is_split = facts.model_may_be_split or facts.shape.fsdp > 1 or has_shards or not all_whole
    if is_split or first.has_losses_of(second):
        return not_applicable("Every trained tensor is sharded or on one rank alone, so none has a copy.")
    detail = "The ranks start from different weights and share no gradient"
    if "profiled" not in facts.traits:
        return not_measured(f"{detail}, and the probe could not see whether they split one model.")
    return failed("replica_drift", f"{detail}, so each trains its own model. Is the model wrapped in DDP?")
