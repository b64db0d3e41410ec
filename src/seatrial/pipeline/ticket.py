"""What one Snakemake command hands to its jobs: a folder with the frozen plan and their messages."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from seatrial.files import write_atomic
from seatrial.plan.matrix import Plan
from seatrial.records import Record


class Order(Record):
    plan: Plan
    trains: bool
    """False for a command that only stages."""
    owner: int


@dataclass(frozen=True)
class Ticket:
    folder: Path

    def issue(self, plan: Plan, trains: bool) -> None:
        Order(plan=plan, trains=trains, owner=os.getpid()).save(self.folder / "order.json")

    @cached_property
    def order(self) -> Order:
        return Order.load(self.folder / "order.json")

    @property
    def plan(self) -> Plan:
        return self.order.plan

    def interrupt(self) -> None:
        with suppress(OSError):
            (self.folder / "interrupted").touch()

    def interrupted(self) -> bool:
        """Whether the user pressed Ctrl-C. If Snakemake is gone, exit: the next command takes the jobs."""
        if (self.folder / "interrupted").exists():
            return True
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(self.order.owner).status() != psutil.STATUS_ZOMBIE:
                return False
        raise SystemExit(1)

    def leave(self, kind: str, name: str, text: str) -> None:
        write_atomic(self.folder / kind / name, text)

    def left(self, kind: str) -> dict[str, str]:
        return {path.name: path.read_text() for path in sorted(self.folder.glob(f"{kind}/[!.]*"))}
