"""The `gradients` check: with the same weights and the same samples, two shapes make the same gradient."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.outcomes import failed, not_measured, noted, passed
from seatrial.plan.checks import SAME_BATCH
from seatrial.plan.matrix import Plan
from seatrial.plan.shapes import Shape
from seatrial.plan.variations import only
from seatrial.probe.schema import Backward, Gradients, Trait
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.probe import Process
from seatrial.runs.state import RunState
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted


class GradientTolerances(NamedTuple):
    """Each is a share of the smaller shape's value, and leaves room for sums in another order."""

    gradient: float
    """Of one tensor's gradient norm."""
    negligible: float
    """Of the total norm. The gradient of a tensor with less is mostly rounding."""
    loss: float


_FLOAT32 = GradientTolerances(gradient=0.02, negligible=1e-4, loss=1e-4)
_LOW_PRECISION = GradientTolerances(gradient=0.1, negligible=1e-2, loss=2e-3)
_SAME_WEIGHTS = 2e-3
"""A share of a tensor's sum of squares, which a cast to bfloat16 stays within."""
_CLIPPED = 2e-5
"""A total norm that is within this share of a number of two digits has been clipped to it."""
_EVENLY_SCALED = ((3, 1e-3), (10, 0.01))
"""Pairs of a tensor count and a spread. If at least that many gradients differ by one factor, within that
spread, the shapes trained on the same samples: other samples would not scale them so evenly."""
_NEAR_A_FACTOR = 0.2
"""A ratio within this share of a known mistake's factor points to that mistake."""
_NOISY_SPREAD = 0.01
"""Dropout and other noise spread the tensors' ratios by more than this share."""
_NOISY_FACTOR = 0.25
"""Noise moves the median ratio by less than this share."""
_NOISY_TENSOR = 0.3
"""Noise that leaves the loss the same moves no tensor's ratio by this share."""
_SAME_DRAWS = 1e-6
"""Two shapes whose losses agree within this share drew the same random numbers."""
_SIMILAR_LOSS = 0.15
"""The share by which other random numbers may change the loss."""
_FACTORS_OF_NOISE = (0.6, 1.6)
"""Noise can hold the total norm's ratio in this range for several updates."""
_FIRST_UPDATES = 3
_ONE_SHAPE = "It compares two shapes, and `gpus` lists one."
_NEEDS_TWO_SHAPES = "It needs two shapes of this experiment that have trained."


