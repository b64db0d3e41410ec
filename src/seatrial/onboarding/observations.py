"""Reading what the observer wrote in each of a trial's Python processes."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Event = dict[str, Any]

_LAUNCHER = re.compile(
    r"(?:^|/)(torchrun|accelerate|deepspeed)$|^(torch\.distributed|accelerate|deepspeed)\.[\w.]+$"
)
_TAKES_A_VALUE = ("-W", "-X")


@dataclass(frozen=True)
class Observed:
    """One Python process, with those that it forked."""

    events: defaultdict[str, list[Event]]

    @property
    def start(self) -> Event:
        return self.events["start"][0]

    @property
    def variables(self) -> dict[str, str]:
        return dict(self.start["variables"])

    @property
    def _script_index(self) -> int:
        words, index = self.start["words"], 1
        while index < len(words) - 1 and words[index].startswith("-"):
            index += 2 if words[index] in _TAKES_A_VALUE else 1
        return index

    @property
    def head(self) -> list[str]:
        """Python's own options, and the script or the module."""
        return [word for word in self.start["words"][1 : self._script_index + 1] if word != "-u"]

    @property
    def arguments(self) -> list[str]:
        return list(self.start["words"][self._script_index + 1 :])

    @property
    def launcher(self) -> str | None:
        """The name of the launcher that this process is, if it is one."""
        match = _LAUNCHER.search(self.head[-1]) if self.head else None
        return match and (match[1] or match[2]).replace("torch.distributed", "torchrun")

    @property
    def modules(self) -> set[str]:
        return {file for event in self.events["modules"] for file in event["files"]}

    def uses(self, package: str) -> bool:
        return any(file.endswith(f"/{package}/__init__.py") for file in self.modules)


def read_observed(folder: Path) -> list[Observed]:
    """Return the processes in the order in which they started."""
    found = []
    for path in folder.glob("*.jsonl"):
        events: defaultdict[str, list[Event]] = defaultdict(list)
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # the process was killed while it wrote
                event = json.loads(line)
                events[event["event"]].append(event)
        found += [Observed(events)] if events["start"] else []
    return sorted(found, key=lambda process: process.start["time"])


def find_trainer(processes: list[Observed], trained: set[int]) -> Observed | None:
    """Return the first rank, or the process that started the ranks itself. `trained` has process ids."""
    programs = [
        each
        for each in processes
        if each.head and not each.launcher and "-c" not in each.head
        if {each.variables.get(name, "0") for name in ("RANK", "LOCAL_RANK")} == {"0"}
    ]
    ids = {each.start["pid"] for each in programs}
    return max(
        programs,
        key=lambda each: (
            "RANK" in each.variables,
            each.start["pid"] in trained,
            each.start["parent"] not in ids,
            each.start["time"],
        ),
        default=None,
    )
