"""One pass over each of a job's logs, which gathers the evidence."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from seatrial.config.log_formats import BARE_BAR
from seatrial.config.logs import LogFormat, Signature
from seatrial.diagnosis import collectives, finder, launchers
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.finder import FailureFinder
from seatrial.diagnosis.launchers import Notice
from seatrial.diagnosis.position import Position
from seatrial.diagnosis.progress import Progress, other_patterns
from seatrial.diagnosis.recovery import FINISHED, Recovery
from seatrial.diagnosis.table import signatures
from seatrial.logs.blocks import LogFile
from seatrial.logs.crash import EXIT_PATTERNS
from seatrial.logs.format_reader import Step, step_patterns
from seatrial.logs.line_filter import LineFilter
from seatrial.logs.lines import Line, split_line, split_writers
from seatrial.logs.steps import candidate_formats
from seatrial.runs.ending import Ending
from seatrial.runs.markers import PREFIX, Checkpoint, End, Marker, Problem, Start, Stop, Suspect, parse_marker

JOB_OUT, JOB_ERR = 0, 1
"""The numbers of a judged job's logs. Where their lines must be put in one order, job.out comes first."""

_ERR_TAIL_LINES, _ERR_TAIL_WIDTH = 100, 2000
_FINISHED = re.compile(FINISHED)
# As torchrun's log folders, submitit, mpirun and scripts name the log of one rank.
_RANK_IN_PATH = re.compile(
    r"(?i)(?<![a-z])(?<!local.)(?<!node.)rank[-_.]?(\d{1,6})(?:[._/-][^/]*)?$|\d_(\d+)_log\.\w+$"
)
_LOCAL_RANK_IN_PATH = re.compile(r"attempt_\d+/(\d+)/std(?:out|err)\.log$")


class MayBe(NamedTuple):
    """What a line may be, going by its phrases alone."""

    marker: bool
    other_progress: bool
    from_launcher: bool
    about_collective: bool
    finish: bool
    exit: bool
    trace: bool
    formats: int
    """A bit for each candidate format in which it may be a step line."""
    signatures: tuple[Signature, ...]


class Patterns:
    """All the patterns that logs are searched for, in the order of the fields of `MayBe`."""

    def __init__(self, format: LogFormat) -> None:
        self._kinds = [
            [re.escape(PREFIX)],
            other_patterns(format),
            launchers.PATTERNS,
            collectives.PATTERNS,
            [FINISHED],
            EXIT_PATTERNS,
            finder.PATTERNS,
        ]
        self._formats = [step_patterns(candidate) for candidate in candidate_formats(format)]
        self._signatures = [entry for entry in signatures(format) if entry.fatal or entry.explains]
        self.groups = [*self._kinds, *self._formats, *([entry.pattern] for entry in self._signatures)]
        self.filter = LineFilter(self.groups)
        self.meaning_of = lru_cache(maxsize=4096)(self._meaning_of)

    def _meaning_of(self, mask: int) -> MayBe:
        bits = (bool(mask >> index & 1) for index in range(len(self.groups)))
        marker, other, launcher, collective, finish, exit, trace = (next(bits) for _ in self._kinds)
        formats = sum(next(bits) << index for index in range(len(self._formats)))
        matching = tuple(entry for entry in self._signatures if next(bits))
        return MayBe(marker, other, launcher, collective, finish, exit, trace, formats, matching)


@lru_cache(maxsize=8)
def patterns_for(format: LogFormat) -> Patterns:
    return Patterns(format)


def read_job(out: Path, err: Path, ending: Ending, format: LogFormat) -> Evidence:
    """Read a job as the acceptance rule sees it: what is in job.err counts, and job.out only explains."""
    found = Evidence(Progress(format), ending, for_verdict=True)
    output, errors = LogFile(out), LogFile(err)
    # job.err is read first, since its Start marker holds numbers that the step patterns need.
    LogReader(found, JOB_ERR).read(errors)
    LogReader(found, JOB_OUT).read(output)
    has_steps = bool(found.progress.series.steps)
    if output.empty and not output.trouble and not has_steps:
        found.gaps.append(f"{out.name} is empty")
    found.err_is_empty = errors.empty
    tail = [line for line in errors.last_lines() if line.strip()][-_ERR_TAIL_LINES:]
    found.err_tail = [line[:_ERR_TAIL_WIDTH].decode(errors="replace") for line in tail]
    stamped_log = found.progress.steps.stamped_log
    if stamped_log is not None or not has_steps:
        log = errors if stamped_log == JOB_ERR else output
        found.progress.widen_stamps(log.first_lines(), log.last_lines())
    found.failures.sort(key=lambda failure: failure.position)
    found.gaps += ending.gaps
    return found


def read_logs(paths: Sequence[Path], ending: Ending, format: LogFormat) -> Evidence:
    """Read any logs of one job alike. Only what ended a process for good is among the failures."""
    found = Evidence(Progress(format), ending, for_verdict=False)
    ranks = _ranks_by_path(paths)
    # Progress bars go to standard error, and give their steps to the loss lines of standard output.
    for number, path in enumerate(sorted(paths, key=lambda path: "err" not in path.name)):
        log = LogFile(path)
        LogReader(found, number, ranks.get(path)).read(log)
        if found.progress.steps.stamped_log == number:
            found.progress.widen_stamps(log.first_lines(), log.last_lines())
    notices = found.launchers.notices
    found.launchers.notices = {kind: notices[kind] for kind in notices if _ended_job(notices[kind], found)}
    found.gaps += ending.gaps
    return found


