"""The `update` stage: what the optimizer makes of gradients that agree."""

import math
import statistics
from collections.abc import Mapping

from seatrial.checks.precision import EPSILON
from seatrial.checks.traces.finding import Finding, times
from seatrial.checks.traces.gradients import describe, factor_between, is_scaled
from seatrial.checks.traces.noise import after_flips
from seatrial.checks.traces.pairing import Pairing
from seatrial.checks.traces.trace import Step
from seatrial.checks.traces.wholes import Whole, distance, norms, separation

_OTHER_KERNEL = 5e-4
"""How far two implementations of one optimizer may differ on the very same gradients."""
_ACROSS_VALUES = 0.6
"""What an optimizer that mixes a matrix's values, such as Muon, may make of noise in its weak directions."""
_NEARLY_ALL = 0.75
"""Of the tensors. The updates of the others may be mostly noise."""
_IN_16_BITS = 0.02
"""How far two implementations may differ that compute in 16 bits, before they round."""


class Updates:
    """Two updates' changes side by side.

    `noise` has the largest distance so far between each tensor's gradients, or is None if all were 0.
    """

    def __init__(
        self,
        new: Step,
        old: Step,
        pairing: Pairing,
        weights: Mapping[str, Whole],
        noise: Mapping[str, float] | None,
    ) -> None:
        are_known = new.changes is not None and old.changes is not None
        self.pairs = pairing.pairs(new.changes or {}, old.changes or {}) if are_known else {}
        self._pairing, self._weights, self._noise = pairing, weights, noise
        self._elementwise = new.elementwise and old.elementwise

    @property
    def distances(self) -> dict[str, float]:
        return {name: distance(*pair) for name, pair in self.pairs.items()}

    @property
    def drift(self) -> float:
        """The most that this update has moved a matrix away from the other's, as a share of the matrix."""
        shares = [
            separation(a, b) / max(self._weights[name].norm, *norms(a, b))
            for name, (a, b) in self.pairs.items()
            if not a.is_vector and separation(a, b)
        ]
        return max(shares, default=0)

    def _tolerance(self, name: str, a: Whole, b: Whole) -> float:
        """Adam moves each value alike however small its gradient is, so it magnifies noise in tiny ones."""
        if self._noise is None:
            return _OTHER_KERNEL
        if name not in self._noise:  # its gradient is nothing but rounding
            return math.inf
        factor = factor_between(a, b)
        if factor in (0, math.inf) or is_scaled(a, b, factor):
            return min(after_flips(self._noise[name]), 0.5)
        if a.is_vector:  # a part of it may be rounding alone, as in the bias of fused keys and queries
            return math.inf
        return max(2 * after_flips(self._noise[name]), 0 if self._elementwise else _ACROSS_VALUES)

    def _rounding(self, name: str, size: float) -> float:
        """Return by how much two nearly equal updates can differ once the weights are rounded."""
        epsilon, weight = self._pairing.rounding(name), self._weights[name].norm
        if epsilon <= EPSILON["float32"]:
            return 2 * epsilon * (weight + size)
        share = _IN_16_BITS if self._noise is None else 1
        return 2 * math.sqrt(epsilon * (weight + size) * min(share * size, epsilon * (weight + size)))

    def _is_beyond(self, name: str, a: Whole, b: Whole) -> bool:
        apart, size = separation(a, b), max(norms(a, b))
        return apart == math.inf or apart > self._tolerance(name, a, b) * size + self._rounding(name, size)

    @property
    def _common_factor(self) -> float | None:
        """The factor by which nearly all updates differ, as with another learning rate."""
        moved = [pair for pair in self.pairs.values() if any(norms(*pair))]
        factor = statistics.median(factor_between(*pair) for pair in moved)
        alike = sum(factor_between(*pair) == factor or is_scaled(*pair, factor) for pair in moved)
        return factor if factor != 1 and len(moved) > 1 and alike >= _NEARLY_ALL * len(moved) else None

    def difference(self) -> Finding | None:
        apart = [name for name, pair in self.pairs.items() if self._is_beyond(name, *pair)]
        if not apart:
            return None
        if (factor := self._common_factor) is not None:
            text = {0: "no weight moves", math.inf: "the weights move, and the other's do not"}.get(
                factor, f"all weights move {times(factor)} as far"
            )
            return Finding("update", None, f"{text}; the gradients agree")
        text = describe("update", apart[0], *self.pairs[apart[0]])
        if len(apart) > 1:
            text += f", and {len(apart) - 1} more of {len(self.pairs)} differ"
        return Finding("update", apart[0], f"{text}; the gradients agree")
