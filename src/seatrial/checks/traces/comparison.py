"""The one comparison of two traces, for shapes, refs, twins and resumes.

Whether two trainings part is decided by what they learn from: the gradients and the updates. A refactor may
change anything else. Where they part is the first stage before that which differs, in the order of execution.
"""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from seatrial.checks.coverage import Coverage
from seatrial.checks.traces.batches import Batches, other_fields
from seatrial.checks.traces.finding import Finding, times
from seatrial.checks.traces.forward import Forward
from seatrial.checks.traces.gradients import Gradients
from seatrial.checks.traces.noise import NOISE, after_flips
from seatrial.checks.traces.pairing import Pairing, parent_of
from seatrial.checks.traces.trace import Trace
from seatrial.checks.traces.updates import Updates
from seatrial.checks.traces.weights import other_structure, other_values
from seatrial.probe.trace_schema import PRECISIONS
from seatrial.runs.divergence import DepthProfile, Divergence

Excuse = Literal["random", "batch_norm"]
EXCUSES: dict[Excuse, str] = {
    "random": "The two drew other random numbers by then, so what follows was compared only in size.",
    "batch_norm": "A batch norm sees other batches, so what follows was compared only in size.",
}
_SAME_LOSS = 1e-6
"""Two losses within this share of each other come from the same random numbers."""
_FAINTER = 4
"""A module whose own gradient differs is suspected at so many times less than would count otherwise."""
_REGROUPED = 4
"""Adding the samples' gradients up in other groups makes so many times less than the usual noise."""
_PLAIN_CAUSE = 10
"""Times the usual noise. A module that differs by more does not just round differently."""
_FACTOR_OF_NOISE, _STEADY_FACTOR = 1.65, 0.2
"""Other random numbers do not scale the gradients by more than this, to within that share, at every step."""
_COMPILED = "Modules inside torch.compile cannot be watched, so a difference in one shows at a later stage."
_SIZE_UNKNOWN = "The trainer's own code clips the gradients before they are seen, so their size is unknown."
_CUT_SHORT = "An update has too many module calls to watch them all."


@dataclass
class TraceComparison:
    divergence: Divergence | None = None
    """The first difference beyond noise, unless it is excused."""
    excused: Divergence | None = None
    excuse: Excuse | None = None
    """The measured fact that explains `excused`. Only the sizes of later gradients were compared."""
    split_may_explain: bool = False
    """Whether `divergence` may come from samples that interact and are split differently, as negatives do."""
    same_samples: bool = False
    """Whether the samples of the last step that was compared are shown to be the same."""
    has_scale: bool = True
    """False if the trainer's own clipping hides the size of the first gradients."""
    factor: float | None = None
    """The median gradient's norm as a multiple of the other's, at the step of the difference or the first."""
    steps: int = 0
    """Those whose gradients were compared. 0 means that nothing was measured: `gaps` says why."""
    identical: bool = True
    """Whether every gradient and update that was compared is the same to the bit, as far as can be seen."""
    largest: float = 0
    """The largest distance between two gradients that agree."""
    coverage: Coverage | None = None
    gaps: list[str] = field(default_factory=list)
    """Sentences on what could not be compared."""
    profile: DepthProfile | None = None

    @property
    def difference(self) -> Divergence | None:
        return self.divergence or self.excused

    def report_fields(self) -> dict[str, Any]:
        """Return the divergence for a run's row in the report, as `CheckResult.report_fields` takes it."""
        if not (self.divergence and self.profile):
            return {}
        return {"divergence": self.divergence.model_dump(), "depth_profile": self.profile.model_dump()}


@dataclass(frozen=True)
class Rules:
    steps: int = 3
    """At most so many are compared."""
    same_precision: bool = False
    """Whether a coarser precision is a difference in its own right. If not, its noise is allowed."""
    same_samples: bool = False
    """Whether both were made to train on one batch, so that the `data` stage is passed over."""
    updates: bool = True
    """False ends the comparison, without a finding, at the first update that differs."""
    tolerance: float | None = None
    """For each tensor's gradient, in place of the one that follows from the noise."""


