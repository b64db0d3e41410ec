"""Reading what the probe wrote in each of a trainer's processes."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from seatrial.files import refresh
from seatrial.records import Record

Event = dict[str, Any]


class ProbeOptions(Record):
    training: bool
    """Whether to watch torch. Otherwise only the start and the exit of each rank are written."""
    stop: int | None = None
    """The last update that is expected."""
    saves: bool = False
    """Whether to write the whole state at each save, for the resume check."""
    overwrite_pause: float = 0
    """The least seconds between the first two saves, in which a file that is saved over can be copied."""
    resumed: bool = False
    same_batch: str | None = None
    """The folder of the batches that every rank is to get."""


@dataclass
class Process:
    events: defaultdict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    """By kind, oldest first."""

    def _about(self, name: str) -> Any:
        known = [*self.events["training"], *self.events["process"]]
        return next((event[name] for event in known if event.get(name) is not None), None)

    @property
    def rank(self) -> int:
        return int(self._about("rank") or 0)

    @property
    def world(self) -> int:
        return int(self._about("world") or 1)

    @property
    def node(self) -> str | None:
        node: str | None = self._about("node")
        return node

    def _count(self, name: str) -> int:
        kinds = ("count", "update", "weights", "gradients", "save")
        return max((int(event[name]) for kind in kinds for event in self.events[kind]), default=0)

    @cached_property
    def updates(self) -> int:
        """Each record counts the updates before it."""
        return max(self._count("updates"), *(event["updates"] + 1 for event in self.events["update"][-1:]), 0)

    @cached_property
    def backwards(self) -> int:
        return max(self._count("backwards"), *(event["number"] for event in self.events["backward"][-1:]), 0)

    @cached_property
    def traits(self) -> set[str]:
        passes = self.events["backward"]
        found = {event["name"] for event in self.events["trait"]}
        found |= {trait for event in passes for trait in event["traits"] if trait != "rollout"}
        # A validation also runs the model without gradients, but not before every step.
        rollouts = sum("rollout" in event["traits"] for event in passes[1:])
        return found | ({"rollout"} if rollouts >= 2 else set())

    @property
    def samples_actions(self) -> bool:
        """Tell whether it looks like reinforcement learning."""
        return bool(self.traits & {"sampling", "rollout"})

    @cached_property
    def tensors(self) -> dict[str, Event]:
        return {each["name"]: each for event in self.events["tensors"] for each in event["tensors"]}

    def by_name(self, values: list[Any] | None) -> dict[str, Any]:
        """Return a record's list for the tensors as a mapping, without those that were not read."""
        pairs = zip(self.tensors, values or [], strict=False)
        return {name: value for name, value in pairs if value is not None}

    @cached_property
    def start(self) -> Event:
        """The weights before any update."""
        return next((event for event in self.events["weights"] if "samples" in event), {})

    def starts_constant(self, name: str) -> bool:
        return name in self._constant

    @cached_property
    def _constant(self) -> set[str]:
        return {name for name, few in self.by_name(self.start.get("samples")).items() if len(set(few)) == 1}

    @cached_property
    def moved(self) -> set[str]:
        """The tensors that were seen to change."""
        first: dict[str, int] = {}
        sums = (pair for event in self.events["weights"] for pair in self.by_name(event["sums"]).items())
        return {name for name, value in sums if first.setdefault(name, value) != value}

    @property
    def losses(self) -> list[float]:
        """What the first backward passes were called on."""
        return [event["loss"] for event in self.events["backward"] if event["loss"] is not None]

    def has_losses_of(self, other: "Process") -> bool:
        """Compare the passes that both have recorded: a rank that saves records more than its peers."""
        mine, theirs = (
            {event["number"]: event["loss"] for event in each.events["backward"] if event["loss"] is not None}
            for each in (self, other)
        )
        both = mine.keys() & theirs.keys()
        return bool(both) and all(math.isclose(mine[n], theirs[n], rel_tol=1e-6) for n in both)

    @property
    def rates(self) -> dict[int, list[float | None]]:
        """Each group's learning rate, by the number of updates before."""
        return {event["updates"]: event["rates"] for event in self.events["update"]}


def _events(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        for line in file:
            try:
                yield json.loads(line)
            except ValueError:  # the process was killed while it wrote
                return


def read_processes(folder: Path, first_rank_only: bool = False) -> list[Process]:
    refresh(folder)
    processes = []
    for path in sorted(folder.glob("*.jsonl")):
        process = Process()
        for event in _events(path):
            process.events[event["event"]].append(event)
            if first_rank_only and process.rank:
                break
        else:
            processes.append(process)
    return processes


def training_ranks(processes: list[Process]) -> list[Process]:
    """Return the process that trained for each rank, in order. A rank may have had short-lived others."""
    trained = sorted((each for each in processes if each.events["training"]), key=lambda each: each.backwards)
    world = max((each.world for each in trained), default=0)
    return [each for _, each in sorted({each.rank: each for each in trained if each.world == world}.items())]


def read_ranks(folder: Path, first_only: bool = False) -> list[Process]:
    return training_ranks(read_processes(folder, first_only))
