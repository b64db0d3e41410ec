"""The `forward` stage: the first module that makes something else of the same input."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.traces.batches import Batches
from seatrial.checks.traces.finding import Finding, differs_by
from seatrial.checks.traces.noise import NOISE, Noise
from seatrial.checks.traces.pairing import Pairing, parent_of
from seatrial.checks.traces.trace import Activation, Call, Step
from seatrial.checks.traces.wholes import root_mean_square
from seatrial.probe.trace_schema import UNORDERED, Mixing

_JUMP = 5
"""Noise grows by less than this factor from the modules before to the next one."""
_ABSORBED = 1e-3
"""A difference of which less than this share reaches the enclosing module's output was made up for."""


class _Compared(NamedTuple):
    """The distances are None where they could not be measured."""

    input: float | None
    output: float | None
    new: Call
    old: Call


def _apart(a: tuple[float, ...], b: tuple[float, ...], norm: float) -> float:
    scale = max(norm, root_mean_square(a), root_mean_square(b))
    return math.dist(a, b) / math.sqrt(len(a)) / scale if scale else 0


def activation_distance(a: Activation, b: Activation, ordered: bool) -> float:
    """Compare the means, since several ranks may have computed the same vectors."""
    finite = [math.isfinite(each.norm) for each in (a, b)]
    if not all(finite):
        return math.inf if any(finite) else 0
    vectors = min(a.vectors, b.vectors)
    ours, theirs = (tuple(value * (vectors / each.vectors) for value in each.projections) for each in (a, b))
    small, large = sorted(each.norm * math.sqrt(vectors / each.vectors) for each in (a, b))
    found = [1 - small / large if large else 0, _apart(ours[:UNORDERED], theirs[:UNORDERED], large)]
    if ordered and a.layout and a.layout == b.layout:
        found.append(_apart(ours[UNORDERED:], theirs[UNORDERED:], large))
    return max(found)


def _are_other_vectors(a: Activation, b: Activation) -> bool:
    """Tell whether the counts differ by more than that several ranks have computed the same."""
    fewer, more = sorted((a.vectors, b.vectors))
    return more / fewer < 1.5 and more != fewer


def _module_of(call: str) -> str:
    module, mark, repeat = call.rpartition("#")
    return module if mark and repeat.isdecimal() else call


def _is_model(name: str) -> bool:
    return parent_of(name) == name


def _title(call: str) -> str:
    if _is_model(call):
        return f"the output of {call.removesuffix(':') or 'the model'}"
    return call if call == _module_of(call) else "call {2} of {0}".format(*call.rpartition("#"))


