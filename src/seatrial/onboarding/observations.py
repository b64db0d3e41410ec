"""What the probe's observer recorded of each Python program of a test start."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from seatrial.probe import schema
from seatrial.runs.probe import Kind, Process

_LAUNCHER = re.compile(
    r"(?:^|/)(torchrun|accelerate|deepspeed)$|^(torch\.distributed|accelerate|deepspeed)\.[\w.]+$"
)
_TAKES_A_VALUE = ("-W", "-X")


@dataclass(frozen=True)
class Observed:
    """One Python process, with those that it forked."""

    started: schema.ProgramStarted
    processes: list[Process]

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [record for process in self.processes for record in process.all(kind)]

    @property
    def variables(self) -> dict[str, str]:
        return self.started.variables

    @property
    def variables_read(self) -> set[str]:
        return {record.name for record in self.all(schema.VariableRead)}

    @property
    def _script_index(self) -> int:
        words, index = self.started.words, 1
        while index < len(words) - 1 and words[index].startswith("-"):
            index += 2 if words[index] in _TAKES_A_VALUE else 1
        return index

    @property
    def head(self) -> list[str]:
        """Python's own options, and the script or the module."""
        return [word for word in self.started.words[1 : self._script_index + 1] if word != "-u"]

    @property
    def arguments(self) -> list[str]:
        return self.started.words[self._script_index + 1 :]

    @property
    def launcher(self) -> str | None:
        """The name of the launcher that this process is, if it is one."""
        match = _LAUNCHER.search(self.head[-1]) if self.head else None
        return match and (match[1] or match[2]).replace("torch.distributed", "torchrun")

    @cached_property
    def modules(self) -> set[str]:
        return {file for record in self.all(schema.ModulesLoaded) for file in record.files}

    def uses(self, package: str) -> bool:
        return any(file.endswith(f"/{package}/__init__.py") for file in self.modules)


def programs_in(processes: list[Process]) -> list[Observed]:
    """Group forked processes with the program that forked them. The program that began first is first."""
    families = defaultdict(list)
    for process in processes:
        if header := process.first(schema.Header):
            families[header.program].append(process)
    programs = [
        Observed(started, [process, *(child for child in family if child is not process)])
        for family in families.values()
        for process in family
        if (started := process.first(schema.ProgramStarted))
    ]
    return sorted(programs, key=lambda program: program.started.time)


def find_trainer(programs: list[Observed]) -> Observed | None:
    """Return the first rank, or the program that started the ranks itself."""
    candidates = [
        each
        for each in programs
        if each.head and not each.launcher and "-c" not in each.head
        if {each.variables.get(name, "0") for name in ("RANK", "LOCAL_RANK")} == {"0"}
    ]
    pids = {each.started.pid for each in candidates}

    def likelihood(program: Observed) -> tuple[float, ...]:
        trained = bool(program.all(schema.TrainingBegan))
        return "RANK" in program.variables, trained, program.started.parent not in pids, program.started.time

    return max(candidates, key=likelihood, default=None)