@dataclass(frozen=True)
class FirstUpdates:
    """What the ranks of one run saw in their first updates, put together."""

    ranks: list[Process]
    shape: Shape

    @property
    def title(self) -> str:
        return counted(self.shape.gpus, "rank")

    def has(self, *traits: Trait) -> bool:
        return any(rank.traits.intersection(traits) for rank in self.ranks)

    @cached_property
    def weights(self) -> dict[str, tuple[float, float]]:
        """The sum and the mean of each tensor's squares. Shards that start the same are counted once."""
        shards: dict[str, dict[int, tuple[float, int]]] = defaultdict(dict)
        for rank in self.ranks:
            checksums = rank.by_name(rank.initial_weights.sums)
            for name, norm in rank.by_name(rank.initial_weights.norms).items():
                if not rank.tensor_info[name].frozen:
                    shards[name][checksums[name]] = (norm * norm, rank.tensor_info[name].size)
        weights = {}
        for name, parts in shards.items():
            total = sum(squares for squares, _ in parts.values())
            weights[name] = (total, total / sum(size for _, size in parts.values()))
        return weights

    def _at_update(self, before: int) -> list[tuple[Process, Gradients]]:
        """Return each rank's first record of the reduced gradient, which is before torch's clipping."""
        found = []
        for rank in self.ranks:
            records = [
                each for each in rank.all(Gradients) if each.when != "backward" and each.updates == before
            ]
            if records:
                found.append((rank, records[0]))
        return found

    def _norms(self, records: list[tuple[Process, Gradients]]) -> dict[str, float]:
        """Return each tensor's gradient norm over all ranks. Copies have one norm, and are counted once."""
        shards: dict[str, dict[int | str, float]] = defaultdict(dict)
        for rank, record in records:
            for name, norm in rank.by_name(record.norms).items():
                copies = rank.tensor_info[name].copies
                shards[name][f"{norm:.6g}" if copies is None else copies] = norm
        in_model = {
            name for rank in self.ranks for name, each in rank.tensor_info.items() if each.root is not None
        }
        names = [name for name in shards if name in in_model] or list(shards)
        return {name: math.hypot(*shards[name].values()) for name in names}

    def total_norm(self, before: int) -> float:
        """Return the norm of the whole gradient of the update that follows `before` updates."""
        return math.hypot(*self._norms(self._at_update(before)).values())

    @cached_property
    def _first_record(self) -> Gradients | None:
        return next((record for _, record in self._at_update(0)), None)

    @property
    def passes(self) -> int:
        """The backward passes that make up the first update."""
        return self._first_record.backwards if self._first_record else 0

    @property
    def clipped_by_own_code(self) -> bool:
        if self._first_record is None or self._first_record.when != "step":
            return False
        total = self.total_norm(0)
        return math.isclose(total, float(f"{total:.2g}"), rel_tol=_CLIPPED)

    def gradient_at_update(self) -> dict[str, float]:
        return self._norms(self._at_update(0))

    def gradient_after_backward(self) -> dict[str, float]:
        """Return nothing unless DDP or DTensor has reduced the gradient by the end of the backward pass."""
        tensors = self.ranks[0].tensor_info.values()
        if len(self.ranks) > 1 and any(each.copies is None and not each.frozen for each in tensors):
            return {}
        records = [(rank, record) for rank in self.ranks for record in rank.all(Gradients)]
        last_pass = ("backward", self.passes)
        return self._norms(
            [(rank, each) for rank, each in records if (each.when, each.backwards) == last_pass]
        )

    @property
    def unreduced(self) -> bool:
        """Tell whether whole copies of a tensor still had gradients of their own when they were seen."""
        gradients_of_copies = defaultdict(set)
        for rank, record in self._at_update(0):
            initial = rank.by_name(rank.initial_weights.sums)
            for name, checksum in rank.by_name(record.sums).items():
                if name in initial and not rank.starts_constant(name):
                    gradients_of_copies[name, initial[name]].add(checksum)
        return any(len(checksums) > 1 for checksums in gradients_of_copies.values())

    @cached_property
    def _first_passes(self) -> list[list[Backward]]:
        return [rank.all(Backward)[: self.passes] for rank in self.ranks]

    @property
    def loaded_samples(self) -> set[int]:
        return {sample for passes in self._first_passes for each in passes for sample in each.samples}

    @property
    def fed_samples(self) -> set[int]:
        return {sample for passes in self._first_passes for each in passes for sample in each.input_samples}

    @cached_property
    def loss(self) -> float | None:
        """The first update's loss: summed over its passes, and averaged over the ranks that have one."""
        by_rank = [[each.loss for each in passes if each.loss is not None] for passes in self._first_passes]
        sums = [sum(losses) for losses in by_rank if losses]
        return statistics.fmean(sums) if sums else None


