"""The values of a recipe's metrics in a job's logs, each at the step that its log had come to."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.logs.blocks import LogFile
from seatrial.logs.format_reader import step_patterns
from seatrial.logs.line_filter import LineFilter
from seatrial.logs.lines import split_line
from seatrial.logs.numbers import read_count, read_only_number
from seatrial.logs.steps import StepReader, candidate_formats
from seatrial.runs.markers import parse_marker
from seatrial.runs.values import Values

_NO_STEP_YET = -1
_MAY_HAVE_A_METRIC, _MAY_HAVE_A_STEP = 1, 2
"""The bits of the line filter's mask."""


@dataclass
class LoggedMetric:
    values: dict[int, float] = field(default_factory=dict)
    """By step, with NaN for a text that is no number."""
    last_text: str = ""
    """The last of them as it was printed."""


class MetricReader:
    """Reads the logs of one or more jobs, in the order in which they ran."""

    def __init__(self, patterns: Mapping[str, str], format: LogFormat) -> None:
        self.metrics: dict[str, LoggedMetric] = {}
        self._format = format
        self._patterns = {name: re.compile(pattern) for name, pattern in patterns.items()}
        steps = [pattern for each in candidate_formats(format) for pattern in step_patterns(each)]
        if format.tensorboard:
            steps = []  # their lines are added late, and so say nothing about the lines around them
        self._filter = LineFilter([list(patterns.values()), steps])

    def read_job(self, out: Path, err: Path, variables: Mapping[str, int], last_step: int) -> None:
        """Add a job's values. Those in a log that shows no step at all count as being from `last_step`."""
        steps = StepReader(self._format, variables)
        # Progress bars go to standard error, and give their steps to the loss lines of standard output.
        for path in (err, out):
            found, texts, shows_steps = self._read_log(path, steps)
            for name, series in found.items():
                values = series.by_step()
                if _NO_STEP_YET in values:
                    values.setdefault(
                        steps.resumed_from if shows_steps else last_step, values.pop(_NO_STEP_YET)
                    )
                metric = self.metrics.setdefault(name, LoggedMetric())
                metric.values |= values
                if max(metric.values) in values:
                    metric.last_text = texts[name]

    def _read_log(self, path: Path, steps: StepReader) -> tuple[dict[str, Values], dict[str, str], bool]:
        """Return each metric's values, its last text, and whether the log shows any step."""
        found: defaultdict[str, Values] = defaultdict(Values)
        texts, current = {}, _NO_STEP_YET
        for _, text, mask in self._filter.lines(LogFile(path), lambda: False):
            line = split_line(text)
            if mask & _MAY_HAVE_A_STEP:
                read = [step.step for reader, step in steps.read(line) if reader is steps.best]
                current = read[0] if read else current
            if not mask & _MAY_HAVE_A_METRIC or parse_marker(text):
                continue
            for name, pattern in self._patterns.items():
                for match in pattern.finditer(line.text):
                    if (printed := match["value"]) is None:
                        continue
                    step, value = read_count(match.groupdict().get("step")), read_only_number(printed)
                    found[name].add(current if step is None else step, math.nan if value is None else value)
                    texts[name] = printed
        return found, texts, current != _NO_STEP_YET
