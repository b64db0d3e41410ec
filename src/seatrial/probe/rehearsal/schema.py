"""What a rehearsed rank is told, and the account that it leaves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

VARIABLE = "SEATRIAL_REHEARSAL"
"""Names the folder that has `OPTIONS_FILE`, and in which each process leaves its account."""
OPTIONS_FILE = "rehearsal.json"
ACCOUNT_FILE = "account-{process}.json"


@dataclass(frozen=True)
class Options:
    rank: int
    world: int
    ranks_per_node: int
    on_gpu: bool
    updates: int
    """The process is ended after this many."""
    output_dir: str
    messages: str
    """The folder in which the ranks of one shape leave what they send, for those that are rehearsed later."""

    @property
    def node_rank(self) -> int:
        return self.rank // self.ranks_per_node

    @property
    def local_rank(self) -> int:
        """The one that the trainer is told. On a GPU it must name the only device."""
        return 0 if self.on_gpu else self.rank % self.ranks_per_node


@dataclass(frozen=True)
class Call:
    """A collective, a message to or from one peer, or a question about the machine."""

    name: str
    site: int
    """Its place in `Account.sites`."""
    updates: int
    """How many updates came before it."""
    group: str | None = None
    """Set for a collective, which each member of the group must call at the same place in its sequence."""
    agreed: str = ""
    """What else all members must agree on, such as "of 8 float32 values from rank 0"."""
    size: int = 0
    """In bytes: the larger of what it sends and what it receives."""
    faked: bool = False
    """Whether the trainer got an answer from peers that are not there, and could act on it."""
    digest: str | None = None
    """Of this rank's own input, where the answer assumes that every peer has the same."""
    sender: int | None = None
    """The rehearsed rank that really sent the answer."""


@dataclass(frozen=True)
class Site:
    """A stack of the trainer's. The lists name the sites whose faked answers may have reached it."""

    place: str
    decided_by: list[int] = field(default_factory=list)
    """Those that bear on whether the trainer comes here."""
    given: list[int] = field(default_factory=list)
    """Those that bear on the values that it uses here."""


Ending = Literal[
    "trained",  # it made `Options.updates` updates
    "exited",  # Python ended, with an error or without
    "no_data",  # it asked a loader for a batch again and again, and got none
    "stuck",  # it needs something of its peers that cannot be faked
]


@dataclass(frozen=True)
class Account:
    """What one process did."""

    ending: Ending
    format: int = 1
    joined: bool = False
    """Whether it joined the faked world."""
    lacked_a_message: bool = False
    """Whether it waited for a message from a rank that had not been rehearsed yet."""
    updates: int = 0
    backwards: int = 0
    batches: int = 0
    doubt: str | None = None
    """Why a failure of this process proves nothing, whatever its sites say."""
    error: Site | None = None
    doubt_if_unnamed: str | None = None
    """Why the error proves nothing, unless the log shows a cause for it."""
    refusal: str | None = None
    """What is wrong with a collective that no real back end would accept."""
    data_ended: Site | None = None
    """Where it last asked a DataLoader for a batch, if it got none."""
    groups: dict[str, list[int]] = field(default_factory=dict)
    """The members of each group, under a name that all of them give it."""
    calls: list[Call] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    sizing: list[int] = field(default_factory=list)
    """After an error, the sites whose faked answers may have decided the size of a tensor or a batch."""
    peak_gpu_bytes: int | None = None
    """The most that torch's allocator held."""
