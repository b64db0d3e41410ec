"""Rehearsals as a job's spec has them, what the job stores of each, and what is concluded from that."""

from pathlib import Path
from typing import Literal

from seatrial.plan.identity import Identity
from seatrial.plan.matrix import Run
from seatrial.records import Frozen, Record
from seatrial.runs.prepared import Preparation
from seatrial.runs.trials import FurtherEnding, FurtherLaunch

Outcome = Literal["ok", "fails", "unknown"]

_BYTE_UNITS = ("bytes", "KiB", "MiB", "GiB")


class PlannedRehearsal(Frozen):
    run: Run
    identity: Identity
    """That of the real run."""
    preparation: Preparation | None = None
    launch: FurtherLaunch
    output_dir: Path

    def folder_in(self, attempt_folder: Path) -> Path:
        return attempt_folder / self.run.name

    def record_in(self, attempt_folder: Path) -> Path:
        return self.folder_in(attempt_folder) / "starts.json"


class RankStart(Frozen):
    rank: int
    name: str
    """Its folder in the shape's, with its logs and its account."""
    is_repeat: bool = False
    """Whether it is the first rank again, to confirm what only a later rank has shown."""
    ending: FurtherEnding
    detail: str = ""
    exit_code: int = 0
    logged_steps: int = 0
    seconds: float = 0


class RankStarts(Record):
    """starts.json, which is written once a shape's rehearsal is complete."""

    starts: list[RankStart]


class Rehearsal(Frozen):
    """What the rehearsal of one run shows. It is never a verdict."""

    outcome: Outcome
    cause: str | None = None
    """Set if it `fails`."""
    detail: str
    peak_gpu_gb: float | None = None
    """In GiB, the most that torch's allocator held on any rehearsed rank."""
    bytes_per_step: int | None = None
    """The most that a rehearsed rank passed through collectives and messages in its last step."""
    ranks: list[int] = []
    rank: int | None = None
    """The one that fails."""
    blame: str | None = None
    remedy: str | None = None
    evidence: list[str] = []
    folder: str | None = None
    """With the ranks' logs, from the results folder."""

    @property
    def traffic(self) -> str | None:
        if self.bytes_per_step is None:
            return None
        power = min(max(self.bytes_per_step.bit_length() - 1, 0) // 10, len(_BYTE_UNITS) - 1)
        return f"{self.bytes_per_step / 1024**power:,.{1 if power else 0}f} {_BYTE_UNITS[power]}"

    @property
    def line(self) -> str:
        words = [f"{self.outcome} ({self.cause})." if self.cause else f"{self.outcome}.", self.detail]
        if self.peak_gpu_gb is not None:
            words.append(f"Peak GPU memory: {self.peak_gpu_gb:.2f} GiB.")
        if self.traffic:
            words.append(f"A rank communicates {self.traffic} in a step.")
        return " ".join(words)

    def in_doubt(self, why: str) -> "Rehearsal":
        """Return a failure as `unknown`. `why` is a clause."""
        detail = f"{self.detail} That is no proof: {why}."
        changes = {"outcome": "unknown", "detail": detail, "cause": None, "blame": None, "remedy": None}
        return self.model_copy(update=changes)
