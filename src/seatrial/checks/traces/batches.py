"""The `data` stage: whether two updates had the same samples, however they were split."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from seatrial.checks.traces.finding import Finding
from seatrial.checks.traces.trace import Step
from seatrial.probe.trace_schema import BatchField

Fields = dict[str, BatchField]


def _are_equal(a: BatchField, b: BatchField) -> bool:
    """Compare the means of the digests, so that ranks which are given the same batch change nothing."""
    return a.total * b.rows == b.total * a.rows


def _batch_sizes(fields: Fields) -> set[int]:
    main = next((each for each in fields.values() if each.varies), None) or next(iter(fields.values()), None)
    return {shape[0] for shape in main.shapes} if main else set()


def _sample_shapes(field: BatchField) -> set[tuple[int, ...]]:
    return {tuple(shape[1:]) for shape in field.shapes}


def _title(name: str) -> str:
    return f"field {name} of the batch" if name else "the batch"


@dataclass(frozen=True)
class Batches:
    new: Step
    old: Step
    are_given_the_same: bool = False
    """Whether every pass of both was given one and the same batch."""

    @cached_property
    def split_alike(self) -> bool:
        """Whether a pass had as many samples in both. Samples may interact within a pass."""
        new, old = self.new, self.old
        if new.loaded and old.loaded:
            return all(
                _batch_sizes(a) == _batch_sizes(b) for a, b in ((new.loaded, old.loaded), (new.fed, old.fed))
            )
        # Without a loader, nothing says which dimension counts the samples.
        first, old_first = (next(iter(each.fed.values()), None) for each in (new, old))
        return bool(first and old_first and sorted(first.shapes) == sorted(old_first.shapes))

    def _compared(self, new: Fields, old: Fields) -> dict[str, bool]:
        """Tell for each field whether it is equal. Another split may pad or pack the same samples anew."""
        found = {}
        for name, field in new.items():
            if name in old and _are_equal(field, old[name]):
                found[name] = True
            elif name in old:
                if self.split_alike or _sample_shapes(field) == _sample_shapes(old[name]):
                    found[name] = (
                        any(_are_equal(field, each) for each in old.values()) and self._has_new_fields
                    )
            elif any(_are_equal(field, each) for each in old.values()):
                found[name] = True
        return found

    @property
    def _has_new_fields(self) -> bool:
        """The fields of a tuple move up when one is added."""
        return len(self.new.loaded) != len(self.old.loaded)

    @cached_property
    def _loaded(self) -> dict[str, bool]:
        """Nothing if the model was fed the same and no loaded field is: the loaders have only read ahead."""
        found = self._compared(self.new.loaded, self.old.loaded)
        if self._fed_same and not any(
            is_equal and self.new.loaded[name].varies for name, is_equal in found.items()
        ):
            return {}
        return found

    @cached_property
    def _fed(self) -> dict[str, bool]:
        return self._compared(self.new.fed, self.old.fed)

    @property
    def _fed_same(self) -> bool:
        return all(self._fed.values()) and any(self.new.fed[name].varies for name in self._fed)

    @property
    def fed_differently(self) -> bool:
        return not self._fed_same

    @cached_property
    def are_same(self) -> bool:
        """Whether the samples are shown to be the same. If there is no `difference` either, it is unknown."""
        if self.are_given_the_same:
            return True
        if any(self.new.loaded[name].varies for name in self._loaded):
            return all(self._loaded.values())
        return self._fed_same

    @property
    def grouped_alike(self) -> bool:
        """Whether the same samples shared a pass, as far as can be seen."""
        groups, old_groups = (
            {Fraction(each.groups, each.rows) for each in side.loaded.values() if each.varies}
            for side in (self.new, self.old)
        )
        return (
            self.are_given_the_same or self.in_same_order or (self.split_alike and bool(groups & old_groups))
        )

    @cached_property
    def in_same_order(self) -> bool:
        """Whether each rank had the same samples in each pass."""
        orders = [{each.order for each in side.fed.values() if each.varies} for side in (self.new, self.old)]
        return bool(orders[0] & orders[1])

    @cached_property
    def difference(self) -> Finding | None:
        if self.are_given_the_same:
            return None
        for name, is_equal in self._loaded.items():
            if not is_equal:
                return Finding("data", name or None, f"{_title(name)} {self._how(name)}")
        if mixed_up := self._mixed_up:
            return Finding("data", mixed_up, f"{_title(mixed_up)} has the same values, for other samples")
        for name, is_equal in self._fed.items():
            # What the trainer makes of equal batches, such as noised images, belongs to the forward pass.
            is_made = self.are_same and (self.new.fed[name].is_float or not self._has_same_passes(name))
            if not (is_equal or is_made):
                return Finding("data", name, f"the model's input {name} differs")
        return None

    def _has_same_passes(self, name: str) -> bool:
        new, old = self.new.fed[name], self.old.fed[name]
        is_random = bool(self.new.draws_before and self.old.draws_before)
        return self.split_alike and sorted(new.shapes) == sorted(old.shapes) and not is_random

    def _how(self, name: str) -> str:
        new, old = self.new.loaded[name], self.old.loaded[name]
        if new.rows != old.rows:
            return f"has {'more' if new.rows > old.rows else 'fewer'} samples"
        others = [
            each for each, is_equal in self._loaded.items() if is_equal and self.new.loaded[each].varies
        ]
        return f"differs, while {others[0]} agrees" if others else "differs"

    @property
    def _mixed_up(self) -> str | None:
        shared = [name for name in self._loaded if name in self.old.loaded and self.new.loaded[name].varies]
        moved = [name for name in shared if self.new.loaded[name].order != self.old.loaded[name].order]
        return moved[0] if 0 < len(moved) < len(shared) else None


def other_fields(new: Fields, old: Fields) -> Finding | None:
    """Find a field that only one side has. A refactor may add or drop one too."""
    if not (new and old) or len(new) == len(old):
        return None
    for ours, theirs, text in ((old, new, "is missing"), (new, old, "is new")):
        for name, field in ours.items():
            if name not in theirs and not any(_are_equal(field, each) for each in theirs.values()):
                return Finding("data", name, f"{_title(name)} {text}")
    return None