@dataclass(frozen=True)
class ShapePair:
    """The first updates of a larger shape beside those of the smallest."""

    larger: FirstUpdates
    base: FirstUpdates
    configured_tolerance: float | None = None
    is_for_base: bool = False
    """Whether the result is the smallest shape's. Only the larger one is blamed for a mismatch."""

    @cached_property
    def clipped(self) -> bool:
        return self.larger.clipped_by_own_code or self.base.clipped_by_own_code

    def _gradient(self, side: FirstUpdates) -> dict[str, float]:
        return side.gradient_after_backward() if self.clipped else side.gradient_at_update()

    @cached_property
    def norms(self) -> dict[str, float]:
        return self._gradient(self.larger)

    @cached_property
    def base_norms(self) -> dict[str, float]:
        return self._gradient(self.base)

    @cached_property
    def shared(self) -> list[str]:
        return [name for name in self.base_norms if name in self.norms]

    @property
    def coverage(self) -> Coverage:
        tensors = {name: each for rank in self.base.ranks for name, each in rank.tensor_info.items()}
        sizes = {name: tensors[name].whole_size or tensors[name].size for name in self.base_norms}
        return Coverage.of_tensors(set(self.shared), sizes)

    @cached_property
    def tolerances(self) -> GradientTolerances:
        # Only a forward pass that the probe has seen whole is known to be in float32.
        exact = all(
            side.has("profiled") and not side.has("low_precision") for side in (self.larger, self.base)
        )
        usual = _FLOAT32 if exact else _LOW_PRECISION
        return usual._replace(gradient=self.configured_tolerance or usual.gradient)

    @cached_property
    def ratios(self) -> dict[str, float]:
        """The larger shape's gradient norm over the base's, for each tensor in which it is not negligible."""
        least = math.hypot(*self.base_norms.values()) * self.tolerances.negligible
        pairs = {name: (self.norms[name], self.base_norms[name]) for name in self.shared}
        return {
            name: new / old if old else math.inf
            for name, (new, old) in pairs.items()
            if max(new, old) > least
        }

    @cached_property
    def factor(self) -> float:
        """The median of `ratios`."""
        return statistics.median(self.ratios.values())

    @cached_property
    def spread(self) -> float:
        """How far any tensor's ratio is from `factor`, as a share of it."""
        if not 0 < self.factor < math.inf:
            return math.inf
        return max(abs(ratio / self.factor - 1) for ratio in self.ratios.values())

    @cached_property
    def known_mistakes(self) -> dict[float, str]:
        """Map the factor by which each known mistake would scale the gradient to a hint for the user."""
        larger, base = self.larger.shape, self.base.shape
        summed = "summed over the ranks, not averaged?"
        divided = "averaged over the ranks twice, or a loss that is a sum over the batch?"
        accumulated = "is the loss divided by the number of accumulated batches?"
        split = "is the loss scaled for context parallelism?"
        factors = {
            larger.gpus / base.gpus: summed,
            larger.dp / base.dp: summed,
            base.gpus / larger.gpus: divided,
            self.larger.passes / self.base.passes: accumulated,
            larger.cp / base.cp: split,
            base.cp / larger.cp: split,
        }
        return {factor: question for factor, question in factors.items() if factor != 1}

    def have_same_loss(self, tolerance: float) -> bool:
        """Compare the first losses, allowing for each way in which a trainer may scale them."""
        loss, base_loss = self.larger.loss, self.base.loss
        if not (loss and base_loss):
            return False
        scales = (1, *self.known_mistakes, self.base.passes / self.larger.passes)
        return any(math.isclose(loss, base_loss * scale, rel_tol=tolerance) for scale in scales)


