"""Reading what the probe wrote in each of a trainer's processes. `probe/schema.py` defines the records."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from seatrial import owned
from seatrial.files import refresh
from seatrial.probe import schema

Kind = TypeVar("Kind", bound=schema.Event)
Value = TypeVar("Value")

_LEAST_ROLLOUTS = 2
"""A validation also runs the model without gradients, but not before several steps in a row."""


def save_options(folder: Path, options: schema.Options) -> None:
    """Tell the probe that will write to `folder` what to watch."""
    owned.write(folder / "options.json", json.dumps({"format": schema.FORMAT, **asdict(options)}))


class Process:
    """The records of one process, and what follows from them."""

    def __init__(self, records: Iterable[schema.Event] = (), last_active: float = 0.0) -> None:
        self.last_active = last_active
        """When it last wrote a record of its work, in seconds since the epoch."""
        self.names_of_several_stages: set[str] = set()
        """The names under which pipeline stages each have a tensor of their own."""
        self._by_kind: defaultdict[type[schema.Event], list[Any]] = defaultdict(list)
        for record in records:
            self._by_kind[type(record)].append(record)

    def all(self, kind: type[Kind]) -> list[Kind]:
        """Return the records of one kind, oldest first."""
        return self._by_kind[kind]

    def first(self, kind: type[Kind]) -> Kind | None:
        return next(iter(self.all(kind)), None)

    def last(self, kind: type[Kind]) -> Kind | None:
        return next(reversed(self.all(kind)), None)

    @property
    def _places(self) -> list[schema.TrainingBegan | schema.Header]:
        """What torch.distributed says of the process comes before what its environment says."""
        return [*self.all(schema.TrainingBegan), *self.all(schema.Header)]

    @property
    def rank(self) -> int:
        return next((place.rank for place in self._places if place.rank is not None), 0)

    @property
    def world(self) -> int:
        return next((place.world for place in self._places if place.world), 1)

    @property
    def node(self) -> str | None:
        header = self.first(schema.Header)
        return header.node if header else None

    @property
    def _counts(self) -> list[schema.Count | schema.Update | schema.Weights | schema.Gradients | schema.Save]:
        return [
            *self.all(schema.Count),
            *self.all(schema.Update),
            *self.all(schema.Weights),
            *self.all(schema.Gradients),
            *self.all(schema.Save),
        ]

    @cached_property
    def updates(self) -> int:
        """The number of updates begun."""
        last = self.last(schema.Update)
        return max([last.updates + 1 if last else 0, *(record.updates for record in self._counts)])

    @cached_property
    def backwards(self) -> int:
        """The number of backward passes begun."""
        last = self.last(schema.Backward)
        return max([last.number if last else 0, *(record.backwards for record in self._counts)])

    @cached_property
    def traits(self) -> set[schema.Trait]:
        passes = self.all(schema.Backward)
        found = {record.name for record in self.all(schema.TraitSeen)}
        found.update(trait for record in passes for trait in record.traits)
        if sum("rollout" in record.traits for record in passes[1:]) < _LEAST_ROLLOUTS:
            found.discard("rollout")
        return found

    @property
    def samples_actions(self) -> bool:
        """Tell whether it looks like reinforcement learning."""
        return bool(self.traits & {"sampling", "rollout"})

    @cached_property
    def tensor_info(self) -> dict[str, schema.TensorInfo]:
        """The tensors that could be read, by name, in the order of the records' lists."""
        return {tensor.name: tensor for tensor in map(self._named_by_stage, self.described)}

    @property
    def described(self) -> list[schema.TensorInfo]:
        """The tensors as the probe named them."""
        return [tensor for record in self.all(schema.Tensors) for tensor in record.tensors]

    def _named_by_stage(self, tensor: schema.TensorInfo) -> schema.TensorInfo:
        if tensor.stage is None or (tensor.master_of or tensor.name) not in self.names_of_several_stages:
            return tensor
        suffix = f" of stage {tensor.stage}"
        return replace(
            tensor, name=tensor.name + suffix, master_of=tensor.master_of and tensor.master_of + suffix
        )

    @cached_property
    def unreadable(self) -> dict[str, int]:
        """The whole size of each trainable parameter that could never be read on this rank, by name."""
        sizes = {
            name: size for record in self.all(schema.Tensors) for name, size in record.unreadable.items()
        }
        read = {tensor.name for tensor in self.described}
        return {name: size for name, size in sizes.items() if name not in read}

    def by_name(self, values: Sequence[Value | None] | None) -> dict[str, Value]:
        """Return one of a record's lists by the tensors' names, without those that were not read."""
        pairs = zip(self.tensor_info, values or [], strict=False)
        return {name: value for name, value in pairs if value is not None}

    @cached_property
    def initial_weights(self) -> schema.Weights:
        """The weights before any update, with norms and samples. Empty if they were not seen."""
        with_values = (record for record in self.all(schema.Weights) if record.samples is not None)
        return next(with_values, schema.Weights())

    def starts_constant(self, name: str) -> bool:
        """Tell whether all sampled values of a tensor start the same, as those of a bias of zeros do."""
        return name in self._constant

    @cached_property
    def _constant(self) -> set[str]:
        samples = self.by_name(self.initial_weights.samples)
        return {name for name, values in samples.items() if len(set(values)) == 1}

    @cached_property
    def moved(self) -> set[str]:
        """The tensors that were seen to change."""
        first: dict[str, int] = {}
        sums = (pair for record in self.all(schema.Weights) for pair in self.by_name(record.sums).items())
        return {name for name, checksum in sums if first.setdefault(name, checksum) != checksum}

    def with_gradient(self, *moments: str) -> set[str]:
        """Return the tensors that had a gradient other than zero at one of these moments, or at any."""
        records = (each for each in self.all(schema.Gradients) if each.when in moments or not moments)
        return {name for record in records for name, norm in self.by_name(record.norms).items() if norm}

    @property
    def _loss_by_pass(self) -> dict[int, float]:
        return {record.number: record.loss for record in self.all(schema.Backward) if record.loss is not None}

    @property
    def losses(self) -> list[float]:
        """The values on which the recorded backward passes were called."""
        return list(self._loss_by_pass.values())

    def has_losses_of(self, other: "Process") -> bool:
        """Compare the passes that both have recorded: a rank that saves records more than its peers."""
        mine, theirs = self._loss_by_pass, other._loss_by_pass
        both = mine.keys() & theirs.keys()
        return bool(both) and all(math.isclose(mine[n], theirs[n], rel_tol=1e-6) for n in both)

    @property
    def learning_rates(self) -> dict[int, list[float | None]]:
        """Each parameter group's learning rate, by the number of updates before."""
        return {record.updates: record.rates for record in self.all(schema.Update)}


