"""What the logs show of training itself: steps, saves, ranks and throughput."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.recovery import Recovery
from seatrial.diagnosis.series import Series
from seatrial.logs.format_reader import FormatReader, Step
from seatrial.logs.lines import Line
from seatrial.logs.numbers import read_count, read_number
from seatrial.logs.stamps import read_stamp
from seatrial.logs.steps import StepReader, candidate_formats

StepLine = tuple[Step, str]


def other_patterns(format: LogFormat) -> list[str]:
    return [*_save_patterns(format), *filter(None, [format.rank, format.throughput])]


def _save_patterns(format: LogFormat) -> list[str]:
    return list(dict.fromkeys(pattern for each in candidate_formats(format) for pattern in each.checkpoint))


@dataclass
class Track:
    """The steps of a job as one format reads them."""

    series: Series = field(default_factory=Series)
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=30))
    loss_min: float = math.inf
    loss_max: float = -math.inf
    nonfinite: StepLine | None = None
    """The earliest step with any value that is not finite."""
    bad_loss: StepLine | None = None
    doubtful: StepLine | None = None
    """A gradient norm that is not finite, or a loss printed as 0.0, with no sound step since."""
    stamped_log: Path | None = None
    first_stamp: datetime | None = None
    last_stamp: datetime | None = None

    def add(self, step: Step, line: str, log: Path) -> None:
        self.tail.append(line)
        self.series.add(step)
        sound_loss = step.loss is not None and math.isfinite(step.loss)
        if step.loss is not None and sound_loss:
            self.loss_min, self.loss_max = min(self.loss_min, step.loss), max(self.loss_max, step.loss)
        if step.nonfinite:
            if self.nonfinite is None or step.step < self.nonfinite[0].step:
                self.nonfinite = (step, line)
            if step.loss is None or sound_loss or step.printed_zero:
                self.doubtful = self.doubtful or (step, line)
            else:
                self.bad_loss = self.bad_loss or (step, line)
        elif sound_loss:
            self.doubtful = None
        if step.stamp:
            self.stamped_log, self.first_stamp, self.last_stamp = (
                log,
                self.first_stamp or step.stamp,
                step.stamp,
            )


class Progress:
    def __init__(self, format: LogFormat) -> None:
        self.format = format
        self.reader = StepReader(format)
        self.ranks: dict[int, tuple[int | None, str | None]] = {}
        """Each rank's world size and node."""
        self.throughput: dict[str, float] = {}
        self._tracks: defaultdict[FormatReader, Track] = defaultdict(Track)
        self._unseen_saves = _save_patterns(format)

    @property
    def track(self) -> Track:
        """Return the steps in the format that fits best."""
        return self._tracks[self.reader.best]

    @property
    def series(self) -> Series:
        return self.track.series

    @property
    def step_tail(self) -> deque[str]:
        return self.track.tail

    @property
    def save_logged(self) -> bool:
        return any(pattern not in self._unseen_saves for pattern in self.reader.best.format.checkpoint)

    def start(self, variables: Mapping[str, int]) -> None:
        self.reader = StepReader(self.format, variables)

    def feed_step(self, line: Line, formats: int, log: Path, recovery: Recovery, position: int) -> None:
        for reader, step in self.reader.read(line, formats):
            self._tracks[reader].add(step, line.whole, log)
            if reader is self.reader.best:
                recovery.note_step(reader, step, line.whole, position)

    def feed_other(self, text: str) -> None:
        self._unseen_saves = [pattern for pattern in self._unseen_saves if not re.search(pattern, text)]
        # Ranks print at the same moment, so two can share a line.
        for match in re.finditer(self.format.rank, text) if self.format.rank else ():
            if (rank := read_count(match["rank"])) is not None:
                self.ranks[rank] = (read_count(match["world"]), match.groupdict().get("node"))
        if self.format.throughput and (found := re.search(self.format.throughput, text)):
            for name, group in found.groupdict().items():
                if (value := read_number((group or "").replace(",", ""))) and math.isfinite(value):
                    self.throughput[name] = value

    def widen_stamps(self, first_lines: list[bytes], last_lines: list[bytes]) -> None:
        """Take the first and the last stamp from any line of the trainer's, and not only from step lines."""
        track = self.track
        track.first_stamp = self._find_stamp(first_lines) or track.first_stamp
        track.last_stamp = self._find_stamp(last_lines[::-1]) or track.last_stamp

    def _find_stamp(self, lines: list[bytes]) -> datetime | None:
        known = self.reader.best.stamp_pattern
        patterns = [known] if known else [re.compile(pattern) for pattern in self.format.stamps]
        for raw in lines:
            text = raw[:200].decode(errors="replace")
            for pattern in patterns:
                if (stamp := read_stamp(pattern, text)) and not re.search(
                    r"error: |slurmstepd|\[seatrial\]", text
                ):
                    return stamp
        return None
