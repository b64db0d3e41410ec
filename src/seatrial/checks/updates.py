"""The `updates` check: the optimizer changes what the gradients reach, and gradients are cleared."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage, trained_tensors
from seatrial.checks.loss import LossCheck
from seatrial.checks.outcomes import failed, name_tensors, not_measured, noted, passed
from seatrial.checks.precision import EPSILON, overflowed, rounded
from seatrial.probe.schema import Gradients, Stepped, TensorInfo, Uncleared, Update, Weights
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_READINGS_BEFORE_UPDATES = 2
"""The weights are read after the first backward pass, and again just before the first update."""
_MOST_OVERFLOWS = 40
"""Backward passes. A float16 loss scale may need nearly this many skipped steps to come down."""
_SMALLEST_GRADIENT = 0.001
"""Plain SGD moves a weight by the learning rate times its gradient, which may well be this small."""
_LONGEST_TURN = 8
"""Updates. Optimizers that take turns, as a critic's and a generator's do, have all stepped by then."""
_FEWEST_COPIES = 3
"""An optimizer with this many tensors of its own holds a master copy of each weight. Fewer may be flat
partitions, whose number says nothing about the model's."""
_BACKBONE_SHARE = 0.75
"""Of the model's tensors. If more are left out of the optimizer, a head is being trained on purpose."""
_SHARE_AT_ZERO, _FEWEST_UPDATES_AT_ZERO = 0.6, 3
"""A schedule may end at a learning rate of 0, but not stay there for this share and number of the updates."""
_FEWEST_IDLE_PASSES, _IDLE_UPDATES = 6, 4
"""Updates have ceased once the backward passes with no update are this many, and enough for this many
updates at the earlier pace."""
_MOST_UPDATES_ON_RECORD = 100
"""In a longer run not every update may have a record, so the last record need not be the last update."""
_LONGEST_WARM_UP_AT_ZERO = 3
"""A warm-up may begin with a learning rate of 0, but not stay there for this many updates."""
_TIMES_UNCLEARED = 2
"""Updates. Gradients that are left once may be left on purpose, as after a warm-up pass."""
_FREEZE_HINT = "If that is meant, requires_grad=False would save the work."


@dataclass(frozen=True)
class UpdateFacts:
    """What happened to each tensor on any rank. One shard alone may get no gradient."""

    ranks: list[Process]
    loss_is_static: bool = False
    extends_a_run: bool = False

    @property
    def first(self) -> Process:
        return self.ranks[0]

    @cached_property
    def trainable(self) -> dict[str, TensorInfo]:
        every = {name: tensor for rank in self.ranks for name, tensor in rank.tensor_info.items()}
        return {name: tensor for name, tensor in every.items() if not tensor.frozen}

    @cached_property
    def in_model(self) -> set[str]:
        """The trainable tensors of modules, as opposed to an optimizer's own copies."""
        return {name for name, tensor in self.trainable.items() if tensor.root is not None}

    @cached_property
    def in_optimizer(self) -> set[str]:
        """What optimizers hold, and the model's tensors whose master copies they hold."""
        tensors = (tensor for rank in self.ranks for tensor in rank.tensor_info.values())
        held = {tensor.name for tensor in tensors if tensor.optimizer is not None}
        return held | self.in_place_of(held)

    def in_place_of(self, names: Iterable[str]) -> set[str]:
        """Return these tensors, with each master copy replaced by the model's tensor that it stands for."""
        return {self.trainable[name].master_of or name for name in names if name in self.trainable}

    @cached_property
    def unmatched_copies(self) -> set[str]:
        """What optimizers alone hold, with no sign of which of the model's tensors it stands for."""
        return {name for name, each in self.trainable.items() if each.root is None and not each.master_of}

    @cached_property
    def moved(self) -> set[str]:
        return {name for rank in self.ranks for name in rank.moved if name in self.trainable}

    @cached_property
    def unchanged(self) -> set[str]:
        """The tensors that were read again and had not changed. Under ZeRO-3 some cannot be read again."""
        read_again = {
            name
            for rank in self.ranks
            for record in rank.all(Weights)[_READINGS_BEFORE_UPDATES:]
            for name in rank.by_name(record.sums)
        }
        return read_again - self.moved

    def with_gradient(self, *moments: str) -> set[str]:
        """Return the tensors that had a gradient other than zero at one of these moments, or at any."""
        return {name for rank in self.ranks for name in rank.with_gradient(*moments)}

    def named(self, names: set[str]) -> str:
        """Name the first of these tensors in the model's order, and count the rest."""
        return name_tensors(name for name in self.trainable if name in names)


