"""Records of the weights, the optimizer's state and the gradients at one moment."""

from __future__ import annotations

from typing import Literal

from torch import Tensor

from . import schema
from .model import Model
from .records import Records
from .tensors import checksums, local_values, norms, samples

Moment = Literal["backward", "update", "save", "exit"]


def _gradient_of(tensor: Tensor | None) -> Tensor | None:
    return local_values(tensor.grad) if tensor is not None and tensor.is_leaf else None


def _summary(views: list[Tensor | None], with_values: bool = True) -> schema.Summary:
    if with_values:
        return schema.Summary(checksums(views), norms(views), samples(views))
    return schema.Summary(checksums(views))


class Snapshots:
    def __init__(self, model: Model, records: Records) -> None:
        self.model, self.records = model, records
        self._described = 0
        self._unreadable: set[str] = set()

    def tensors(self) -> list[Tensor | None]:
        """Return the model's tensors by number, after writing the descriptions of any that are new."""
        tensors = self.model.tensors()
        new = self.model.described[self._described :]
        unreadable = {
            name: size for name, size in self.model.unreadable.items() if name not in self._unreadable
        }
        if new or unreadable:
            self.records.write(schema.Tensors(new, unreadable))
            self._described += len(new)
            self._unreadable.update(unreadable)
        return tensors

    def _views(self, tensors: list[Tensor | None], with_frozen: bool) -> list[Tensor | None]:
        views = []
        for tensor, described in zip(tensors, self.model.described):
            view = local_values(tensor) if with_frozen or not described.frozen else None
            # Inside some of FSDP's contexts a shard is swapped for the whole.
            views.append(view if view is not None and view.numel() == described.size else None)
        return views

    def weights(self, when: Moment, updates: int, backwards: int, with_values: bool = False) -> None:
        """Write the checksums of the trainable weights, and `with_values` their norms and samples."""
        found = _summary(self._views(self.tensors(), with_frozen=False), with_values)
        self.records.write(schema.Weights(found.sums, found.norms, found.samples, when, updates, backwards))

    def state(self, when: Moment, updates: int, backwards: int, random: int | None = None) -> None:
        """Write all that a checkpoint should restore."""
        tensors = self.tensors()
        found = _summary(self._views(tensors, with_frozen=True))
        optimizer_state = self.model.optimizer_state(tensors)
        schedules = self.model.schedules()
        record = schema.Weights(
            sums=found.sums,
            norms=found.norms,
            samples=found.samples,
            when=when,
            updates=updates,
            backwards=backwards,
            state={key: _summary([*map(local_values, values)]) for key, values in optimizer_state.items()},
            schedulers=sorted(made for made, _ in schedules),
            schedule_ended=any(total is not None and made >= total for made, total in schedules),
            statistics=self._batch_norm_statistics(),
            random=random,
        )
        self.records.write(record)

    def _batch_norm_statistics(self) -> schema.BatchNormStatistics:
        def norms_of(buffer: str) -> list[float]:
            views = [local_values(module._buffers.get(buffer)) for module in self.model.batch_norms()]
            return [norm or 0 for norm in norms(views)]

        return schema.BatchNormStatistics(
            batches=max(norms_of("num_batches_tracked"), default=0), means=sum(norms_of("running_mean"))
        )

    def gradients(
        self,
        when: Literal["backward", "clip", "step"],
        updates: int,
        backwards: int,
        with_checksums: bool = False,
    ) -> None:
        views = [*map(_gradient_of, self.tensors())]
        sums = checksums(views) if with_checksums else []
        self.records.write(schema.Gradients(when, updates, backwards, norms(views), sums))


class UsedGradients:
    """The gradients that an optimizer has used, and that have not been cleared since."""

    def __init__(self, tensors: dict[int, Tensor | None]) -> None:
        self._tensors, self._seen_again = tensors, False
        self._norms_when_used = self._norms()

    @property
    def uncleared(self) -> list[int]:
        return list(self._tensors) if self._seen_again else []

    def _norms(self) -> dict[int, float | None]:
        return dict(zip(self._tensors, norms([*map(_gradient_of, self._tensors.values())])))

    def drop_cleared(self) -> None:
        """Call this before each backward pass, since another network's may come before the clearing."""
        self._tensors = {
            number: self._tensors[number]
            for number, norm in self._norms().items()
            if norm and (self._seen_again or norm == self._norms_when_used[number])
        }
        self._seen_again = True
