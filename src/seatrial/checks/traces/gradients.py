"""The `gradients` stage."""

import math
import statistics
from collections.abc import Mapping
from functools import cached_property

from seatrial.checks.traces.finding import Finding, differs_by, times
from seatrial.checks.traces.noise import Noise
from seatrial.checks.traces.pairing import Pairing, Pairs, parent_of
from seatrial.checks.traces.trace import Step
from seatrial.checks.traces.wholes import Whole, distance, norms, separation

_NORM_IS_STEADIER = 3
"""Noise changes a norm by so much less than it moves the values. So, again, does their median."""
_LEAST_CHANGE_OF_NORM = 0.02
_EVEN = 0.2
"""A difference is one of scale if no more than this share of it is left once the scales are equal."""


def factor_between(a: Whole, b: Whole) -> float:
    ours, theirs = norms(a, b)
    return ours / theirs if theirs else math.inf


def is_scaled(a: Whole, b: Whole, factor: float) -> bool:
    """Tell whether one tensor is the other times a factor, and otherwise much the same."""
    return (
        0 < factor < math.inf
        and separation(a.times(1 / factor), b) <= _EVEN * abs(1 - min(factor, 1 / factor)) * b.norm
    )


def describe(noun: str, name: str, a: Whole, b: Whole) -> str:
    factor = factor_between(a, b)
    if factor in (0, math.inf) and a.is_finite and b.is_finite:
        return f"{name} has no {noun} in the other" if factor else f"{name} has no {noun}"
    if is_scaled(a, b, factor):
        return f"the {noun} of {name} is {times(factor)} as large"
    return f"the {noun} of {name} {differs_by(distance(a, b))}"


class Gradients:
    """Two updates' gradients side by side, from the output back to the input."""

    def __init__(
        self, new: Step, old: Step, pairing: Pairing, noise: Noise, order: Mapping[str, int]
    ) -> None:
        self._noise = noise
        pairs = pairing.pairs(new.gradients, old.gradients) if new.gradients and old.gradients else {}
        names = _that_count(list(pairs), pairing, new, old)
        self.pairs: Pairs = {name: pairs[name] for name in reversed(_in_order(names, order))}
        is_clipped = new.clipped or old.clipped
        self.has_scale = not is_clipped or bool(new.scaled_by and old.scaled_by)
        """Whether the sizes before clipping are known. If not, only the directions are compared."""
        if is_clipped and new.scaled_by and old.scaled_by:
            ours, theirs = 1 / new.scaled_by, 1 / old.scaled_by
            self.pairs = {name: (a.times(ours), b.times(theirs)) for name, (a, b) in self.pairs.items()}
        elif is_clipped and 0 < self.factor < math.inf:
            self.pairs = {name: (a.times(1 / self.factor), b) for name, (a, b) in self.pairs.items()}
            del self.factor

    @cached_property
    def _least(self) -> float:
        sizes = [norm for pair in self.pairs.values() if 0 < (norm := max(norms(*pair))) < math.inf]
        return self._noise.negligible * statistics.median(sizes) if sizes else 0

    @cached_property
    def distances(self) -> dict[str, float]:
        """Of the tensors whose gradients are more than rounding."""
        return {name: distance(*pair) for name, pair in self.pairs.items() if not self._is_negligible(*pair)}

    def _is_negligible(self, a: Whole, b: Whole) -> bool:
        return a.is_finite and b.is_finite and max(norms(a, b)) <= self._least

    @property
    def are_identical(self) -> bool:
        return not any(separation(*pair) for pair in self.pairs.values())

    @property
    def overflowed(self) -> bool:
        return not all(each.is_finite for pair in self.pairs.values() for each in pair)

    @cached_property
    def factor(self) -> float:
        """The median tensor's gradient norm, as a multiple of the other's."""
        factors = [
            factor_between(a, b)
            for a, b in self.pairs.values()
            if a.is_finite and b.is_finite and (a.norm or b.norm)
        ]
        return statistics.median(factors) if factors else 1

    @cached_property
    def are_evenly_scaled(self) -> bool:
        """Whether all differ by one factor and little else. Other samples would not do that."""
        counted = [self.pairs[name] for name, apart in self.distances.items() if apart < math.inf]
        scaled = sum(is_scaled(a, b, self.factor) for a, b in counted)
        return self.factor != 1 and len(counted) > 1 and scaled >= 0.9 * len(counted)

    def beyond(self, tolerance: float) -> list[str]:
        of_norm = min(tolerance, max(tolerance / _NORM_IS_STEADIER, _LEAST_CHANGE_OF_NORM))
        if (
            abs(self.factor - 1) > of_norm / _NORM_IS_STEADIER + self._noise.gradient / 6
            and self.are_evenly_scaled
        ):
            return list(self.distances)
        found = []
        for name, (a, b) in self.pairs.items():
            apart, (small, large) = separation(a, b), sorted(norms(a, b))
            is_apart = apart == math.inf or apart > tolerance * large + self._least
            if is_apart or large - small > of_norm * large + self._least:
                found.append(name)
        return found

    def finding(self, apart: list[str]) -> Finding:
        if self.are_evenly_scaled:
            return Finding("gradients", None, f"all gradients are {times(self.factor)} as large")
        text = describe("gradient", apart[0], *self.pairs[apart[0]])
        if len(apart) > 1:
            text += f", and {len(apart) - 1} more of {len(self.pairs)} differ"
        return Finding("gradients", apart[0], text)


def _that_count(names: list[str], pairing: Pairing, new: Step, old: Step) -> list[str]:
    """Leave out a gradient that was used but could not be read, and one that no optimizer used this time."""
    moved, old_moved = (
        {name for name, each in (step.changes or {}).items() if each.norm} for step in (new, old)
    )
    unread, old_unread = moved - new.gradients.keys(), old_moved - old.gradients.keys()
    found = []
    for name in names:
        old_name = pairing.tensors.get(name)
        is_unused = old_name and moved and old_moved and name not in moved and old_name not in old_moved
        if not (is_unused or name in unread or old_name in old_unread):
            found.append(name)
    return found


def _in_order(names: list[str], order: Mapping[str, int]) -> list[str]:
    """Sort tensors as their modules run. One whose module was not seen stays behind the one before it."""
    places, place = {}, -1
    for name in names:
        places[name] = place = order.get(parent_of(name), place)
    return sorted(names, key=places.__getitem__)