class UpdatesCheck(Check[UpdateFacts]):
    name = "updates"

    def gather(self, run: FinishedRun) -> UpdateFacts:
        ranks, loss = run.evidence.require_ranks(), LossCheck(self.plan, self.planned)
        return UpdateFacts(
            ranks,
            loss_is_static=loss.decide(loss.gather(run)).cause == "static_loss",
            extends_a_run=run.judged.attempt.spec.resume is not None,
        )

    def coverage(self, facts: UpdateFacts) -> Coverage:
        return Coverage.of_tensors(
            facts.in_place_of(facts.moved | facts.unchanged), trained_tensors(facts.ranks)
        )

    def decide(self, facts: UpdateFacts) -> CheckResult:
        first = facts.first
        moments = {record.updates if first.updates else record.backwards for record in first.all(Weights)}
        if not facts.trainable or len(moments) < 2:
            return not_measured(
                "The weights were not seen both before and after a step. Raise the floor to 3 or more."
            )
        if not facts.moved:
            return _nothing_moved(facts)
        findings = [
            _rank_never_steps(facts),
            _only_decay(facts) or _only_copies_move(facts) or _not_copied_back(facts) or _left_out(facts),
            _learning_rate_drops_to_zero(facts) or _updates_cease(first),
            _never_cleared(facts.ranks),
            *(_groups_with_zero_learning_rate(facts, rank) for rank in facts.ranks),
        ]
        if found := [finding for finding in findings if finding]:
            return next((finding for finding in found if finding.status == "fail"), found[0])
        return _passed(facts)


def _passed(facts: UpdateFacts) -> CheckResult:
    read = facts.trainable.keys() & (facts.moved | facts.unchanged)
    # A model that only runs without gradients, such as a reward model, is not trained, frozen or not.
    seen = facts.in_place_of(read & (facts.in_optimizer | facts.with_gradient() | facts.moved))
    if seen & facts.in_model:  # they would count each weight twice
        seen -= facts.unmatched_copies
    changed = (seen & facts.in_place_of(facts.moved)) - facts.unchanged
    detail = f"{len(changed)} of {counted(len(seen), 'trained tensor')} changed"
    if facts.first.updates:
        detail += f" in {counted(facts.first.updates, 'update')}."
    else:
        detail += ", with no optimizer of torch's."
    if unchanged := seen - changed:
        detail += f" Unchanged, as when unused or in low precision: {facts.named(unchanged)}."
    if not all(rank.backwards for rank in facts.ranks):
        return noted(f"{detail} No backward pass was seen, so nor was whether gradients are cleared.")
    return passed(detail)


def _nothing_moved(facts: UpdateFacts) -> CheckResult:
    first = facts.first
    records, passes = first.all(Gradients), counted(first.backwards, "backward pass")
    if "cuda_graphs" in first.traits:
        return not_measured("The steps run inside a CUDA graph, where the probe cannot look.")
    if records and all(overflowed(record) for record in records):
        detail = f"No weight changed: every gradient in {passes} overflowed."
        if first.backwards < _MOST_OVERFLOWS:
            return noted(f"{detail} A loss scale may still be falling.")
        return failed("no_update", detail)
    if not first.updates:
        return failed("no_update", f"No weight changed in {passes}: optimizer.step() is never called.")
    updates = first.all(Weights)[-1].updates
    detail = f"No weight changed in {counted(updates, 'update')}"
    rates = [rate for before, groups in first.learning_rates.items() if before < updates for rate in groups]
    if set(rates) != {0}:
        return _steps_have_no_effect(facts, detail, max(filter(None, rates), default=0))
    if updates == 1:
        return not_measured("The only update seen had a learning rate of 0. Raise the floor.")
    return failed("no_update", f"{detail}: the learning rate stays 0. Is the scheduler stepped?")


def _steps_have_no_effect(facts: UpdateFacts, detail: str, highest_lr: float) -> CheckResult:
    made = facts.with_gradient()
    if not made and facts.first.samples_actions:
        return noted(f"{detail}: every gradient is zero, as when all of a policy's rewards are equal.")
    if not made:
        hint = "Is the loss detached, or multiplied by 0?"
        return failed("no_update", f"{detail}: no gradient reaches them. {hint}")
    if not made & facts.in_optimizer:
        detail += ": the optimizer holds none of the tensors that get gradients."
        return failed("no_update", f"{detail} Was the model copied or replaced after it was made?")
    seen_at_step = any(record.when == "step" for record in facts.first.all(Gradients))
    used = facts.with_gradient("step")
    if not (used or seen_at_step):
        used = made
    if used & facts.in_optimizer and _is_lost_in_rounding(facts, highest_lr):
        return noted(f"{detail}: a learning rate of {highest_lr:.3g} is too small for their precision.")
    hint = "Are they cleared before optimizer.step()?"
    return failed("no_update", f"{detail}: gradients are made, but not applied. {hint}")