class _StepComparison:
    """One step of both traces, up to the gradients. `inherited` is the noise that earlier steps have left."""

    def __init__(
        self, new: Trace, old: Trace, number: int, pairing: Pairing, rules: Rules, inherited: float
    ) -> None:
        self.new, self.old = new.steps[number - 1], old.steps[number - 1]
        self._traces, self._pairing, self._rules = (new, old), pairing, rules
        self._number, self._inherited = number, inherited
        finer, coarser = sorted((self.new.precision, self.old.precision), key=PRECISIONS.index)
        self.noise = NOISE[finer if rules.same_precision and coarser != "tf32" else coarser]
        self.batches = Batches(self.new, self.old, are_given_the_same=rules.same_samples)
        self.forward = Forward(self.batches, pairing, self.noise, inherited)
        self.gradients = Gradients(self.new, self.old, pairing, self.noise, self.forward.order)

    @cached_property
    def _loss_gap(self) -> float | None:
        """A whole factor that the gradients do not share only shows where each trainer divides."""
        new, old = self.new.loss, self.old.loss
        if new is None or old is None:
            return None
        if math.isclose(new * self.new.loss_ranks, old * self.old.loss_ranks, rel_tol=self.noise.loss):
            new, old = new * self.new.loss_ranks, old * self.old.loss_ranks  # each rank has its share of it
        small, large = sorted((abs(new), abs(old)))
        if small and large > 1.5 * small and not math.isclose(new / old, self.gradients.factor, rel_tol=0.25):
            multiple = round(large / small)
            if (gap := abs(large / small / multiple - 1)) <= self.noise.loss:
                return gap
        return abs(new - old) / large if large else 0

    @cached_property
    def _loss(self) -> Finding | None:
        gap, is_reweighted = self._loss_gap, self.forward.reweighted
        if gap is None or (gap <= max(self.noise.loss, self.forward.level) and not is_reweighted):
            return None
        text = f"it is {self.new.loss:.6g} in place of {self.old.loss:.6g}"
        if self.gradients.are_evenly_scaled:
            text += f", and all gradients are {times(self.gradients.factor)} as large"
        elif is_reweighted:
            text += "; the samples count in other proportions"
        elif self.forward.is_whole:
            text += "; the model's output agrees"
        return Finding("loss", None, text, gap)

    @property
    def _has_same_loss(self) -> bool:
        return self._loss_gap is not None and self._loss_gap < _SAME_LOSS

    @property
    def has_same_samples(self) -> bool:
        pull_alike = self.forward.same_directions and not self.batches.difference
        is_shown_by_effects = self.gradients.are_evenly_scaled or pull_alike
        return self.batches.are_same or (is_shown_by_effects and not self.batches.split_alike)

    @cached_property
    def _cause(self) -> Finding | None:
        """The first difference before the gradients."""
        if self.gradients.are_evenly_scaled:  # nothing before the loss could do just that
            return self._loss
        effect = self.forward.difference or self._loss
        traces, is_first = (*self._traces, self._pairing), self._number == 1
        data = None if self.has_same_samples and not self.batches.split_alike else self.batches.difference
        if is_first and (weights := other_values(*traces)):
            return weights
        # Other samples explain more than a buffer does, which may only count them.
        structure = other_structure(*traces) if is_first and not data else None
        is_harmless = self.forward.is_whole or self._has_same_loss
        if structure and (self.forward.difference or not is_harmless) and not self._is_left_to_chance:
            return structure
        if effect and not data:
            data = other_fields(self.new.loaded, self.old.loaded)
            if self.forward.difference or not self.forward.is_whole:
                data = data or other_fields(self.new.fed, self.old.fed)
        return data or self._with_precision(effect)

    @property
    def _is_left_to_chance(self) -> bool:
        return not self.forward.is_identical and self.forward.drew_differently

    def earliest_sign_of(self, finding: Finding) -> Finding:
        """Prefer to a gradient the module that holds it, if that module's output stands out a little."""
        if finding.stage != "gradients":
            return finding
        finer = self.noise._replace(output=self.noise.output / _FAINTER)
        found = Forward(self.batches, self._pairing, finer, self._inherited).difference
        return found if found and (finding.where or "").startswith(f"{found.where}.") else finding

    def _with_precision(self, finding: Finding | None) -> Finding | None:
        new, old = self.new.precision, self.old.precision
        if finding and self._rules.same_precision and new != old and "tf32" not in (new, old):
            return finding._replace(text=f"{finding.text}, but it computes in {new} in place of {old}")
        return finding

    @property
    def _tolerance(self) -> float:
        """Noise in the forward pass is magnified in the gradients. A cause that was seen needs less proof."""
        if self._rules.tolerance:
            return self._rules.tolerance
        noise, level, cause = self.noise, self.forward.level, self.forward.difference or self._loss
        if self.batches.difference and self._loss_gap and self.forward.is_whole and not level:
            return NOISE["float32"].gradient  # other targets change the loss of the very same outputs
        if cause or (not self.forward.is_whole and self._loss_gap != 0):
            level = max(level, noise.usual)
        elif not self.batches.in_same_order:
            level = max(level, noise.usual / _REGROUPED)
        loose = max(noise.gradient, after_flips(level))
        if cause and not self._inherited:
            if cause.stage == "forward" and self._may_be_noise(self.forward.jump):
                return max(loose, 2 * cause.size)
            return min(loose, max(noise.behind_a_cause, cause.size / 2))
        return loose if level else noise.gradient

    def _may_be_noise(self, size: float) -> bool:
        """Tell whether a module may only round differently, or choose other experts after rounding."""
        return size < _PLAIN_CAUSE * self.noise.usual or (
            self._is_noisy and size < after_flips(self.forward.level)
        )

    @property
    def _is_noisy(self) -> bool:
        return self.forward.level > NOISE["float32"].output

    @cached_property
    def finding(self) -> Finding | None:
        rerouted = self.forward.rerouted if self._is_noisy else ()
        if apart := [
            name for name in self.gradients.beyond(self._tolerance) if parent_of(name) not in rerouted
        ]:
            return self._cause or self.gradients.finding(apart)
        return None

    @property
    def agrees_closely(self) -> bool:
        """Other large batches can give gradients that are within the noise, but not as near as this."""
        usual = statistics.median(self.gradients.distances.values() or [0])
        return not self.finding and (not self.batches.difference or usual <= self.noise.gradient / 2)

    @property
    def excuse(self) -> Excuse | None:
        if self.finding is None or self.finding.stage in ("weights", "data"):
            return None
        forward = self.forward
        if self.gradients.are_evenly_scaled:
            return None
        if self._is_left_to_chance:
            return "random"
        if not forward.is_identical and forward.follows_a_batch_norm and not self.batches.grouped_alike:
            return "batch_norm"
        loss_may_differ = not (forward.difference or forward.same_directions or self._has_same_loss)
        return "random" if loss_may_differ and forward.loss_drew_differently else None

    @property
    def split_may_explain(self) -> bool:
        if self.finding is None or self.gradients.are_evenly_scaled or self.batches.grouped_alike:
            return False
        if self.finding.stage == "forward":
            return self.forward.mixing != "none"
        if self.finding.stage == "gradients":
            return not self.forward.is_whole and self._loss_gap is None
        return self.finding.stage == "loss" and not self.forward.reweighted

    @property
    def why_unreadable(self) -> str | None:
        if not self.gradients.pairs:
            return f"No gradient of step {self._number} could be compared."
        if self.gradients.overflowed and "float16" in (self.new.precision, self.old.precision):
            return f"The gradients of step {self._number} overflowed."
        return None

    def profile(self, updates: Updates | None = None) -> DepthProfile:
        def finite(distances: dict[str, float]) -> dict[str, float]:
            return {name: float(f"{min(each, 2):.3g}") for name, each in distances.items()}

        names = [*reversed(self.gradients.distances)]
        changes = updates.distances if updates else {}
        return DepthProfile(
            step=self._number,
            outputs=finite(self.forward.outputs),
            gradients=finite({name: self.gradients.distances[name] for name in names}),
            updates=finite({name: changes[name] for name in names if name in changes}),
        )