@cache
def _validator(kind: str) -> TypeAdapter[schema.Event]:
    return TypeAdapter(schema.KINDS[kind])


def _read_lines(path: Path) -> Iterator[tuple[schema.Event, float]]:
    """Yield each record with the time of its writing. A damaged one ends the file, as a Fault."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # the process is still writing, or was killed while it wrote
                return
            try:
                fields = json.loads(line)
                if (kind := fields["event"]) in schema.KINDS:
                    yield _validator(kind).validate_python(fields), float(fields["time"])
            except (ValueError, KeyError, TypeError):
                yield schema.Fault(f"line {number} of {path.name} is damaged"), 0.0
                return


def _read_process(path: Path, first_rank_only: bool) -> Process | None:
    records, last_active = [], 0.0
    for record, time in _read_lines(path):
        if first_rank_only and isinstance(record, schema.Header | schema.TrainingBegan) and record.rank:
            return None
        records.append(record)
        if not isinstance(record, schema.Exited | schema.FlightRecord):
            last_active = max(last_active, time)
    return Process(records, last_active)


def read_processes(folder: Path, first_rank_only: bool = False) -> list[Process]:
    refresh(folder)
    processes = (_read_process(path, first_rank_only) for path in sorted(folder.glob("*.jsonl")))
    return [process for process in processes if process]


def training_ranks(processes: list[Process]) -> list[Process]:
    """Return the process that trained for each rank, in order. A rank may have had short-lived others."""
    trained = [process for process in processes if process.all(schema.TrainingBegan)]
    world = max((process.world for process in trained), default=0)
    busiest_last = sorted(trained, key=lambda process: process.backwards)
    by_rank = {process.rank: process for process in busiest_last if process.world == world}
    ranks = [by_rank[rank] for rank in sorted(by_rank)]
    staged = {(each.name, each.stage) for rank in ranks for each in rank.described if each.stage is not None}
    repeated = {name for name, stages in Counter(name for name, _ in staged).items() if stages > 1}
    for process in ranks:
        process.names_of_several_stages = repeated
    return ranks


def read_ranks(folder: Path, first_only: bool = False) -> list[Process]:
    return training_ranks(read_processes(folder, first_only))
