"""The data that each rank trained on, from the records of its loaders or else of its model's inputs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from typing import TypeVar

from seatrial.probe.schema import Backward, Batch, Draws, IndexedDataset, WorkerGenerators
from seatrial.runs.probe import Process

Item = TypeVar("Item")
Stream = tuple[tuple[Hashable, ...], ...]
"""For each batch, what tells it from others: one entry for each loader, or for each input of the model."""

FEWEST_BATCHES = 2
"""How many batches a rank must show. Ranks may share a single batch for warming up."""


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def passes_spanned(batches: list[Batch]) -> int:
    return len({batch.backwards for batch in batches})


@dataclass(frozen=True)
class Epoch:
    batches: list[Batch]
    draws: list[Draws]

    @property
    def feeds_training(self) -> bool:
        """Tell whether training went on between its batches, as it does not in an evaluation."""
        return passes_spanned(self.batches) > 1 or len(self.draws) > 1

    @property
    def indices(self) -> list[list[int]]:
        return [batch for record in self.draws for batch in record.indices]


@dataclass(frozen=True)
class Loader:
    """A DataLoader of one rank that feeds the training."""

    epochs: list[Epoch]
    draws: list[Draws]
    dataset: IndexedDataset | None
    generators: WorkerGenerators | None

    @property
    def first_batch(self) -> Batch:
        return self.epochs[0].batches[0]

    @property
    def digests(self) -> list[int]:
        return [batch.digest for epoch in self.epochs for batch in epoch.batches]

    @property
    def indices(self) -> list[tuple[int, ...]]:
        return [tuple(batch) for epoch in self.epochs for batch in epoch.indices]


def training_loaders(rank: Process) -> list[Loader]:
    datasets = {record.loader: record for record in rank.all(IndexedDataset)}
    generators = {record.loader: record for record in rank.all(WorkerGenerators)}
    found = []
    for batches in grouped(rank.all(Batch), lambda batch: batch.loader):
        number = batches[0].loader
        draws = [record for record in rank.all(Draws) if record.loader == number]
        epochs = [
            Epoch(alike, [record for record in draws if record.epoch == alike[0].epoch])
            for alike in grouped(batches, lambda batch: batch.epoch)
        ]
        # A peek at a batch, which one rank alone may take, would put the ranks' streams out of step.
        if epochs := list(dropwhile(lambda epoch: not epoch.feeds_training, epochs)):
            found.append(Loader(epochs, draws, datasets.get(number), generators.get(number)))
    return found


def model_inputs(rank: Process) -> Stream:
    """Return what went into the model in each recorded pass."""
    return tuple(tuple(digest for digest, _ in each.inputs) for each in rank.all(Backward) if each.inputs)


def _side_by_side(loaders: Iterable[Sequence[Hashable]]) -> Stream:
    return tuple(zip(*loaders, strict=False))


def sharing(streams: dict[Process, Stream]) -> list[list[Process]]:
    """Group the ranks that have the same batches, as far as all were seen. The largest group is first."""
    length = min(map(len, streams.values()), default=0)
    return sorted(grouped(streams, lambda rank: streams[rank][:length]), key=len, reverse=True)


@dataclass(frozen=True)
class Streams:
    """Of the ranks that split one model or one sequence, some may have a loader and the others none."""

    ranks: list[Process]
    groups: int
    """The number of data-parallel groups."""

    @cached_property
    def loaders(self) -> dict[Process, list[Loader]]:
        """Only the ranks that have any."""
        return {rank: loaders for rank in self.ranks if (loaders := training_loaders(rank))}

    @property
    def are_from_loaders(self) -> bool:
        """With fewer loaders than groups, one rank may load for all and hand out the parts."""
        return len(self.loaders) >= min(self.groups, len(self.ranks))

    @cached_property
    def of_contents(self) -> dict[Process, Stream]:
        """The digests of the batches, for each rank on which enough were seen."""
        if self.are_from_loaders:
            found = {
                rank: _side_by_side(loader.digests for loader in loaders)
                for rank, loaders in self.loaders.items()
            }
        else:
            found = {rank: model_inputs(rank) for rank in self.ranks}
            # All that a later stage of a pipeline gets from outside may be positions and a causal mask.
            found = {rank: stream for rank, stream in found.items() if len(set(stream)) > 1} or found
        return {rank: stream for rank, stream in found.items() if len(stream) >= FEWEST_BATCHES}

    @cached_property
    def of_indices(self) -> dict[Process, Stream]:
        """The samplers' indices. Empty unless every loader has them."""
        found = {
            rank: _side_by_side(loader.indices for loader in loaders)
            for rank, loaders in self.loaders.items()
        }
        return found if all(len(stream) >= FEWEST_BATCHES for stream in found.values()) else {}
