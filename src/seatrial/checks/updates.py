"""The `updates` check: the optimizer changes what the gradients reach, and gradients are cleared."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed, some
from seatrial.checks.precision import EPSILON, rounded
from seatrial.runs.probe import Event, Process
from seatrial.runs.verdict import CheckResult

_OVERFLOWS = 40
"""A float16 loss scale may need nearly this many skipped steps to come down from its start."""
_FREEZE_HINT = "If that is meant, requires_grad=False would save the work."


@dataclass
class _Tensors:
    """What happened to each tensor on any rank. A shard alone may get no gradient."""

    ranks: list[Process]

    @cached_property
    def trainable(self) -> dict[str, Event]:
        every = {name: each for rank in self.ranks for name, each in rank.tensors.items()}
        return {name: each for name, each in every.items() if not each.get("frozen")}

    @cached_property
    def moved(self) -> set[str]:
        return {name for rank in self.ranks for name in rank.moved if name in self.trainable}

    @cached_property
    def held(self) -> set[str]:
        return {name for rank in self.ranks for name, each in rank.tensors.items() if "optimizer" in each}

    @cached_property
    def still(self) -> set[str]:
        """Those that were seen again, unchanged. ZeRO-3 frees a parameter's values between its uses."""
        again = {
            name
            for rank in self.ranks
            for each in rank.events["weights"][2:]
            for name in rank.by_name(each["sums"])
        }
        return again - self.moved

    def with_gradient(self, *moments: str) -> set[str]:
        records = ((rank, each) for rank in self.ranks for each in rank.events["gradients"])
        norms = (
            pair
            for rank, each in records
            if each["when"] in moments
            for pair in rank.by_name(each["norms"]).items()
        )
        return {name for name, norm in norms if norm}

    def in_order(self, names: set[str]) -> list[str]:
        return [name for name in self.trainable if name in names]


def check_updates(ranks: list[Process], loss_is_static: bool, resumed: bool) -> CheckResult:
    tensors, first = _Tensors(ranks), ranks[0]
    seen = [(event["updates"], event["backwards"]) for event in first.events["weights"]]
    if not tensors.trainable or len({updates if first.updates else passes for updates, passes in seen}) < 2:
        return not_measured("The weights were not seen twice. Raise the floor to 3 or more.")
    if not tensors.moved:
        return _nothing_moved(tensors, first, seen[-1][0])
    for rank in ranks:
        if rank.backwards > 1 and not (rank.updates or rank.moved) and first.updates:
            return failed(
                "no_update", f"Rank {rank.rank} never calls optimizer.step(), though others do.", rank
            )
    stuck = (
        _without_gradients(tensors, first, loss_is_static)
        or _copies_only(tensors)
        or _left_out(tensors, first)
    )
    findings = (stuck, _stopped(first, resumed), _uncleared(ranks), _groups_at_rest(tensors, first))
    if found := [each for each in findings if each]:
        return max(found, key=lambda each: each.status == "fail")
    seen_again = set(tensors.trainable) & (tensors.moved | tensors.still)
    in_model = {name for name in seen_again if "root" in tensors.trainable[name]} or seen_again
    detail = f"{len(in_model & tensors.moved)} of {count(len(in_model), 'trainable tensor')} changed"
    detail += f" in {count(first.updates, 'update')}." if first.updates else ", with no optimizer of torch's."
    still = tensors.in_order(in_model - tensors.moved)
    return passed(
        f"{detail} Unchanged, as when unused or in low precision: {some(still)}." if still else detail
    )