def _is_lost_in_rounding(facts: UpdateFacts, rate: float) -> bool:
    """Tell whether a step at this learning rate may be too small to change a typical weight."""
    first = facts.first
    norms = first.by_name(first.initial_weights.norms)
    smallest_changes = [
        norms[name] / math.sqrt(tensor.size) * EPSILON.get(tensor.dtype, EPSILON["bfloat16"])
        for name, tensor in first.tensor_info.items()
        if name in norms and tensor.optimizer is not None
    ]
    return bool(smallest_changes) and 0 < rate * _SMALLEST_GRADIENT < statistics.median(smallest_changes)


def _rank_never_steps(facts: UpdateFacts) -> CheckResult | None:
    for rank in facts.ranks:
        if facts.first.updates and rank.backwards > 1 and not (rank.updates or rank.moved):
            detail = f"Rank {rank.rank} never calls optimizer.step(), though others do."
            return failed("no_update", detail, rank)
    return None


def _only_decay(facts: UpdateFacts) -> CheckResult | None:
    """Find weights that only their decay has changed."""
    at_steps = [record for record in facts.first.all(Gradients) if record.when == "step"]
    readable = any(norm is not None for record in at_steps for norm in record.norms)
    if len(at_steps) < 2 or not readable or facts.with_gradient("step"):
        return None
    detail = "Every gradient is zero when the optimizer steps, so only weight decay changes the weights."
    if facts.with_gradient("backward", "clip"):
        return failed("no_update", f"{detail} Are they cleared before optimizer.step()?")
    # A static loss is the `loss` check's to fail, with the more telling cause.
    if facts.loss_is_static or facts.first.samples_actions:
        return noted(detail)
    return failed("no_update", detail)


def _only_copies_move(facts: UpdateFacts) -> CheckResult | None:
    """Find an optimizer that changes copies of the weights, and a model that never gets them."""
    trained = facts.with_gradient("backward") & facts.in_model
    if not trained & facts.unchanged or trained & facts.moved:
        return None
    detail = f"The optimizer's tensors change, but the model's do not: {facts.named(trained)}."
    dtype = Counter(facts.trainable[name].dtype for name in trained).most_common(1)[0][0]
    if any(_visibly_changed(rank, dtype) for rank in facts.ranks):
        return failed(
            "no_update", f"{detail} Does it hold a stale copy, or is a master copy not copied back?"
        )
    return noted(f"{detail} The changes may be too small for {dtype}.")


def _not_copied_back(facts: UpdateFacts) -> CheckResult | None:
    """Find weights that stand still while their own master copies move."""
    still = facts.unchanged & facts.in_model
    stale: set[str] = set()
    for dtype in {facts.trainable[name].dtype for name in still & facts.in_optimizer}:
        changed = facts.in_place_of(name for rank in facts.ranks for name in _visibly_changed(rank, dtype))
        stale |= {name for name in changed & still if facts.trainable[name].dtype == dtype}
    if not stale:
        return None
    detail = f"The master copy of {facts.named(stale)} changes, but the model's own tensor does not."
    return failed("no_update", f"{detail} Is it copied back?")


def _visibly_changed(rank: Process, dtype: str) -> set[str]:
    """Return the tensors in which some sampled value has changed by enough to survive rounding to `dtype`."""
    # At a save, the last step's changes need not have reached the model yet.
    records = [each for each in rank.all(Weights) if each.when in ("backward", "update")]
    sampled = [rank.by_name(record.samples) for record in records if record.samples is not None]
    before, after = (sampled[0], sampled[-1]) if sampled else ({}, {})
    return {
        name
        for name in rank.moved & before.keys() & after.keys()
        for old, new in zip(before[name], after[name], strict=True)
        if rounded(old, dtype) != rounded(new, dtype)
    }


def _left_out(facts: UpdateFacts) -> CheckResult | None:
    """Find tensors that get gradients and never change, while others do."""
    stuck = facts.with_gradient() & facts.unchanged & facts.in_model
    stuck = {name for name in stuck if not facts.trainable[name].evaluating}
    idle = next(filter(None, (_idle_optimizer(facts, rank, stuck) for rank in facts.ranks)), None)
    return idle or _in_no_optimizer(facts, stuck - facts.in_optimizer)


