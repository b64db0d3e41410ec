"""What the logs show of training itself: steps, saves, ranks and throughput."""

import math
import re
from collections import deque
from datetime import datetime

from seatrial.config.logs import LogFormat
from seatrial.judge.logs.lines import Line, Stream
from seatrial.judge.logs.stamps import read_stamp
from seatrial.judge.logs.steps import BAR, Step, StepReader, read_count, read_number
from seatrial.judge.series import Series


def step_patterns(format: LogFormat) -> list[str]:
    return [*format.steps, *format.nonfinite, *filter(None, [format.resumed, BAR if format.bar else None])]


def other_patterns(format: LogFormat) -> list[str]:
    return [*format.checkpoint, *filter(None, [format.rank, format.throughput])]


class Progress:
    def __init__(self, format: LogFormat) -> None:
        self.format = format
        self.reader = StepReader(format)
        self.series = Series()
        self.step_tail: deque[str] = deque(maxlen=30)
        self.nonfinite: tuple[Step, str] | None = None
        self.save_logged = False
        self.ranks: dict[int, tuple[int | None, str | None]] = {}
        """Each rank's world size and node."""
        self.throughput: dict[str, float] = {}
        self.stream: Stream | None = None
        """The one with stamped step lines."""
        self.first_stamp: datetime | None = None
        self.last_stamp: datetime | None = None

    def feed_step(self, line: Line, stream: Stream) -> None:
        step = self.reader.read(line.text)
        if step is None:
            return
        self.step_tail.append(line.whole)
        if step.nonfinite and (self.nonfinite is None or step.step < self.nonfinite[0].step):
            self.nonfinite = (step, line.whole)
        self.series.add(step)
        if step.stamp:
            self.stream, self.first_stamp, self.last_stamp = (
                stream,
                self.first_stamp or step.stamp,
                step.stamp,
            )

    def feed_other(self, text: str) -> None:
        self.save_logged = self.save_logged or any(re.search(each, text) for each in self.format.checkpoint)
        # Ranks print at the same moment, so two can share a line.
        for match in re.finditer(self.format.rank, text) if self.format.rank else ():
            if (rank := read_count(match["rank"])) is not None:
                self.ranks[rank] = (read_count(match["world"]), match.groupdict().get("node"))
        if self.format.throughput and (found := re.search(self.format.throughput, text)):
            for name, group in found.groupdict().items():
                if (value := read_number((group or "").replace(",", ""))) and math.isfinite(value):
                    self.throughput[name] = value

    def find_stamp(self, lines: list[bytes]) -> datetime | None:
        """The first stamp in these lines that the trainer wrote, and not Slurm."""
        known = self.reader.stamp_pattern
        patterns = [known] if known else [re.compile(pattern) for pattern in self.format.stamps]
        for raw in lines:
            text = raw[:200].decode(errors="replace")
            if not re.search(r"error: |slurmstepd|\[seatrial\]", text):
                for pattern in patterns:
                    if stamp := read_stamp(pattern, text):
                        return stamp
        return None
