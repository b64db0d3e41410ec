"""What the logs show of training itself: steps, saves, ranks and throughput."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from seatrial.config.log_formats import ANY_LOGGERS_STAMPS
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.divergence import Divergence
from seatrial.diagnosis.series import Series
from seatrial.logs.format_reader import FormatReader, Step
from seatrial.logs.lines import Line
from seatrial.logs.numbers import read_count, read_number
from seatrial.logs.stamps import read_stamp
from seatrial.logs.steps import StepReader, candidate_formats

_KEPT_STEP_LINES = 30
_STAMP_WITHIN = 200
"""A line's own stamp is among its first so many bytes."""
_NOT_THE_TRAINER = re.compile(r"error: |slurmstepd|\[seatrial\]")


def other_patterns(format: LogFormat) -> list[str]:
    """Return the patterns of the lines that `Progress.feed_other` reads."""
    return [*_save_patterns(format), *filter(None, [format.rank, format.throughput])]


def _save_patterns(format: LogFormat) -> list[str]:
    return list(dict.fromkeys(pattern for each in candidate_formats(format) for pattern in each.checkpoint))


class RankReport(NamedTuple):
    world: int | None
    node: str | None


@dataclass
class LoggedSteps:
    """The steps of a job as one format reads them."""

    series: Series = field(default_factory=Series)
    divergence: Divergence = field(default_factory=Divergence)
    tail: deque[str] = field(default_factory=lambda: deque(maxlen=_KEPT_STEP_LINES))
    loss_min: float = math.inf
    loss_max: float = -math.inf
    """With `loss_min`, the range over all lines, even those of a step that was logged again."""
    stamped_log: int | None = None
    """The number of the log whose step lines have stamps."""
    first_stamp: datetime | None = None
    last_stamp: datetime | None = None

    def add(self, step: Step, line: str, log: int) -> None:
        self.tail.append(line)
        self.series.add(step)
        self.divergence.add(step, line)
        if step.loss is not None and math.isfinite(step.loss):
            self.loss_min, self.loss_max = min(self.loss_min, step.loss), max(self.loss_max, step.loss)
        if step.stamp:
            self.stamped_log = log
            self.first_stamp, self.last_stamp = self.first_stamp or step.stamp, step.stamp


class Progress:
    def __init__(self, format: LogFormat) -> None:
        self.format = format
        self.reader = StepReader(format)
        self.ranks: dict[int, RankReport] = {}
        self.throughput: dict[str, float] = {}
        self.has_own_stamp = False
        """Whether a line has a stamp that only this format's logger prints, so that the format fits."""
        self._by_format: defaultdict[FormatReader, LoggedSteps] = defaultdict(LoggedSteps)
        self._unseen_saves = _save_patterns(format)

    @property
    def steps(self) -> LoggedSteps:
        """The steps in the format that fits best."""
        return self._by_format[self.reader.best]

    @property
    def series(self) -> Series:
        return self.steps.series

    @property
    def last_step_line(self) -> list[str]:
        """The last step line as evidence: a list of one, or empty."""
        return list(self.steps.tail)[-1:]

    @property
    def save_logged(self) -> bool:
        return any(pattern not in self._unseen_saves for pattern in self.reader.best.format.checkpoint)

    def set_variables(self, variables: Mapping[str, int]) -> None:
        """Give the numbers that the format refers to by name. Call this before the first step."""
        self.reader = StepReader(self.format, variables)

    def feed_step(self, line: Line, formats: int, log: int) -> Step | None:
        """Read a line in the formats whose bits are set, and return its step in the one that fits best."""
        best = None
        for reader, step in self.reader.read(line, formats):
            self._by_format[reader].add(step, line.whole, log)
            if reader is self.reader.best:
                best = step
        return best

    def feed_other(self, text: str) -> None:
        self._unseen_saves = [pattern for pattern in self._unseen_saves if not re.search(pattern, text)]
        # Ranks print at the same moment, so two can share a line.
        for match in re.finditer(self.format.rank, text) if self.format.rank else ():
            if (rank := read_count(match["rank"])) is not None:
                self.ranks[rank] = RankReport(read_count(match["world"]), match.groupdict().get("node"))
        if self.format.throughput and (found := re.search(self.format.throughput, text)):
            for name, group in found.groupdict().items():
                if (value := read_number((group or "").replace(",", ""))) and math.isfinite(value):
                    self.throughput[name] = value

    def widen_stamps(self, first_lines: list[bytes], last_lines: list[bytes]) -> None:
        """Take the first and the last stamp from any line of the trainer's, and not only from step lines."""
        steps = self.steps
        steps.first_stamp = self._find_stamp(first_lines) or steps.first_stamp
        steps.last_stamp = self._find_stamp(last_lines[::-1]) or steps.last_stamp

    def _find_stamp(self, lines: list[bytes]) -> datetime | None:
        known = self.reader.best.stamp_pattern
        patterns = [known] if known else [re.compile(pattern) for pattern in self.format.stamps]
        for line in lines:
            text = line[:_STAMP_WITHIN].decode(errors="replace")
            for pattern in patterns:
                if (stamp := read_stamp(pattern, text)) and not _NOT_THE_TRAINER.search(text):
                    self.has_own_stamp |= pattern.pattern not in ANY_LOGGERS_STAMPS
                    return stamp
        return None