def _idle_optimizer(facts: UpdateFacts, rank: Process, stuck: set[str]) -> CheckResult | None:
    stepped = {record.optimizer for record in rank.all(Stepped)}
    tensors = rank.tensor_info.values()
    idle = stuck & facts.in_place_of(each.name for each in tensors if each.optimizer not in (None, *stepped))
    if not (stepped and idle):
        return None
    updates = counted(rank.updates, "update")
    detail = f"The optimizer of {facts.named(idle)} never steps in {updates} of the others."
    return failed("no_update", detail) if rank.updates >= _LONGEST_TURN else noted(detail)


def _in_no_optimizer(facts: UpdateFacts, missed: set[str]) -> CheckResult | None:
    if not missed:
        return None
    detail = f"Gradients reach {facts.named(missed)}, but no optimizer applies them."
    copies = facts.unmatched_copies
    # The tensors of a layer that was replaced stay in the optimizer too, but they never change.
    if copies - facts.unchanged:
        # A weight in low precision can stand still while its master copy moves, so count the copies.
        weights_without_a_copy = len(facts.in_model - facts.in_optimizer) - len(copies)
        is_proof = weights_without_a_copy == len(missed) and len(copies) >= _FEWEST_COPIES
        return failed("no_update", detail) if is_proof else None
    trained_models = {facts.trainable[name].root for name in facts.moved}
    tensors = [facts.trainable[name] for name in missed]
    in_trained_model = any(tensor.root in trained_models or tensor.copies is not None for tensor in tensors)
    is_backbone = len(missed) > _BACKBONE_SHARE * len(facts.in_model)
    if is_backbone or not in_trained_model or not facts.first.updates:
        return noted(f"{detail} {_FREEZE_HINT}")
    hint = "Was a layer added after the optimizer was made, or left out of its groups?"
    return failed("no_update", f"{detail} {hint}")


def _groups_with_zero_learning_rate(facts: UpdateFacts, rank: Process) -> CheckResult | None:
    """Find parameter groups whose learning rate stays 0. Some trainers freeze layers that way."""
    by_group = enumerate(zip(*rank.learning_rates.values(), strict=False))
    zero_groups = {
        group for group, rates in by_group if len(rates) >= _LONGEST_WARM_UP_AT_ZERO and set(rates) == {0}
    }
    names = facts.in_place_of(each.name for each in rank.tensor_info.values() if each.group in zero_groups)
    if not names & facts.unchanged:
        return None
    detail = f"The learning rate of {facts.named(names & facts.unchanged)} stays 0"
    return noted(f"{detail}, while other tensors are trained. {_FREEZE_HINT}")


def _learning_rate_drops_to_zero(facts: UpdateFacts) -> CheckResult | None:
    """Find a learning rate that is 0 for most of the run."""
    updates = facts.first.updates
    live = [before + 1 for before, rates in facts.first.learning_rates.items() if set(rates) - {0}]
    if not live or updates - max(live) < max(_FEWEST_UPDATES_AT_ZERO, _SHARE_AT_ZERO * updates):
        return None
    detail = f"The learning rate is 0 from update {max(live) + 1} of {updates} on."
    # A run that is extended may go past the end of its schedule.
    if facts.extends_a_run:
        return noted(detail)
    return failed("no_update", f"{detail} Is the schedule too short?")


def _updates_cease(rank: Process) -> CheckResult | None:
    """Find backward passes that go on with no update, for most of the run."""
    last = rank.last(Update)
    steps_are_hidden = bool(rank.traits & {"cuda_graphs", "steps_in_backward"})
    if last is None or steps_are_hidden or rank.updates > _MOST_UPDATES_ON_RECORD or not rank.moved:
        return None
    passes_per_update = last.backwards / rank.updates
    idle = rank.backwards - last.backwards
    if idle < max(_FEWEST_IDLE_PASSES, last.backwards, _IDLE_UPDATES * passes_per_update):
        return None
    return failed(
        "no_update", f"No optimizer steps after backward pass {last.backwards} of {rank.backwards}."
    )


def _never_cleared(ranks: list[Process]) -> CheckResult | None:
    for rank in ranks:
        names = list(rank.tensor_info)
        times = Counter(names[number] for record in rank.all(Uncleared) for number in record.tensors)
        if stale := [name for name, seen in times.items() if seen >= min(_TIMES_UNCLEARED, rank.updates - 1)]:
            detail = (
                f"The gradients of {name_tensors(stale)} are never cleared, so each update adds to the last."
            )
            on_all_ranks = all(each.all(Uncleared) for each in ranks)
            return failed(
                "stale_gradient", f"{detail} Is zero_grad() called?", None if on_all_ranks else rank
            )
    return None
