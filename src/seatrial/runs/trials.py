"""Resume trials: a run's trainer, started again from its checkpoint in the same job."""

from pathlib import Path
from typing import Literal

from seatrial.plan.command import Command
from seatrial.plan.shapes import Shape
from seatrial.records import Frozen, Record

TrialKind = Literal["unchanged", "extended", "resharded", "again"]
"""With the run's own stop step; with a later one, for a checkpoint at the end; on fewer GPUs; or from a
checkpoint that the `unchanged` trial has saved."""
FurtherEnding = Literal["trained", "exited", "crashed", "hung", "cut_short"]
"""`trained` is our own stop, once the start had shown enough. `cut_short` is not the trainer's doing."""


class FurtherLaunch(Frozen):
    """How a further start differs from its run. ANY_CHECKPOINT stands for the checkpoint."""

    command: Command
    variables: dict[str, str]
    log_variables: dict[str, int]
    files: dict[str, str]
    shape: Shape
    alone: bool = False
    """Whether the command runs once, on the first node, and not as the recipe's `launch.kind` says."""


class Trial(Record):
    """trial.json, beside the trial's own logs and probe records."""

    number: int
    kind: TrialKind
    checkpoint: str
    step: int | None
    written_ns: int
    ending: FurtherEnding
    detail: str = ""
    first_step: int | None = None
    """The first step number in its log."""
    last_step: int = 0
    gpus: int
    seconds: float


def trials_in(attempt_folder: Path) -> list[tuple[Trial, Path]]:
    """Return the trials that were made, oldest first, each with its folder."""
    found = [(Trial.load(path), path.parent) for path in attempt_folder.glob("resume/*/trial.json")]
    return sorted(found, key=lambda pair: pair[0].number)
