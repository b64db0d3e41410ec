"""Which tensors and modules of two traces are the same, whatever has been renamed, fused or laid out anew."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from seatrial.checks.precision import EPSILON
from seatrial.checks.traces.trace import Trace
from seatrial.checks.traces.wholes import Whole, are_comparable, distance

Pairs = dict[str, tuple[Whole, Whole]]
"""The new and the old fingerprint, by the new name."""

_SAME_VALUES = 1e-5
_SAME_IN_ANOTHER_SHAPE = 1e-2
"""A vocabulary that is padded to suit the shape has a few more rows."""
_RELATED_GRADIENTS = 0.5


def parent_of(name: str) -> str:
    """Return the name of the module that holds a tensor or a module. Another model's names have a label."""
    label, colon, path = name.rpartition(":")
    return label + colon + path.rpartition(".")[0]


class Pairing:
    """Tensors are known by their starting values first, and by their names second."""

    def __init__(self, new: Trace, old: Trace) -> None:
        self._new, self._old = new, old
        self.tensors = {name: name for name in new.weights if name in old.weights}
        """The old name by the new."""
        if new.weights.keys() != old.weights.keys():
            by_values = self._by_values()
            taken = set(by_values.values())
            self.tensors = {name: name for name in self.tensors if name not in taken} | by_values

    def rounding(self, name: str) -> float:
        """Return the share of a weight that its dtype rounds away, on the coarser side."""
        dtypes = (self._new.dtypes.get(name), self._old.dtypes.get(self.tensors.get(name, name)))
        return max(EPSILON.get(dtype or "float32", EPSILON["bfloat16"]) for dtype in dtypes)

    def tolerance(self, name: str, old_name: str) -> float:
        """Return how far two starting weights may differ. One may be the other, cast to a coarser dtype."""
        if self._new.dtypes.get(name) == self._old.dtypes.get(old_name):
            return _SAME_VALUES
        return 2 * EPSILON["bfloat16"]

    def start_alike(self, name: str, old_name: str) -> bool:
        new, old = self._new.weights[name], self._old.weights[old_name]
        return new.lies_like(old) and distance(new, old) <= self.tolerance(name, old_name)

    def _by_values(self) -> dict[str, str]:
        found = {name: name for name in self.tensors if self.start_alike(name, name)}
        by_shape = defaultdict(list)
        for name, whole in self._old.weights.items():
            if name not in found:
                by_shape[whole.shape].append(name)
        alike = defaultdict(list)
        for name, whole in self._new.weights.items():
            if name not in found:
                alike[tuple(each for each in by_shape[whole.shape] if self.start_alike(name, each))].append(
                    name
                )
        for old_names, names in alike.items():
            found |= self._told_apart(names, list(old_names))
        return found

    def _told_apart(self, names: list[str], old_names: list[str]) -> dict[str, str]:
        """Pair tensors that all start the same, as biases do, by their gradients and then by their order."""
        new, old = self._new.steps[0].gradients, self._old.steps[0].gradients
        candidates = [
            (distance(new[name], old[old_name]), name, old_name)
            for name in names
            for old_name in old_names
            if name in new and old_name in old
        ]
        found = {}
        for apart, name, old_name in sorted(candidates, key=lambda candidate: candidate[0]):
            if apart < _RELATED_GRADIENTS and name not in found and old_name in old_names:
                found[name] = old_name
                old_names.remove(old_name)
        left = [name for name in names if name not in found]
        return found | dict(zip(left, old_names, strict=True)) if len(left) == len(old_names) else found

    @cached_property
    def reordered(self) -> set[str]:
        """The tensors that start with the same norm but not the same values in each place."""
        found = set()
        for name, old_name in self.tensors.items():
            new, old = self._new.weights[name], self._old.weights[old_name]
            tolerance = self.tolerance(name, old_name) if new.lies_like(old) else _SAME_IN_ANOTHER_SHAPE
            if not self.start_alike(name, old_name) and _have_same_norm(new, old, tolerance):
                found.add(name)
        return found

    @cached_property
    def _modules(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, old_name in self.tensors.items():
            same_depth = name.count(".") == old_name.count(".")
            for _ in range(name.count(".") if same_depth else 1):
                name, old_name = parent_of(name), parent_of(old_name)
                found.setdefault(name, old_name)
        return found

    def old_name(self, name: str) -> str:
        """Return what the old trace calls a module, one of its calls, or a buffer."""
        module, mark, repeat = name.rpartition("#")
        if mark and repeat.isdecimal():
            return self.old_name(module) + mark + repeat
        parent = parent_of(name)
        if name in self._modules or parent == name:
            return self._modules.get(name, name)
        old_parent, key = self.old_name(parent), name.removeprefix(parent).lstrip(".")
        return f"{old_parent}.{key}" if old_parent and not old_parent.endswith(":") else old_parent + key

    @cached_property
    def unpaired(self) -> list[tuple[list[str], list[str]]]:
        """Groups of new and of old tensors without a partner. Fusing keeps them within one module."""
        taken = set(self.tensors.values())
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name in self._new.weights:
            if name not in self.tensors:
                groups[self.old_name(parent_of(parent_of(name)))][0].append(name)
        for name in self._old.weights:
            if name not in taken:
                groups[parent_of(parent_of(name))][1].append(name)
        lone = [group for group in groups.values() if not all(group)]
        rest = ([name for names, _ in lone for name in names], [name for _, names in lone for name in names])
        return [group for group in groups.values() if all(group)] + ([rest] if lone else [])

    def is_fused(self, names: list[str], old_names: list[str]) -> bool:
        """Tell whether a group's tensors start with the same values, as far as norms can show."""
        new, old = _pooled(self._new.weights, names), _pooled(self._old.weights, old_names)
        return bool(new and old and _have_same_norm(new, old, 2 * EPSILON["bfloat16"]))

    @cached_property
    def fused(self) -> dict[str, tuple[list[str], list[str]]]:
        """Each group that is compared by its norm, under the name of its first new tensor."""
        return {group[0][0]: group for group in self.unpaired if self.is_fused(*group)}

    def pairs(self, new: Mapping[str, Whole], old: Mapping[str, Whole]) -> Pairs:
        """Pair gradients or changes, as far as they can be compared. What one side lacks is zero there."""
        found: Pairs = {}
        for name, old_name in self.tensors.items():
            if known := new.get(name) or old.get(old_name):
                ours, theirs = new.get(name, known.as_zero()), old.get(old_name, known.as_zero())
                found[name] = (ours._replace(variants=0) if name in self.reordered else ours, theirs)
        for name, (names, old_names) in self.fused.items():
            if (pool := _pooled(new, names)) and (old_pool := _pooled(old, old_names)):
                found[name] = (pool._replace(variants=0), old_pool)
        return {name: pair for name, pair in found.items() if are_comparable(*pair)}


def _have_same_norm(new: Whole, old: Whole, tolerance: float) -> bool:
    """Shards of unknown place that start alike have been counted once, so mean squares count too."""
    if math.isclose(new.norm, old.norm, rel_tol=tolerance):
        return True
    is_unplaced = not (new.shape and old.shape) or new.shape != old.shape
    return is_unplaced and math.isclose(new.norm**2 * old.size, old.norm**2 * new.size, rel_tol=tolerance)


def _pooled(wholes: Mapping[str, Whole], names: Iterable[str]) -> Whole | None:
    """Return what stands for several tensors. Only its norm means anything."""
    members = [wholes[name] for name in names if name in wholes]
    if not members or any(each.exact_norm is None for each in members):
        return None
    norm, size = math.hypot(*(each.norm for each in members)), sum(each.size for each in members)
    return Whole((norm,), norm, size, shape="pool")
