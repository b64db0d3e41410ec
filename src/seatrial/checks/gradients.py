"""The `gradients` check: with the same weights and the same samples, two shapes make the same gradient."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed
from seatrial.plan.shapes import Shape
from seatrial.runs.probe import Event, Process
from seatrial.runs.verdict import CheckResult

_GROWS = (
    "Their first global batches differ, as when the batch grows with the shape. "
    "`checks.gradients.same_batch: true` compares them in a run of one step."
)


@dataclass
class FirstSteps:
    """What the ranks of one run saw up to their first updates, put together."""

    ranks: list[Process]
    shape: Shape

    @property
    def title(self) -> str:
        return count(self.shape.gpus, "rank")

    @cached_property
    def weights(self) -> dict[str, tuple[float, float]]:
        """Each tensor's sum of squares and their mean. Shards that start the same are counted once."""
        parts: dict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
        for rank in self.ranks:
            sums = rank.by_name(rank.start.get("sums"))
            for name, norm in rank.by_name(rank.start.get("norms")).items():
                if not rank.tensors[name].get("frozen"):
                    parts[name][sums[name]] = (norm * norm, rank.tensors[name]["size"])
        totals = {name: [*map(sum, zip(*each.values(), strict=True))] for name, each in parts.items()}
        return {name: (squares, squares / size) for name, (squares, size) in totals.items()}

    def _norms(self, records: list[Event | None]) -> dict[str, float]:
        """Return each tensor's gradient norm over all ranks. Copies have one norm, and are counted once."""
        parts: dict[str, dict[object, float]] = defaultdict(dict)
        for rank, record in zip(self.ranks, records, strict=True):
            for name, norm in rank.by_name((record or {}).get("norms")).items():
                parts[name][rank.tensors[name].get("copies", float(f"{norm:.6g}"))] = norm
        in_model = {name for rank in self.ranks for name, each in rank.tensors.items() if "root" in each}
        names = [name for name in parts if name in in_model] or list(parts)
        return {name: math.hypot(*parts[name].values()) for name in names}

    def _at_update(self, before: int) -> list[Event | None]:
        found = (
            [
                each
                for each in rank.events["gradients"]
                if each["when"] != "backward" and each["updates"] == before
            ]
            for rank in self.ranks
        )
        return [next(iter(each), None) for each in found]

    def total(self, before: int) -> float:
        return math.hypot(*self._norms(self._at_update(before)).values())

    @property
    def clipped(self) -> bool:
        """Tell whether code of the trainer's own has clipped the first gradient, to a round norm."""
        first, total = self._at_update(0)[0], self.total(0)
        return bool(
            first and first["when"] == "step" and math.isclose(total, float(f"{total:.2g}"), rel_tol=2e-5)
        )

    def gradient(self, unclipped: bool = False) -> dict[str, float]:
        """With `unclipped`, return it as it was after the backward pass, if it was reduced by then."""
        if not unclipped:
            return self._norms(self._at_update(0))
        wanted = ("backward", self.passes)
        records = [
            next(
                (each for each in rank.events["gradients"] if (each["when"], each["backwards"]) == wanted),
                None,
            )
            for rank in self.ranks
        ]
        declared = all("copies" in each for each in self.ranks[0].tensors.values() if not each.get("frozen"))
        return self._norms(records) if declared or len(self.ranks) == 1 else {}

    @property
    def unreduced(self) -> bool:
        """Tell whether whole copies of a tensor still had gradients of their own when they were seen."""
        seen = defaultdict(set)
        for rank, record in zip(self.ranks, self._at_update(0), strict=True):
            start = rank.by_name(rank.start.get("sums"))
            for name, checksum in rank.by_name((record or {}).get("sums")).items():
                if name in start and not rank.starts_constant(name):
                    seen[name, start[name]].add(checksum)
        return any(len(checksums) > 1 for checksums in seen.values())

    def _first_passes(self, rank: Process) -> list[Event]:
        return rank.events["backward"][: self.passes]

    @cached_property
    def passes(self) -> int:
        """The backward passes that make up the first update."""
        first = self._at_update(0)[0]
        return int(first["backwards"]) if first else 0

    def samples(self, kind: str) -> set[int]:
        return {sample for rank in self.ranks for each in self._first_passes(rank) for sample in each[kind]}

    @cached_property
    def loss(self) -> float | None:
        sums = [
            sum(losses)
            for rank in self.ranks
            if (losses := [each["loss"] for each in self._first_passes(rank) if each["loss"] is not None])
        ]
        return statistics.fmean(sums) if sums else None

    def has(self, *traits: str) -> bool:
        return any(rank.traits & set(traits) for rank in self.ranks)

    @property
    def in_float32(self) -> bool:
        """Tell whether the probe saw the whole forward pass, and no autocast or lesser weights in it."""
        return self.has("profiled") and not self.has("low_precision")


def _same_weights(this: FirstSteps, base: FirstSteps, name: str) -> bool:
    pairs = zip(this.weights.get(name, ()), base.weights.get(name, ()), strict=False)
    return any(math.isclose(a, b, rel_tol=2e-3) for a, b in pairs)


