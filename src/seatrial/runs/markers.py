"""What the supervisor writes into job.err, so that an attempt's logs alone give its verdict."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from seatrial.records import Frozen

PREFIX = "[seatrial] "

StopReason = Literal["evidence", "wall_clock", "nonfinite", "crash", "hang", "gate", "interrupted", "signal"]


class Start(Frozen):
    """The first line of an attempt's job.err. A log that has it must also have an `End` to pass."""

    event: Literal["start"] = "start"
    world: int
    gpus_per_node: int
    floor: int
    resumed_from: int = 0
    variables: dict[str, int] = Field(default_factory=dict)
    """Numbers that the recipe's step patterns need, such as the steps in an epoch."""
    measuring: bool = False
    """Whether the run only measures something for a check, and so needs no floor and no checkpoint."""


class Stop(Frozen):
    """Written just before the supervisor signals the trainer. `signal` means that it was itself signalled."""

    event: Literal["stop"] = "stop"
    reason: StopReason
    stamp: str
    """The node's local time, as `2026-01-31T10:01:02`."""
    detail: str = ""
    silent_seconds: float | None = None
    """Since the last new step, by the supervisor's own clock."""


class Problem(Frozen):
    """A failure that the supervisor saw itself. It always fails the run."""

    event: Literal["problem"] = "problem"
    cause: str
    message: str
    rank: int | None = None
    node: str | None = None


class Suspect(Frozen):
    """The rank that the others waited for, by the Flight Recorder. It fails nothing by itself."""

    event: Literal["suspect"] = "suspect"
    rank: int
    why: str


class Checkpoint(Frozen):
    """A checkpoint that this attempt wrote after training, and that the supervisor found complete on disk."""

    event: Literal["checkpoint"] = "checkpoint"
    path: str
    size: int


class End(Frozen):
    """The trainer has gone. Slurm records the supervisor's exit code; this is the trainer's."""

    event: Literal["end"] = "end"
    exit_code: int | None


Marker = Start | Stop | Problem | Suspect | Checkpoint | End
_MARKER: TypeAdapter[Marker] = TypeAdapter(Annotated[Marker, Field(discriminator="event")])


def marker_line(marker: Marker) -> bytes:
    # The trainer may have left its last line unfinished.
    return f"\n{PREFIX}{marker.model_dump_json()}\n".encode()


def parse_marker(line: str) -> Marker | None:
    _, found, body = line.partition(PREFIX)
    try:
        return _MARKER.validate_json(body) if found else None
    except ValidationError:
        return None
