"""Further starts as an attempt's spec has them, and the record that each leaves."""

from pathlib import Path
from typing import Literal

from seatrial.plan.wanted_start import WantedStart
from seatrial.probe.schema import Options
from seatrial.records import Frozen, Record
from seatrial.runs.trials import FurtherEnding, FurtherLaunch

START_FILE = "start.json"


class PlannedStart(Frozen):
    wanted: WantedStart
    launch: FurtherLaunch
    batch_folder: Path | None = None
    """For the same-batch step: where the first shape to make it leaves its batch for the others."""

    @property
    def probe_options(self) -> Options:
        return Options(
            training=not self.wanted.command,
            same_batch=str(self.batch_folder) if self.batch_folder else None,
            without_dropout=self.wanted.without_dropout,
        )


class StartRecord(Record):
    """start.json, beside the start's own logs and probe records."""

    ending: FurtherEnding | Literal["not_made"]
    """`exited` is an exit with code 0."""
    detail: str = ""
    """Why it was not made, as a sentence; or what was seen of a crash or a hang."""
    exit_code: int = 0
    checkpoint: str | None = None
    """The one that it was given, from the output folder."""
    seconds: float = 0
