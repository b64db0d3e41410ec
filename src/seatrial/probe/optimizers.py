"""The tensors that optimizers hold, and which of the model's values they stand for."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .model_tensor import Holder, ModelTensor
from .pieces import Place, Span, local_tensor
from .tensors import samples

_Memory = tuple[Any, Any, int]


def _memory_of(tensor: Tensor) -> tuple[_Memory, range] | None:
    """Return the storage of a contiguous tensor, and the elements of it that the tensor takes."""
    values = local_tensor(tensor)
    if values is None or not values.is_contiguous():
        return None
    first = int(values.storage_offset())
    return (values.device, values.dtype, values.untyped_storage().data_ptr()), range(
        first, first + values.numel()
    )


class Held:
    """What the optimizers hold at one moment, by the tensors' ids."""

    def __init__(self, optimizers: Iterable[tuple[int, Any]]) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.holders: dict[int, Holder] = {}
        self._first_groups: dict[int, Holder] = {}
        self._by_memory: dict[_Memory, list[tuple[Tensor, range]]] | None = None
        groups = 0
        for number, optimizer in optimizers:
            self._first_groups[id(optimizer)] = Holder(number, groups)
            groups += len(optimizer.param_groups)
            for place, group in enumerate(optimizer.param_groups):
                for tensor in group["params"]:
                    self.add(optimizer, place, tensor)

    def add(self, optimizer: Any, group: int, tensor: Tensor) -> None:
        if first := self._first_groups.get(id(optimizer)):
            self.keep(tensor, first._replace(group=first.group + group))

    def keep(self, tensor: Tensor, holder: Holder) -> None:
        self.tensors.setdefault(id(tensor), tensor)
        self.holders.setdefault(id(tensor), holder)

    def span_over(self, view: Tensor, place: Place) -> Span | None:
        """Find a held tensor that shares memory with `view`: a flat buffer around it, or a slice of it."""
        if self._by_memory is None:
            self._by_memory = defaultdict(list)
            for tensor in self.tensors.values():
                if memory := _memory_of(tensor):
                    self._by_memory[memory[0]].append((tensor, memory[1]))
        if (memory := _memory_of(view)) is None:
            return None
        storage, own = memory
        for tensor, other in self._by_memory.get(storage, ()):
            if shared := range(max(own.start, other.start), min(own.stop, other.stop)):
                within = range(shared.start - other.start, shared.stop - other.start)
                return Span(tensor, place.from_value(shared.start - own.start), within)
        return None


class MasterCopies:
    """Pairs an optimizer's own tensors with parameters, where no framework says which copies which.

    A master copy has the parameter's shape, another type or device, and its values but for rounding. That is
    tested once, when the copy is first seen. Among parameters that start alike, the order decides.
    """

    def __init__(self) -> None:
        self._tested: dict[int, weakref.ref[Tensor]] = {}
        self._by_name: dict[str, weakref.ref[Tensor]] = {}

    def of(self, name: str) -> Tensor | None:
        return self._by_name[name]() if name in self._by_name else None

    def pair(self, unheld: list[ModelTensor], loose: list[Tensor]) -> None:
        new = [each for each in loose if id(each) not in self._tested or self._tested[id(each)]() is not each]
        self._tested.update({id(each): weakref.ref(each) for each in new})
        waiting: dict[Any, list[ModelTensor]] = defaultdict(list)
        # A teacher may start as the student does, but gets no gradient.
        for each in sorted(unheld, key=lambda each: not each.accumulated()) if new else ():
            waiting[each.parameter.shape].append(each)
        for master in new:
            alike = waiting[master.shape]
            number = next((n for n, each in enumerate(alike) if _is_copy(master, each.parameter)), None)
            if number is not None:
                self._by_name[alike.pop(number).name] = weakref.ref(master)


def _is_copy(master: Tensor, parameter: Tensor) -> bool:
    mine, theirs = local_tensor(master), local_tensor(parameter)
    if mine is None or theirs is None or (mine.dtype, mine.device) == (theirs.dtype, theirs.device):
        return False
    rounded, original = samples([mine.reshape(-1), theirs.reshape(-1)], through=theirs.dtype)
    return rounded == original