class GradientsCheck(Check[ShapePair | None]):
    name = "gradients"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        return _ONE_SHAPE if len(self.plan.settings.gpus) == 1 else None

    def depends_on(self, run: FinishedRun) -> list[str]:
        return [str(min(self.plan.settings.gpus)), *(attempt.spec.token for attempt in self._pair(run))]

    def gather(self, run: FinishedRun) -> ShapePair | None:
        if not (pair := self._pair(run)):
            # NoEvidenceError would keep an earlier failure standing, and the smallest shape is never blamed.
            if run.state.run.shape.gpus == min(self.plan.settings.gpus):
                return None
            raise NoEvidenceError(_NEEDS_TWO_SHAPES)
        if not self._uses_same_batch:
            run.evidence.require_ranks()
        base, larger = (self._first_updates(attempt, run) for attempt in pair)
        is_for_base = base.shape.gpus == run.state.run.shape.gpus
        return ShapePair(larger, base, self.plan.settings.checks.gradients.tolerance, is_for_base)

    def coverage(self, facts: ShapePair | None) -> Coverage | None:
        return facts.coverage if facts else None

    def decide(self, facts: ShapePair | None) -> CheckResult:
        if facts is None:
            return not_measured(_NEEDS_TWO_SHAPES)
        if reason := _why_not_comparable(facts):
            result = not_measured(f"Not compared with {facts.base.title}. {reason}")
        else:
            result = _compare(facts)
        if not facts.is_for_base:
            return result
        detail = f"This is the reference for {facts.larger.title}: {result.detail}"
        return noted(detail) if result.status == "fail" else result.model_copy(update={"detail": detail})

    def further_runs(self, state: RunState) -> Plan | None:
        """With `same_batch`, ask for a run of one step at the smallest shape, and then for one at this."""
        shapes = self._trained_shapes(state) if self._uses_same_batch else []
        if len(shapes) < 2 or all(each.run != state.run for each in shapes):
            return None
        smallest = shapes[0]
        runs = [smallest.run]
        if self._has_left_its_batch(smallest):
            runs.append(shapes[1].run if state.run == smallest.run else state.run)
        return only(self.plan, *runs, variant=SAME_BATCH)

    def most_gpu_hours(self, planned: list[RunState]) -> float:
        if not self._uses_same_batch:
            return 0
        waiting = {state.run.experiment for state in planned if state.pending}
        asked = {run.name for state in planned if (plan := self.further_runs(state)) for run in plan.runs}
        return sum(
            self.plan.most_gpu_hours(state.run)
            for state in planned
            if (state.run.experiment in waiting or asked)
            and f"{state.run.name}-{SAME_BATCH}" not in asked
            and not self._same_batch_attempts(state)
        )

    @property
    def _uses_same_batch(self) -> bool:
        settings = self.plan.settings
        return settings.checks.gradients.same_batch and self.action != "off" and len(settings.gpus) > 1

    def _trained_shapes(self, state: RunState) -> list[RunState]:
        """Return the experiment's runs whose logs have passed, smallest shape first."""
        alike = (each for each in self.planned.values() if each.run.experiment == state.run.experiment)
        return [each for each in alike if each.logs_passed]

    def _pair(self, run: FinishedRun) -> list[Attempt]:
        """Return attempts at the smallest shape and a larger one, if this run's shape is one of them."""
        states = run.further if self._uses_same_batch else self._trained_shapes(run.state)
        by_gpus = {each.run.shape.gpus: each.attempts[-1] for each in states if each.from_logs}
        own = run.state.run.shape.gpus
        if own not in by_gpus or len(by_gpus) < 2:
            return []
        smallest, second, *_ = sorted(by_gpus)
        return [by_gpus[smallest], by_gpus[max(own, second)]]

    def _first_updates(self, attempt: Attempt, run: FinishedRun) -> FirstUpdates:
        evidence = run.evidence if attempt == run.judged.attempt else AttemptEvidence(attempt)
        if not evidence.ranks:
            raise NoEvidenceError(f"The probe has no records of {attempt.spec.run.name}.")
        return FirstUpdates(evidence.ranks, attempt.spec.run.shape)

    def _same_batch_attempts(self, state: RunState) -> list[Attempt]:
        return attempts_in(run_folder(self.plan.settings.results_dir, f"{state.run.name}-{SAME_BATCH}"))

    def _has_left_its_batch(self, smallest: RunState) -> bool:
        """Tell whether the smallest shape's run of one step has stored the batch that the others take."""
        attempts = self._same_batch_attempts(smallest)
        return any(
            each.spec.identity == smallest.identity and each.record().outcome == "trained"
            for each in attempts
        )