def recognise_format(paths: Sequence[Path]) -> str | None:
    """Return the known format of a job's logs, as a recipe's `logs.format` names it, or None."""
    name = read_logs(paths, Ending(), LogFormat()).progress.reader.name
    return None if name == BARE_BAR else name


def _ranks_by_path(paths: Sequence[Path]) -> dict[Path, int]:
    """Return the rank of each log whose name gives one. torchrun's local ranks count only for one node."""
    local = {path: match for path in paths if (match := _LOCAL_RANK_IN_PATH.search(path.as_posix()))}
    nodes = {path.parents[2] for path in local}
    named = {path: match for path in paths if (match := _RANK_IN_PATH.search(path.as_posix()))}
    matches = local | named if len(nodes) == 1 else named
    return {path: int(match[match.lastindex or 1]) for path, match in matches.items()}


def _ended_job(notice: Notice, found: Evidence) -> bool:
    recovery = found.recovery_at(notice.position)
    # When a script ends, Slurm cancels the helpers that it left running.
    tidying_up = "*** STEP" in notice.line and "DUE TO" not in notice.line and recovery.finished
    return not (tidying_up or found.stopped_as_planned or recovery.restarted(notice.position))


class LogReader:
    """Adds one log to the evidence. `rank` is that of its lines, if the whole log is one rank's."""

    def __init__(self, found: Evidence, number: int, rank: int | None = None) -> None:
        self._found, self._number, self._rank = found, number, rank
        self._strict = found.for_verdict and number == JOB_ERR
        self._explains_only = found.for_verdict and number == JOB_OUT
        self._patterns = patterns_for(found.progress.format)
        self._recovery = found.recoveries[number] = Recovery()
        self.finder = FailureFinder(signatures(found.progress.format), self._recovery, self._strict)

    def read(self, log: LogFile) -> None:
        found = self._found
        for offset, text, mask in self._patterns.filter.lines(log, self.finder.wants_next):
            self.read_line(offset, text, mask)
        found.log_sizes[self._number] = log.size
        self._hand_over_failures()
        if log.trouble:
            found.gaps.append(log.trouble)
            found.log_lost = True

    def read_line(self, offset: int, text: str, mask: int) -> Step | None:
        """Read a line with its mask from the line filter, and return its step if it has one."""
        may_be, position = self._patterns.meaning_of(mask), Position(self._number, offset)
        if may_be.marker and not self._explains_only and (marker := parse_marker(text)):
            self._read_marker(marker, position)
            return None
        line = split_line(text)
        step = self._read_progress(line, position, may_be)
        if may_be.from_launcher and not self._explains_only:
            self._read_launcher(line, position)
        if (
            may_be.signatures
            or may_be.about_collective
            or may_be.exit
            or may_be.trace
            or self.finder.wants_next()
        ):
            for part in split_writers(line):
                if may_be.about_collective:
                    self._read_collective(part, position)
                self.finder.feed(part, position, may_be.signatures, may_be.trace, may_be.exit)
        return step

    def _read_progress(self, line: Line, position: Position, may_be: MayBe) -> Step | None:
        progress = self._found.progress
        step = progress.feed_step(line, may_be.formats, self._number) if may_be.formats else None
        if step:
            self._recovery.note_step(progress.reader.best, step, line.whole, position)
        if may_be.other_progress:
            progress.feed_other(line.text)
        if may_be.finish and _FINISHED.search(line.body):
            self._recovery.finished_at = position
        return step

    def _is_of_earlier_start(self, position: Position) -> bool:
        return not self._strict and position.log == self._number and self._recovery.got_further(position)

    def _read_launcher(self, line: Line, position: Position) -> None:
        said = self._found.launchers
        notices_before = len(said.notices)
        said.feed(line, position, self._is_of_earlier_start)
        if len(said.notices) > notices_before:
            self.finder.new_phase(position)

    def _read_collective(self, line: Line, position: Position) -> None:
        said = self._found.collectives
        if said.first_report is not None and self._is_of_earlier_start(said.first_report):
            said.forget()
        said.feed(line if line.rank is not None else line._replace(rank=self._rank), position)

    def _read_marker(self, marker: Marker, position: Position) -> None:
        found = self._found
        match marker:
            case Start() if not found.start:
                found.start, found.collectives.world = marker, marker.world
                if not found.progress.series.steps:
                    found.progress.set_variables({**marker.variables, "resumed_from": marker.resumed_from})
            case Stop() if not found.stop:
                found.stop, found.stop_position = marker, position
                self.finder.new_phase(position)
            case Problem() if not found.problem:
                found.problem, found.problem_position = marker, position
            case Suspect():
                found.suspect = marker
            case Checkpoint():
                found.checkpoint |= marker.size > 0
            case End():
                found.end = marker

    def _hand_over_failures(self) -> None:
        found = self._found
        for failure in self.finder.finish():
            if failure.line.rank is None and self._rank is not None:
                failure = failure._replace(line=failure.line._replace(rank=self._rank))
                found.reporters.add(self._rank)
            self._list_for(failure).append(failure)
        found.clues = self.finder.clues() | found.clues
        found.reporters |= self.finder.reporters
        for cause, writers in self.finder.writers.items():
            if writers:
                found.writers[cause] |= writers if self._rank is None else {self._rank}

    def _list_for(self, failure: Failure) -> list[Failure]:
        found = self._found
        if (self._strict and failure.breaks_rule) or (self._explains_only and failure.signature.fatal):
            return found.failures
        if failure.survived or self.finder.is_overcome(failure):
            return found.overcome
        return found.failures if failure.died and not found.for_verdict else found.hints
