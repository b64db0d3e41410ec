"""A job's folder on the shared storage, through which the pipeline and the keepers tell each other things."""

import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from seatrial import owned
from seatrial.files import refresh
from seatrial.records import Frozen, Record

KEEPER = "seatrial.job.keeper.main"
STOP_SECONDS = 45
"""How long a keeper lets the job's command stop, before it kills all that is left on its node."""
HEARTBEAT_SECONDS = 8
"""A first keeper that has not touched its heartbeat file for this long may be gone."""


class Order(Record):
    """What was submitted."""

    command: list[str]
    nodes: int
    minutes: int
    join_seconds: float
    """How long a keeper waits for the others."""
    lost_seconds: float
    place: dict[str, str]
    """Where the back end sent the job, since the config may change while it runs."""


class Member(Record):
    """Where a keeper listens."""

    node: str
    address: str
    port: int


class Started(Record):
    """Written by the first keeper, once all have joined."""

    time: float
    members: list[Member]


class JobFault(Record):
    """The first thing that ended the job from outside its command."""

    reason: Literal["cancelled", "signal", "lost", "deadline", "absent", "unreachable"]
    """A keeper is `absent` if it never started, and `unreachable` if it did but could not be joined."""
    index: int
    """The index of the keeper that it happened to."""


class KeeperEnd(Record):
    """Written by each keeper, once nothing of the job is left on its node."""

    time: float
    exit_code: int | None = None
    """The exit code of the job's command, which only the first keeper runs."""
    fault: JobFault | None = None
    oom_kills: int = 0
    """How many processes the kernel killed for lack of memory in the keeper's container, if it has one."""


class GivenUp(Record):
    """Why the pipeline withdrew a job that had not started."""

    cause: str
    detail: str
    node: str | None = None


class FolderSnapshot(Frozen):
    """What a job's folder held at one moment."""

    started: Started | None
    ends: dict[int, KeeperEnd]
    """The record of each keeper that has ended, by its index."""
    heartbeat: float | None
    """When the first keeper last showed that it lives."""

    @property
    def last_sign_of_life(self) -> float:
        """When any keeper was last known to live, or 0."""
        return max([self.heartbeat or 0, *(end.time for end in self.ends.values())])

    @property
    def has_heartbeat(self) -> bool:
        return self.heartbeat is not None and time.time() - self.heartbeat < HEARTBEAT_SECONDS


@dataclass(frozen=True)
class JobFolder:
    path: Path
    """Its name is the job's id."""

    @property
    def order_file(self) -> Path:
        return self.path / "order.json"

    @property
    def started_file(self) -> Path:
        return self.path / "started.json"

    @property
    def fault_file(self) -> Path:
        return self.path / "fault.json"

    @property
    def heartbeat_file(self) -> Path:
        return self.path / "pulse"

    @property
    def cancel_file(self) -> Path:
        return self.path / "cancelled"

    @property
    def given_up_file(self) -> Path:
        return self.path / "given-up.json"

    @property
    def ending_file(self) -> Path:
        """Written when the job is collected."""
        return self.path / "ending.json"

    @property
    def log(self) -> Path:
        """The output of the job's command, in the request's own folder."""
        return self.path.with_name("supervisor.log")

    def member_file(self, index: int) -> Path:
        return self.path / f"member-{index}.json"

    def end_file(self, index: int) -> Path:
        return self.path / f"end-{index}.json"

    def keeper_log(self, index: int) -> Path:
        return self.path / f"keeper-{index}.log"

    def adopt(self) -> None:
        """Mark the folder and log of a job from before Seatrial marked its files. Its order is the proof."""
        if Order.cached(self.order_file):
            for path in (self.path, self.log):
                if path.exists() and not owned.is_ours(path):
                    owned.adopt(path)

    @cached_property
    def order(self) -> Order:
        return Order.load(self.order_file)

    def is_withdrawn(self) -> bool:
        """Tell whether the job was cancelled, given up, or taken for lost and collected."""
        try:
            names = os.listdir(self.path)  # noqa: PTH208 (a listing is fresh on a network file system)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        signs = (self.cancel_file, self.given_up_file, self.ending_file)
        return self.order_file.name not in names or any(file.name in names for file in signs)

    def snapshot(self) -> FolderSnapshot:
        refresh(self.path)
        ends = {
            int(path.stem.removeprefix("end-")): KeeperEnd.load(path) for path in self.path.glob("end-*.json")
        }
        try:
            with self.heartbeat_file.open("rb") as file:  # NFS refreshes the times of a file that is opened
                heartbeat = os.fstat(file.fileno()).st_mtime
        except OSError:
            heartbeat = None
        return FolderSnapshot(started=Started.find(self.started_file), ends=ends, heartbeat=heartbeat)