def _nothing_moved(tensors: _Tensors, first: Process, updates: int) -> CheckResult:
    records, passes = first.events["gradients"], count(first.backwards, "backward pass")
    if "cuda_graphs" in first.traits:
        return not_measured("The steps run inside a CUDA graph, where the probe cannot look.")
    if records and all(any(not math.isfinite(norm or 0) for norm in each["norms"]) for each in records):
        detail = f"No weight changed: every gradient in {passes} overflowed."
        return (
            noted(f"{detail} A loss scale may still be falling.")
            if first.backwards < _OVERFLOWS
            else failed("no_update", detail)
        )
    if not first.updates:
        return failed("no_update", f"No weight changed in {passes}: optimizer.step() is never called.")
    unchanged = f"No weight changed in {count(updates, 'update')}"
    rates = [rate for before, each in first.rates.items() if before < updates for rate in each]
    if rates and all(rate == 0 for rate in rates):
        if updates == 1:
            return not_measured("The only update seen had a learning rate of 0. Raise the floor.")
        return failed("no_update", f"{unchanged}: the learning rate stays 0. Is the scheduler stepped?")
    used, made = tensors.with_gradient("step"), tensors.with_gradient("backward", "clip", "step")
    used = used or (
        made
        if not any(each["when"] == "step" for each in records) and _too_small(tensors, first, rates)
        else set()
    )
    if made and not made & tensors.held:
        hint = (
            "the optimizer holds none of the tensors that get gradients. "
            "Was the model copied or replaced after it was made?"
        )
    elif used & tensors.held and _too_small(tensors, first, rates):
        return noted(
            f"{unchanged}: a rate of {max(filter(None, rates)):.3g} is too small for their precision."
        )
    elif not made and first.samples_actions:
        return noted(f"{unchanged}: every gradient is zero, as when all of a policy's rewards are equal.")
    elif made:
        hint = "gradients are made, but not applied. Are they cleared before optimizer.step()?"
    else:
        hint = "no gradient reaches them. Is the loss detached, or multiplied by 0?"
    return failed("no_update", f"{unchanged}: {hint}")


def _too_small(tensors: _Tensors, first: Process, rates: list[float | None]) -> bool:
    """Tell whether a step of about the rate's size is lost in rounding a typical weight."""
    norms = first.by_name(first.start.get("norms"))
    sizes = [
        norms[name] / math.sqrt(each["size"]) * EPSILON.get(each["dtype"], EPSILON["bfloat16"])
        for name, each in first.tensors.items()
        if name in norms and name in tensors.held
    ]
    # Plain SGD moves a weight by the rate times a gradient, which is far below 1.
    return bool(sizes) and any(rates) and max(filter(None, rates)) < 1000 * statistics.median(sizes)


def _without_gradients(tensors: _Tensors, first: Process, loss_is_static: bool) -> CheckResult | None:
    """Find weights that only their decay has changed."""
    at_steps = [each for each in first.events["gradients"] if each["when"] == "step"]
    readable = any(norm is not None for each in at_steps for norm in each["norms"])
    if len(at_steps) < 2 or not readable or tensors.with_gradient("step"):
        return None
    detail = "Every gradient is zero when the optimizer steps, so only weight decay changes the weights."
    if tensors.with_gradient("backward", "clip"):
        return failed("no_update", f"{detail} Are they cleared before optimizer.step()?")
    return noted(detail) if loss_is_static or first.samples_actions else failed("no_update", detail)


def _copies_only(tensors: _Tensors) -> CheckResult | None:
    """Find an optimizer that changes copies of the weights, and a model that never gets them."""
    in_model = {name: each for name, each in tensors.trainable.items() if "root" in each}
    trained = tensors.with_gradient("backward") & set(in_model)
    if not trained & tensors.still or trained & tensors.moved:
        return None
    detail = f"The optimizer's tensors change, but the model's do not: {some(tensors.in_order(trained))}."
    kind = Counter(in_model[name]["dtype"] for name in trained).most_common(1)[0][0]
    for rank in tensors.ranks:
        before, after = (rank.by_name(each["samples"]) for each in (rank.start, _last_with_values(rank)))
        pairs = (
            pair
            for name in rank.moved & set(before) & set(after)
            for pair in zip(before[name], after[name], strict=True)
        )
        if any(rounded(old, kind) != rounded(new, kind) for old, new in pairs):
            return failed(
                "no_update", f"{detail} Does it hold a stale copy, or is a master copy not copied back?"
            )
    return noted(f"{detail} The changes may be too small for {kind}.")


def _last_with_values(rank: Process) -> Event:
    return next(event for event in reversed(rank.events["weights"]) if "samples" in event)