def compare_traces(new: Trace, old: Trace, against: str, rules: Rules | None = None) -> TraceComparison:
    """Find the first step, stage and place at which `new` parts from `old`, which `against` names."""
    rules, result, pairing = rules or Rules(), TraceComparison(), Pairing(new, old)
    steps = min(len(new.steps), len(old.steps), rules.steps)
    inherited, gradient_noise = 0.0, dict[str, float]()
    for number in range(1, steps + 1):
        step = _StepComparison(new, old, number, pairing, rules, inherited)
        if reason := step.why_unreadable:
            result.gaps.append(reason)
            break
        _take_in(result, step, number, _coverage(step, old, pairing))
        if step.finding:
            result.profile, result.factor = step.profile(), step.gradients.factor
            result.split_may_explain, result.excuse = step.split_may_explain, step.excuse
            result.divergence = step.earliest_sign_of(step.finding).at(number, against)
            if result.excuse:
                later = [
                    _StepComparison(new, old, each, pairing, rules, 1) for each in range(number, steps + 1)
                ]
                _excuse(result, _steady_factor(later) if step.batches.are_same else None, number)
            break
        for name, apart in step.gradients.distances.items():
            gradient_noise[name] = max(gradient_noise.get(name, 0), apart)
        result.largest = max(gradient_noise.values(), default=0)
        updates = Updates(
            step.new, step.old, pairing, new.weights, None if result.identical else gradient_noise
        )
        result.identical &= not any(updates.distances.values())
        finding = updates.difference()
        if finding or not result.profile:
            result.profile = step.profile(updates)
        if finding:
            result.divergence = finding.at(number, against) if rules.updates else None
            break
        inherited += 2 * updates.drift + (0 if result.identical else step.noise.usual)
    return result