def _usual_factors(this: FirstSteps, base: FirstSteps) -> dict[float, str]:
    """Return the factors by which known mistakes scale a gradient, each with its question."""
    known = {
        this.shape.gpus / base.shape.gpus: "summed over the ranks, not averaged?",
        this.shape.dp / base.shape.dp: "summed over the ranks, not averaged?",
        base.shape.gpus
        / this.shape.gpus: "averaged over the ranks twice, or a loss that is a sum over the batch?",
    }
    if this.passes != base.passes:
        known[this.passes / base.passes] = "is the loss divided by the number of accumulated batches?"
    if this.shape.cp != base.shape.cp:
        known |= dict.fromkeys(
            (this.shape.cp / base.shape.cp, base.shape.cp / this.shape.cp),
            "is the loss scaled for context parallelism?",
        )
    return {factor: question for factor, question in known.items() if factor != 1}


def _same_loss(this: FirstSteps, base: FirstSteps, tolerance: float) -> bool:
    if not (this.loss and base.loss):
        return False
    scales = (1, *_usual_factors(this, base), base.passes / this.passes)
    return any(math.isclose(this.loss, base.loss * scale, rel_tol=tolerance) for scale in scales)


def compare_gradients(this: FirstSteps, base: FirstSteps, tolerance: float | None) -> CheckResult:
    """Compare a shape with a smaller one."""
    against, unclipped = f"Not compared with {base.title}.", this.clipped or base.clipped
    mine, theirs = this.gradient(unclipped), base.gradient(unclipped)
    if not (mine and theirs):
        why = (
            "The trainer clips them by code of its own before they can be seen."
            if unclipped
            else "No first gradient was seen."
        )
        return not_measured(f"{against} {why}")
    if this.unreduced or base.unreduced:
        return not_measured(f"{against} The gradients had not been reduced across ranks when they were seen.")
    if not all(map(math.isfinite, [*mine.values(), *theirs.values()])):
        return not_measured(f"{against} The first gradient overflowed.")
    names = [name for name in theirs if name in mine]
    if len(names) < 0.9 * len(theirs) or not all(_same_weights(this, base, name) for name in names):
        return not_measured(
            f"{against} They start from different weights, or name them differently. Fix the seed."
        )
    exact = this.in_float32 and base.in_float32
    tolerance = tolerance or (0.02 if exact else 0.1)
    least = math.hypot(*theirs.values()) * (1e-4 if exact else 1e-2)
    ratios = {
        name: mine[name] / theirs[name] if theirs[name] else math.inf
        for name in names
        if max(mine[name], theirs[name]) > least
    }
    if not ratios:
        return not_measured(f"{against} The first gradient is zero.")
    factor = statistics.median(ratios.values())
    spread = max(abs(ratio / factor - 1) for ratio in ratios.values()) if 0 < factor < math.inf else math.inf
    same_samples = any(
        this.samples(kind) == base.samples(kind) != set() for kind in ("samples", "input_samples")
    )
    # Other samples would not scale every tensor by one factor.
    if not (same_samples or (len(ratios) >= 3 and spread < 1e-3) or (len(ratios) >= 10 and spread < 0.01)):
        return not_measured(f"{against} {_GROWS}")
    apart = [name for name, ratio in ratios.items() if abs(ratio - 1) > tolerance]
    if not apart:
        most = max(abs(ratio - 1) for ratio in ratios.values())
        return passed(
            f"The first gradients of {count(len(ratios), 'tensor')} agree with those at {base.title}, "
            f"within {most:.2%}."
        )
    detail = f"The first gradient of {apart[0]} is {ratios[apart[0]]:.2f} times that at {base.title}"
    detail += f", and {len(apart) - 1} more of {len(ratios)} tensors differ" * (len(apart) > 1)
    usual = _usual_factors(this, base)
    question = next(
        (text for value, text in usual.items() if math.isclose(ratios[apart[0]], value, rel_tol=0.2)), None
    )
    finding = failed("gradient_mismatch", f"{detail}: {question}" if question else f"{detail}.")
    noisy = this.has("random", "batch_norm") or base.has("random", "batch_norm")
    if len(ratios) >= 2 and spread < (0.01 if noisy else tolerance) and (not noisy or abs(factor - 1) > 0.25):
        return finding
    if _same_loss(this, base, 1e-6 if noisy else 1e-4 if exact else 2e-3) and not (
        noisy and max(abs(ratios[name] - 1) for name in apart) < 0.3
    ):
        return finding
    # Noise gives each step another ratio; a mistake gives each the same.
    totals = [
        this.total(before) / base.total(before)
        for before in range(3)
        if this.total(before) and base.total(before)
    ]
    steady = len(totals) > 1 and any(
        all(math.isclose(each, value, rel_tol=0.2) for each in [factor, *totals])
        for value in usual
        if not 0.6 < value < 1.6
    )
    if noisy and steady and _same_loss(this, base, 0.15):
        return finding
    return noted(
        f"{detail}. The losses differ too, as with dropout, noise, "
        "batch statistics or negatives drawn within a rank."
    )
