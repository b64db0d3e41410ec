"""What the supervisor and the node agents tell each other: orders, lines in job.err, a file for each node."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = 1
_STATUS = re.compile(r"\[seatrial task (\d+) on (\S+)\] (preparing|ready) at port (\d+)")
_EXIT = re.compile(r"\[seatrial task (\d+) on (\S+)\] exit code (-?\d+)")


class Gpu(NamedTuple):
    name: str
    memory: int | None
    capability: str


class Sample(NamedTuple):
    time: float
    utilisation: list[int | None]
    memory: list[int | None]


class LoaderWait(NamedTuple):
    """How often a process's main thread has been sampled (`looks`), and found inside a DataLoader."""

    time: float
    process: str
    looks: int
    waiting: int


class Stack(NamedTuple):
    rank: int
    node: str
    text: str
    """Empty if the process did not answer."""


class TaskExit(NamedTuple):
    task: int
    node: str
    code: int

    def line(self) -> bytes:
        return f"\n[seatrial task {self.task} on {self.node}] exit code {self.code}\n".encode()


class TaskStatus(NamedTuple):
    """An agent's state before its trainer starts."""

    task: int
    node: str
    status: str
    """`preparing`, and then `ready`."""
    port: int = 0
    """One that is free on the node."""

    def line(self) -> bytes:
        return f"\n[seatrial task {self.task} on {self.node}] {self.status} at port {self.port}\n".encode()


class GoOrder(NamedTuple):
    """The supervisor's order to start the trainer. It travels on the agents' standard input alone."""

    address: str
    port: int
    checkpoint: str | None
    service_token: str


def parse_status(line: str) -> TaskStatus | None:
    match = _STATUS.search(line)
    return TaskStatus(int(match[1]), match[2], match[3], int(match[4])) if match else None


def parse_exit(line: str) -> TaskExit | None:
    match = _EXIT.search(line)
    return TaskExit(int(match[1]), match[2], int(match[3])) if match else None


@dataclass
class NodeReport:
    name: str = ""
    gpus: list[Gpu] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    stack_replies: int = 0
    waits: list[LoaderWait] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """All that the agent found out about the node."""

    def peak_memory(self) -> list[int]:
        return [max((s.memory[i] or 0 for s in self.samples), default=0) for i in range(len(self.gpus))]


def append(path: Path, **event: Any) -> None:
    # Opened for each event: NFS shows a write to other hosts once the file is closed.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        os.write(descriptor, json.dumps(event).encode() + b"\n")
    finally:
        os.close(descriptor)


def read_node(path: Path) -> NodeReport:
    report = NodeReport()
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            event = json.loads(line)
        except ValueError:
            continue
        if "node" in event:
            report.name, report.gpus = event["node"], [Gpu(*gpu) for gpu in event["gpus"]]
            report.facts = event
        elif "waits" in event:
            report.waits += [LoaderWait(*wait) for wait in event["waits"]]
        elif "sample" in event:
            report.samples.append(Sample(*event["sample"]))
        elif "stacks" in event:
            report.stacks += [Stack(*stack) for stack in event["stacks"]]
            report.stack_replies += 1
    return report