def _why_not_comparable(pair: ShapePair) -> str | None:
    if not (pair.norms and pair.base_norms):
        if pair.clipped:
            return "The trainer clips them by code of its own before they can be seen."
        return "No first gradient was seen."
    if pair.larger.unreduced or pair.base.unreduced:
        return "The gradients had not been reduced across ranks when they were seen."
    if not all(map(math.isfinite, [*pair.norms.values(), *pair.base_norms.values()])):
        return "The first gradient overflowed."
    if not pair.coverage.is_enough:
        return f"The shapes name their tensors differently. {pair.coverage}"
    if not all(_same_weights(pair, name) for name in pair.shared):
        return "They start from different weights. Fix the seed."
    if not pair.ratios:
        return "The first gradient is zero."
    if not _same_samples(pair):
        return (
            "Their first global batches differ, as when the batch grows with the shape. "
            "`checks.gradients.same_batch: true` compares them in a run of one step."
        )
    return None


def _same_weights(pair: ShapePair, name: str) -> bool:
    """Compare the sums of squares, or their means for shards that start alike and were counted once."""
    measures = zip(pair.larger.weights.get(name, ()), pair.base.weights.get(name, ()), strict=False)
    return any(math.isclose(new, old, rel_tol=_SAME_WEIGHTS) for new, old in measures)


def _same_samples(pair: ShapePair) -> bool:
    larger, base = pair.larger, pair.base
    if base.loaded_samples and larger.loaded_samples == base.loaded_samples:
        return True
    if base.fed_samples and larger.fed_samples == base.fed_samples:
        return True
    return any(len(pair.ratios) >= tensors and pair.spread < spread for tensors, spread in _EVENLY_SCALED)


def _compare(pair: ShapePair) -> CheckResult:
    gaps = {name: abs(ratio - 1) for name, ratio in pair.ratios.items()}
    apart = [name for name, gap in gaps.items() if gap > pair.tolerances.gradient]
    if not apart:
        return passed(
            f"The first gradients of {counted(len(gaps), 'tensor')} agree with those at {pair.base.title}, "
            f"within {max(gaps.values()):.2%}."
        )
    ratio = pair.ratios[apart[0]]
    detail = f"The first gradient of {apart[0]} is {ratio:.2f} times that at {pair.base.title}"
    if len(apart) > 1:
        detail += f", and {len(apart) - 1} more of {len(gaps)} tensors differ"
    if any(side.has("random", "batch_norm") for side in (pair.larger, pair.base)):
        if not _is_more_than_noise(pair, max(gaps.values())):
            return noted(
                f"{detail}. The model draws random numbers or uses batch statistics, which can do that."
            )
    elif not (_scales_evenly(pair, pair.tolerances.gradient) or pair.have_same_loss(pair.tolerances.loss)):
        return noted(f"{detail}. The losses differ too, as when negatives are drawn within a rank.")
    for factor, question in pair.known_mistakes.items():
        if math.isclose(ratio, factor, rel_tol=_NEAR_A_FACTOR):
            return failed("gradient_mismatch", f"{detail}: {question}")
    return failed("gradient_mismatch", f"{detail}.")


def _scales_evenly(pair: ShapePair, spread: float) -> bool:
    return len(pair.ratios) > 1 and pair.spread < spread


def _is_more_than_noise(pair: ShapePair, largest_gap: float) -> bool:
    if _scales_evenly(pair, _NOISY_SPREAD) and abs(pair.factor - 1) > _NOISY_FACTOR:
        return True
    if pair.have_same_loss(_SAME_DRAWS) and largest_gap >= _NOISY_TENSOR:
        return True
    return pair.have_same_loss(_SIMILAR_LOSS) and _keeps_a_known_factor(pair)


def _keeps_a_known_factor(pair: ShapePair) -> bool:
    """Noise gives each update another ratio of the total norms, and a mistake gives each the same."""
    totals = [
        (pair.larger.total_norm(before), pair.base.total_norm(before)) for before in range(_FIRST_UPDATES)
    ]
    ratios = [new / old for new, old in totals if new and old]
    low, high = _FACTORS_OF_NOISE
    return len(ratios) > 1 and any(
        all(math.isclose(ratio, factor, rel_tol=_NEAR_A_FACTOR) for ratio in [pair.factor, *ratios])
        for factor in pair.known_mistakes
        if not low < factor < high
    )
