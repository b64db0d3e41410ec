"""Records of the weights, the optimizer's state and the gradients at one moment."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .model import Model
from .records import Records
from .tensors import checksums, local_values, norms, samples


def gradient_of(tensor: Tensor | None) -> Tensor | None:
    return local_values(tensor.grad) if tensor is not None and tensor.is_leaf else None


class Snapshots:
    """Each list in a record has one entry for each of the model's tensors, or null."""

    def __init__(self, model: Model, records: Records) -> None:
        self.model, self.records = model, records
        self._described = 0

    def tensors(self) -> list[Tensor | None]:
        tensors = self.model.tensors()
        if new := self.model.described[self._described :]:
            self.records.write("tensors", tensors=new)
            self._described += len(new)
        return tensors

    def weights(self, *, values: bool = False, state: bool = False, **facts: Any) -> None:
        """Write checksums. `values` adds norms and samples; `state` also frozen and optimizer tensors."""
        tensors, views = self.tensors(), []
        for tensor, described in zip(tensors, self.model.described):
            view = local_values(tensor) if state or not described.get("frozen") else None
            # Inside some of FSDP's contexts a shard is swapped for the whole.
            views.append(view if view is not None and view.numel() == described["size"] else None)
        facts.update(_summary(views, values or state))
        if state:
            kinds = self.model.optimizer_state(tensors).items()
            facts["state"] = {kind: _summary([*map(local_values, each)], True) for kind, each in kinds}
            schedulers = [reference() for reference in self.model.schedulers]
            counts = [getattr(each, "last_epoch", None) for each in schedulers]
            facts["schedulers"] = sorted(count for count in counts if isinstance(count, int))
            facts["statistics"] = self._statistics()
        self.records.write("weights", **facts)

    def _statistics(self) -> dict[str, float]:
        """Return the most batches that a batch norm has counted, and the size of the running means."""
        buffers = [module._buffers for module in self.model.batch_norms()]
        batches, means = (
            [norm or 0 for norm in norms([local_values(each.get(name)) for each in buffers])]
            for name in ("num_batches_tracked", "running_mean")
        )
        return {"batches": max(batches, default=0), "means": sum(means)}

    def gradients(self, *, exact: bool = False, **facts: Any) -> None:
        views = [*map(gradient_of, self.tensors())]
        self.records.write("gradients", norms=norms(views), sums=checksums(views) if exact else [], **facts)


def _summary(views: list[Tensor | None], with_values: bool) -> dict[str, Any]:
    sums = {"sums": checksums(views)}
    return {**sums, "norms": norms(views), "samples": samples(views)} if with_values else sums


class Uncleared:
    """The gradients that an optimizer has used, and that have not been cleared since."""

    def __init__(self, tensors: dict[int, Tensor | None]) -> None:
        self.tensors, self.looked = tensors, False
        self._used = self._norms()

    def _norms(self) -> dict[int, float | None]:
        return dict(zip(self.tensors, norms([*map(gradient_of, self.tensors.values())])))

    def before_backward(self) -> None:
        """Drop those that are clear now. Another network's backward pass may come before they are cleared."""
        now = self._norms()
        kept = [key for key, norm in now.items() if norm and (self.looked or norm == self._used[key])]
        self.tensors, self.looked = {key: self.tensors[key] for key in kept}, True
