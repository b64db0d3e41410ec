"""Records of the weights and the gradients at one moment, by which `updates` and `replicas` judge."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple

from torch import Tensor

from . import schema
from .model import Model
from .model_tensor import ModelTensor
from .pieces import Piece, is_dtensor
from .records import Records
from .tensors import checksums, local_values, norms, samples

Moment = Literal["backward", "update", "save", "exit"]


def _flat(piece: Piece | None) -> Tensor | None:
    return local_values(piece.tensor) if piece else None


class _Entry(NamedTuple):
    """One entry in the records' lists: a tensor of the model, or its master copy."""

    tensor: ModelTensor
    is_master: bool = False

    @property
    def name(self) -> str:
        return schema.master_name(self.tensor.name) if self.is_master else self.tensor.name

    @property
    def is_optimized(self) -> bool:
        return self.tensor.holder is not None and self.is_master == self.tensor.has_master

    def values(self) -> Piece | None:
        return self.tensor.master() if self.is_master else self.tensor.weight()

    def gradient(self) -> Piece | None:
        return self.tensor.gradient() if self.is_master else self.tensor.accumulated()

    def describe(self, piece: Piece) -> schema.TensorInfo:
        tensor, place = self.tensor, piece.place
        holder = tensor.holder if self.is_optimized else None
        is_part = piece.size < tensor.size or (place.block is None and tensor.root is not None)
        return schema.TensorInfo(
            name=self.name,
            size=piece.size,
            dtype=str(piece.tensor.dtype).removeprefix("torch."),
            root=None if self.is_master else tensor.root,
            optimizer=holder.optimizer if holder else None,
            group=holder.group if holder else None,
            frozen=tensor.frozen,
            evaluating=tensor.evaluating,
            shard=is_part or is_dtensor(tensor.parameter),
            copies=place.copies,
            own_gradient=tensor.own_gradient,
            whole_size=tensor.size if tensor.size > piece.size else None,
            master_of=tensor.name if self.is_master else None,
            position=place.position,
            presumed=place.presumed or None,
            stage=tensor.stage,
        )


def _summary(views: list[Tensor | None], with_values: bool = True) -> schema.Summary:
    if with_values:
        return schema.Summary(checksums(views), norms(views), samples(views))
    return schema.Summary(checksums(views))


class Snapshots:
    def __init__(self, model: Model, records: Records) -> None:
        self.model, self.records = model, records
        self._described: dict[str, schema.TensorInfo] = {}
        """In the order of the records' lists."""
        self._unreadable: set[str] = set()

    def _entries(self) -> list[_Entry | None]:
        """Return the entries in the order of the records' lists, after describing any that are new."""
        tensors = self.model.tensors()
        entries = [*map(_Entry, tensors), *(_Entry(each, True) for each in tensors if each.has_master)]
        new, unreadable = [], {}
        for entry in entries:
            known = self._described.get(entry.name)
            if known and (known.optimizer is not None or not entry.is_optimized):
                continue
            if piece := entry.values():
                new.append(entry.describe(piece))
            elif not known and entry.name not in self._unreadable and _is_missed(entry):
                unreadable[entry.name] = entry.tensor.size
        if new or unreadable:
            self.records.write(schema.Tensors(new, unreadable))
            self._described.update({each.name: each for each in new})
            self._unreadable.update(unreadable)
        by_name = {entry.name: entry for entry in entries}
        return [by_name.get(name) for name in self._described]

    def _views(self, entries: list[_Entry | None]) -> list[Tensor | None]:
        views = []
        for entry, described in zip(entries, self._described.values()):
            view = _flat(entry.values()) if entry and not described.frozen else None
            # Some frameworks swap a shard for the whole now and then.
            views.append(view if view is not None and view.numel() == described.size else None)
        return views

    def used_by(self, optimizer: int) -> dict[int, ModelTensor]:
        """Return the model's tensors whose gradients an optimizer uses, by their place in the lists."""
        entries = enumerate(self._entries())
        of_model = {n: each.tensor for n, each in entries if each and not each.is_master}
        # They are kept until the next pass, and must not keep alive an optimizer that the trainer drops.
        of_model = {n: replace(each, optimizers=()) for n, each in of_model.items() if each.root is not None}
        used = {n: each for n, each in of_model.items() if each.holder and each.holder.optimizer == optimizer}
        # It may hold partitions or copies that could not be told apart.
        if not used and len(self.model.optimizers) == 1:
            return of_model
        return used

    def weights(self, when: Moment, updates: int, backwards: int, with_values: bool = False) -> None:
        """Write the checksums of the trainable weights, and `with_values` their norms and samples."""
        found = _summary(self._views(self._entries()), with_values)
        self.records.write(schema.Weights(found.sums, found.norms, found.samples, when, updates, backwards))

    def gradients(
        self,
        when: Literal["backward", "clip", "step"],
        updates: int,
        backwards: int,
        with_checksums: bool = False,
    ) -> None:
        views = [_flat(each.gradient()) if each else None for each in self._entries()]
        sums = checksums(views) if with_checksums else []
        self.records.write(schema.Gradients(when, updates, backwards, norms(views), sums))


def _is_missed(entry: _Entry) -> bool:
    """Tell whether a tensor that cannot be read may be trained. A model on the meta device is only a plan."""
    tensor = entry.tensor
    return bool(tensor.size) and not (entry.is_master or tensor.frozen or tensor.parameter.is_meta)


class UsedGradients:
    """The gradients that an optimizer has used, and that have not been cleared since."""

    def __init__(self, tensors: dict[int, ModelTensor]) -> None:
        self._tensors, self._seen_again = tensors, False
        self._norms_when_used = self._norms()

    @property
    def uncleared(self) -> list[int]:
        return list(self._tensors) if self._seen_again else []

    def _norms(self) -> dict[int, float | None]:
        gradients = [_flat(tensor.accumulated()) for tensor in self._tensors.values()]
        return dict(zip(self._tensors, norms(gradients)))

    def drop_cleared(self) -> None:
        """Call this before each backward pass, since another network's may come before the clearing."""
        self._tensors = {
            number: self._tensors[number]
            for number, norm in self._norms().items()
            if norm and (self._seen_again or norm == self._norms_when_used[number])
        }
        self._seen_again = True