def _take_in(result: TraceComparison, step: _StepComparison, number: int, coverage: Coverage) -> None:
    result.steps = number
    result.identical &= step.gradients.are_identical
    result.same_samples = step.has_same_samples or step.agrees_closely
    if number == 1:
        result.has_scale = step.gradients.has_scale
        result.coverage, result.factor = coverage, step.gradients.factor
        sides = (step.new, step.old)
        gaps = {
            _COMPILED: any(each.compiled for each in sides),
            _CUT_SHORT: any(each.cut_short for each in sides),
            _SIZE_UNKNOWN: not step.gradients.has_scale,
        }
        result.gaps += [text for text, applies in gaps.items() if applies]


def _coverage(step: _StepComparison, old: Trace, pairing: Pairing) -> Coverage:
    """Count the old trace's tensors that have a gradient or move."""
    moved = {name for name, change in (step.old.changes or {}).items() if change.norm}
    trained = {
        name: each.size for name, each in old.weights.items() if name in step.old.gradients or name in moved
    }
    compared = pairing.pairs(step.new.gradients, step.old.gradients)
    seen = {
        pairing.tensors[name]
        for name in compared
        if name in pairing.tensors and (name in step.new.gradients or name in step.gradients.pairs)
    }
    seen.update(
        each for name, (_, old_names) in pairing.fused.items() if name in compared for each in old_names
    )
    return Coverage.of_tensors(seen, trained)


def _steady_factor(steps: list[_StepComparison]) -> float | None:
    """Noise gives each step another ratio of the gradients' norms, and a mistake gives each the same."""
    factors = [
        each.gradients.factor for each in steps if each.gradients.has_scale and not each.why_unreadable
    ]
    if len(factors) < 2 or not all(0 < each < math.inf for each in factors):
        return None
    factor = statistics.median(factors)
    is_steady = all(math.isclose(each, factor, rel_tol=_STEADY_FACTOR) for each in factors)
    return factor if is_steady and max(factor, 1 / factor) > _FACTOR_OF_NOISE else None


def _excuse(result: TraceComparison, steady_factor: float | None, number: int) -> None:
    """Move the divergence to `excused`, unless the gradients' size differs by more than the excuse covers."""
    assert result.divergence
    result.split_may_explain = False
    if steady_factor:
        finding = Finding(
            "gradients", None, f"the gradients are about {times(steady_factor)} as large, at each step"
        )
        result.divergence = finding.at(number, result.divergence.against)
        result.factor, result.excuse = steady_factor, None
    else:
        result.excused, result.divergence = result.divergence, None