def _left_out(tensors: _Tensors, first: Process) -> CheckResult | None:
    """Find tensors that get gradients and never change, while others do."""
    every = tensors.trainable
    stuck = tensors.with_gradient("backward", "clip", "step") & tensors.still
    stuck = {
        name for name in stuck & set(every) if "root" in every[name] and not every[name].get("evaluating")
    }
    stepped = {event["optimizer"] for event in first.events["stepped"]}
    idle = {
        name
        for name in stuck & set(first.tensors)
        if first.tensors[name].get("optimizer", -1) not in {*stepped, -1}
    }
    if idle and stepped:
        detail = (
            f"The optimizer of {some(tensors.in_order(idle))} never steps in "
            f"{count(first.updates, 'update')} of the others."
        )
        return failed("no_update", detail) if first.updates >= 8 else noted(detail)
    if not (missed := tensors.in_order(stuck - tensors.held)):
        return None
    detail = (
        f"{some(missed)} get{'s' * (len(missed) == 1)} gradients, "
        f"but no optimizer changes {'it' if len(missed) == 1 else 'them'}."
    )
    in_model = [name for name, each in every.items() if "root" in each]
    # The tensors of a layer that was replaced stay in the optimizer too, but they never change.
    if (copies := len(every) - len(in_model)) and set(every) - set(in_model) - tensors.still:
        # With master copies, a weight in low precision can stand still while its copy moves.
        return (
            failed("no_update", detail)
            if copies + len(missed) == len(set(in_model) - tensors.held) and copies > 2
            else None
        )
    trained_roots = {every[name]["root"] for name in tensors.moved}
    ours = [name for name in missed if every[name]["root"] in trained_roots or "copies" in every[name]]
    most = len(missed) > 0.75 * len(in_model)
    if not ours or most or not first.updates:
        return noted(f"{detail} {_FREEZE_HINT}")
    return failed(
        "no_update", f"{detail} Was a layer added after the optimizer was made, or left out of its groups?"
    )


def _groups_at_rest(tensors: _Tensors, first: Process) -> CheckResult | None:
    """Find groups whose rate stays 0. Some trainers freeze layers that way."""
    by_group = enumerate(zip(*first.rates.values(), strict=False))
    at_rest = {group for group, rates in by_group if len(rates) > 2 and set(rates) == {0}}
    names = {name for name, each in first.tensors.items() if each.get("group") in at_rest} & tensors.still
    if not names:
        return None
    detail = f"The learning rate of {some(tensors.in_order(names))} stays 0, while other tensors are trained."
    return noted(f"{detail} {_FREEZE_HINT}")


def _stopped(first: Process, resumed: bool) -> CheckResult | None:
    """Find updates that cease, in most of the run."""
    records = first.events["update"]
    last_live = max(
        (each["updates"] + 1 for each in records if any(rate != 0 for rate in each["rates"])), default=None
    )
    if last_live is not None and first.updates - last_live >= max(3, 0.6 * first.updates):
        detail = f"The learning rate is 0 from update {last_live + 1} of {first.updates} on."
        # A run that is extended may go past the end of its schedule.
        return noted(detail) if resumed else failed("no_update", f"{detail} Is the schedule too short?")
    if not records or first.traits & {"cuda_graphs", "steps_in_backward"} or first.updates > 100:
        return None
    before = records[-1]["backwards"]
    if first.backwards - before >= max(6, before, 4 * before / first.updates) and first.moved:
        detail = f"No optimizer steps after backward pass {before} of {first.backwards}."
        return failed("no_update", detail)
    return None


def _uncleared(ranks: list[Process]) -> CheckResult | None:
    for rank in ranks:
        names, records = list(rank.tensors), rank.events["uncleared"]
        times = Counter(number for each in records for number in each["tensors"])
        if stale := [names[number] for number, seen in times.items() if seen >= min(2, rank.updates - 1)]:
            detail = (
                f"The gradients of {some(stale)} are never cleared, so each update adds to the last. "
                "Is zero_grad() called?"
            )
            return failed(
                "stale_gradient",
                detail,
                rank if len(ranks) > 1 and not all(each.events["uncleared"] for each in ranks) else None,
            )
    return None