class Forward:
    """Two updates' module calls side by side. `inherited` is the noise that earlier updates have left."""

    def __init__(self, batches: Batches, pairing: Pairing, noise: Noise, inherited: float) -> None:
        self._new, self._old = batches.new, batches.old
        self._batches, self._noise, self._pairing = batches, noise, pairing
        new_names = {pairing.old_name(name): name for name in self._new.calls}
        # The old trace gives the order. Of two shapes it is the smaller, whose calls fewer ranks share out.
        self._calls = {
            new_names[name]: self._compare(self._new.calls[new_names[name]], old)
            for name, old in self._old.calls.items()
            if name in new_names
        }
        self.level = inherited
        """The largest difference that has grown gradually, as rounding does."""
        self._jumps: dict[str, float] = {}
        """The calls whose outputs differ by more, each with the most that noise could explain there."""
        for name, apart in self.outputs.items():
            if apart > (allowed := max(noise.output, _JUMP * self.level)):
                self._jumps[name] = allowed
            elif all(map(self._is_absorbed, self._jumps)):
                self.level = max(self.level, apart)

    def _compare(self, new: Call, old: Call) -> _Compared:
        return _Compared(
            self._distance(new.input, old.input), self._distance(new.output, old.output), new, old
        )

    def _distance(self, a: Activation | None, b: Activation | None) -> float | None:
        if not (a and b and a.width and a.width == b.width):
            return None
        is_partial = self._new.cut_short or self._old.cut_short
        if is_partial and not (self._batches.in_same_order and a.vectors == b.vectors):
            return None
        if a.vectors != b.vectors and (_are_other_vectors(a, b) or not self._batches.are_same):
            return None
        return activation_distance(a, b, ordered=self._batches.in_same_order)

    @cached_property
    def outputs(self) -> dict[str, float]:
        return {name: each.output for name, each in self._calls.items() if each.output is not None}

    @property
    def order(self) -> dict[str, int]:
        """Each module's place in the order of execution."""
        return {name: place for place, name in enumerate(self._calls)}

    @property
    def rerouted(self) -> set[str]:
        """The modules that got a few other tokens of the same samples, as experts do after rounding."""
        outputs = {name: (each.new.output, each.old.output) for name, each in self._calls.items()}
        found = {name for name, (a, b) in outputs.items() if a and b and _are_other_vectors(a, b)}
        return found if self._batches.are_same and next(iter(outputs), None) not in found else set()

    @property
    def is_whole(self) -> bool:
        """Whether the passes were compared up to the model's last output."""
        old_names = {self._pairing.old_name(name) for name in self.outputs}
        return bool(
            self.outputs.keys() & self._new.directions.keys() or old_names & self._old.directions.keys()
        )

    @property
    def is_identical(self) -> bool:
        """Whether all modules were seen to agree, even those whose outputs are multiplied by zeros."""
        is_hidden = any(each.compiled or each.cut_short for each in (self._new, self._old))
        return self.is_whole and not is_hidden and max(self.outputs.values()) <= NOISE["float32"].output

    def _enclosing(self, call: str) -> list[str]:
        """Return the calls of the modules around one, from the innermost on."""
        name, found = _module_of(call), []
        while not _is_model(name):
            name = parent_of(name)
            found += [name] if name in self._calls else []
        return found

    def _is_absorbed(self, call: str) -> bool:
        """Tell whether a refactor has only moved work, such as a scaling, from one module to the next."""
        most = min(self.outputs[call] * _ABSORBED, self._noise.output)
        later = [name for name in self._enclosing(call) if name in self.outputs]
        return any(self.outputs[name] <= most for name in later)

    @cached_property
    def _first_jump(self) -> str | None:
        return next((name for name in self._jumps if not self._is_absorbed(name)), None)

    @cached_property
    def _blamed(self) -> tuple[str, bool] | None:
        """The innermost call around the first jump whose input agrees, and whether there is such a call.

        If there is none, it is the outermost module that is given something else.
        """
        if (first := self._first_jump) is None:
            return None
        blamed = first
        for name in [first, *self._enclosing(first)]:
            given_other = (self._calls[name].input or 0) > self._jumps[first]
            if name != first and _is_model(name):
                break
            if not given_other:
                return name, True
            blamed = name
        return blamed, False

    @cached_property
    def difference(self) -> Finding | None:
        if self._blamed is None or (first := self._first_jump) is None:
            return None
        name, input_agrees = self._blamed
        call, where = self._calls[name], None if _is_model(name) else _module_of(name)
        if not input_agrees:
            text = f"the input of {where or 'the model'} {differs_by(call.input or 0)}"
            return Finding("forward", where, text, call.input or 0)
        size = self.outputs[name if name in self._jumps else first]
        text = f"{_title(name)} {differs_by(size)}" + ("" if name in self._jumps else f" at {first}")
        text += "; its weights agree" if call.input is None else "; its input and weights agree"
        return Finding("forward", where, text, size)

    @property
    def jump(self) -> float:
        """How far the first output differs that noise does not explain."""
        return 0 if self._first_jump is None else self.outputs[self._first_jump]

    @property
    def mixing(self) -> Mixing:
        """Whether the module that differs lets samples interact."""
        if self._blamed is None or not self._blamed[1]:
            return "unknown"
        call = self._calls[self._blamed[0]]
        return call.new.mixing if call.new.mixing == call.old.mixing else "unknown"

    @property
    def _up_to_the_difference(self) -> list[str]:
        names = list(self._calls)
        return names[: names.index(first) + 1] if (first := self._first_jump) is not None else names

    @cached_property
    def _draws(self) -> dict[str | None, bool]:
        """Where both drew random numbers, and other ones. Where only one draws, that is a true difference."""
        old_names = {name: self._pairing.old_name(name) for name in self._calls}
        ours, theirs = _draws_by_call(self._new, old_names), _draws_by_call(self._old, old_names.values())
        found: dict[str | None, bool] = {
            name: _are_other_draws(ours[name], theirs[old]) for name, old in old_names.items()
        }
        return {None: _are_other_draws(ours[None], theirs[None]), **found}

    @property
    def drew_differently(self) -> bool:
        """Whether other random numbers went into the model, up to its first difference."""
        if self._batches.fed_differently and _are_other_draws(self._new.draws_before, self._old.draws_before):
            return True
        return any(self._draws[name] for name in self._up_to_the_difference)

    @property
    def loss_drew_differently(self) -> bool:
        return self._draws[None]

    @property
    def follows_a_batch_norm(self) -> bool:
        """A batch norm's own output has the same sum and norm for any batch, so it shows only later."""
        calls = (self._calls[name] for name in self._up_to_the_difference)
        return self._hides_a_batch_norm or any(
            each.new.mixing == each.old.mixing == "batch_norm" for each in calls
        )

    @property
    def _hides_a_batch_norm(self) -> bool:
        sides = (self._new, self._old)
        return any(each.compiled or not each.calls for each in sides) and all(
            each.batch_norm for each in sides
        )

    def _at_last_output(
        self, new: dict[str, Activation], old: dict[str, Activation]
    ) -> list[tuple[Activation, Activation]]:
        pairs = [(each, old.get(self._pairing.old_name(name))) for name, each in new.items()]
        if len(new) == len(old) == 1:  # a compiled model has no name for its last module
            pairs = list(zip(new.values(), old.values(), strict=True))
        return [(a, b) for a, b in pairs if b and a.width and a.width == b.width and a.norm and b.norm]

    @cached_property
    def same_directions(self) -> bool:
        """Whether the loss pulls each sample's output the same way in both, however strongly.

        Then the targets are the same, and the samples do not interact in the loss.
        """
        pairs = self._at_last_output(self._new.directions, self._old.directions)
        return bool(pairs) and all(_distance_of_directions(a, b) <= self._noise.gradient for a, b in pairs)

    @cached_property
    def reweighted(self) -> bool:
        """Whether the samples pull the same ways, but count in other proportions."""
        pairs = self._at_last_output(self._new.output_gradients, self._old.output_gradients)
        units = [[_unit(each.projections[:UNORDERED]) for each in pair] for pair in pairs]
        return self.same_directions and any(math.dist(a, b) > self._noise.gradient for a, b in units)


def _unit(values: tuple[float, ...]) -> list[float]:
    length = math.hypot(*values) or 1
    return [value / length for value in values]


def _distance_of_directions(a: Activation, b: Activation) -> float:
    """Return about 1 for other samples, however many. The norm counts the vectors, but not the padding."""
    fewer = min(a.norm, b.norm)
    ours, theirs = ([value * (fewer / each.norm) ** 2 for value in each.projections] for each in (a, b))
    return math.dist(ours, theirs) / math.sqrt(len(ours)) / fewer


def _are_other_draws(a: int, b: int) -> bool:
    return bool(a and b and a != b)


def _draws_by_call(step: Step, shared: Iterable[str]) -> dict[str | None, int]:
    """Give the draws of calls that the other lacks to the next shared call, or to None at the end."""
    found: dict[str | None, int] = dict.fromkeys(shared, 0)
    waiting = 0
    for name, call in step.calls.items():
        waiting = call.draws or waiting
        if name in found:
            found[name], waiting = waiting, 0
    return found | {None: step.draws_after or waiting}
