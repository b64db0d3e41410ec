"""One pass over a job's files, gathering all that the verdict needs."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from seatrial.config.logs import LogFormat, Signature
from seatrial.judge import failures, launchers
from seatrial.judge.failures import Clue, Failure, FailureFinder
from seatrial.judge.launchers import Launchers
from seatrial.judge.logs.blocks import LogFile
from seatrial.judge.logs.lines import Stream, split_line
from seatrial.judge.logs.sieve import Sieve
from seatrial.judge.logs.steps import StepReader
from seatrial.judge.progress import Progress, other_patterns, step_patterns
from seatrial.judge.table import signatures
from seatrial.runs.ending import Ending
from seatrial.runs.markers import PREFIX, Checkpoint, End, Marker, Problem, Start, Stop, parse_marker

_STEP, _OTHER, _LAUNCHER, _FAILURE, _MARKER = (1 << bit for bit in range(5))


@dataclass
class Evidence:
    progress: Progress
    ending: Ending
    launchers: Launchers = field(default_factory=Launchers)
    failures: dict[Stream, list[Failure]] = field(default_factory=dict)
    clues: dict[Signature, Clue] = field(default_factory=dict)
    reporters: set[int] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)
    """What is missing from the evidence."""
    log_lost: bool = False
    err_is_empty: bool = False
    err_tail: list[str] = field(default_factory=list)
    start: Start | None = None
    stop: Stop | None = None
    stop_position: int = 0
    problem: tuple[int, Problem] | None = None
    checkpoint: bool = False
    end: End | None = None

    @property
    def killed_at(self) -> int | None:
        """Where in job.err the scheduler or the supervisor first said that it was ending the job."""
        positions = [notice.position for notice in self.launchers.notices.values()]
        return min([*positions, self.stop_position] if self.stop else positions, default=None)


def pattern_groups(format: LogFormat) -> list[list[str]]:
    """The patterns for each bit of the sieve's mask: the five kinds of line, then the signatures of lines."""
    kinds = (
        step_patterns(format),
        other_patterns(format),
        launchers.PATTERNS,
        failures.PATTERNS,
        [re.escape(PREFIX)],
    )
    return [list(kind) for kind in kinds] + [[entry.pattern] for entry in _of_lines(format)]


def _of_lines(format: LogFormat) -> list[Signature]:
    return [entry for entry in signatures(format) if entry.fatal or entry.explains]


@lru_cache(maxsize=8)
def _sieve(format: LogFormat) -> Sieve:
    return Sieve(pattern_groups(format))


def read_job(out: Path, err: Path, ending: Ending, format: LogFormat) -> Evidence:
    found = Evidence(Progress(format), ending)
    logs: dict[Stream, LogFile] = {"err": LogFile(err), "out": LogFile(out)}
    # job.err goes first: its Start marker holds numbers that the step patterns need.
    for stream, log in logs.items():
        _read_log(log, stream, found)
        if log.trouble:
            found.gaps.append(log.trouble)
            found.log_lost = True
    progress = found.progress
    if logs["out"].empty and not logs["out"].trouble and not progress.series.steps:
        found.gaps.append(f"{out.name} is empty")
    found.err_is_empty = logs["err"].empty
    tail = [line for line in logs["err"].last_lines() if line.strip()][-100:]
    found.err_tail = [line[:2000].decode(errors="replace") for line in tail]
    if progress.stream or not progress.series.steps:
        log = logs[progress.stream or "out"]
        progress.first_stamp = progress.find_stamp(log.first_lines()) or progress.first_stamp
        progress.last_stamp = progress.find_stamp(log.last_lines()[::-1]) or progress.last_stamp
    found.gaps += ending.gaps
    return found


def _read_log(log: LogFile, stream: Stream, found: Evidence) -> None:
    format = found.progress.format
    finder, of_lines = FailureFinder(signatures(format)), _of_lines(format)
    for position, (text, mask) in enumerate(_sieve(format).lines(log, finder.wants_next)):
        if mask & _MARKER and stream == "err" and (marker := parse_marker(text)):
            if isinstance(marker, Stop) and not found.stop:
                finder.new_phase(position)
            _note_marker(marker, position, found)
            continue
        line = split_line(text)
        if mask & _STEP:
            found.progress.feed_step(line, stream)
        if mask & _OTHER:
            found.progress.feed_other(line.text)
        if mask & _LAUNCHER and stream == "err":
            before = len(found.launchers.notices)
            found.launchers.feed(line, position)
            if len(found.launchers.notices) > before:
                finder.new_phase(position)
        if mask >= _FAILURE or finder.wants_next():
            finder.feed(line, position, [entry for bit, entry in enumerate(of_lines, 5) if mask >> bit & 1])
    found.failures[stream] = finder.finish()
    for signature, clue in finder.clues.items():
        # The order of lines in different files is unknown; job.out is taken to come first.
        found.clues.setdefault(signature, clue if stream == "err" else clue._replace(position=-1))
    found.reporters |= finder.reporters


def _note_marker(marker: Marker, position: int, found: Evidence) -> None:
    match marker:
        case Start() if not found.start:
            found.start = marker
            variables = {**marker.variables, "resumed_from": marker.resumed_from}
            found.progress.reader = StepReader(found.progress.format, variables)
        case Stop() if not found.stop:
            found.stop, found.stop_position = marker, position
        case Problem() if not found.problem:
            found.problem = (position, marker)
        case Checkpoint():
            found.checkpoint |= marker.size > 0
        case End():
            found.end = marker
