"""One pass over each of a job's logs, which gathers the evidence."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from seatrial.config.logs import LogFormat, Signature
from seatrial.diagnosis import collectives, failures, launchers
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failures import FailureFinder
from seatrial.diagnosis.progress import Progress, other_patterns
from seatrial.diagnosis.recovery import FILE, FINISHED, Recovery
from seatrial.diagnosis.table import signatures
from seatrial.logs.blocks import LogFile
from seatrial.logs.crash import EXIT_PATTERNS
from seatrial.logs.format_reader import step_patterns
from seatrial.logs.lines import Line, split_line, split_writers
from seatrial.logs.pace import Pace
from seatrial.logs.sieve import Sieve
from seatrial.logs.steps import candidate_formats
from seatrial.runs.ending import Ending
from seatrial.runs.markers import PREFIX, Checkpoint, End, Marker, Problem, Start, Stop, Suspect, parse_marker

_KINDS = 7
_MARKER, _OTHER, _LAUNCHER, _COLLECTIVE, _FINISH, _EXIT, _FAILURE = (1 << bit for bit in range(_KINDS))
_FINISHED = re.compile(FINISHED)
# As torchrun's log folders, submitit, mpirun and scripts name the log of one rank.
_RANK_IN_PATH = re.compile(
    r"(?i)(?<![a-z])(?<!local.)(?<!node.)rank[-_.]?(\d{1,6})(?:[._/-][^/]*)?$|\d_(\d+)_log\.\w+$"
)
_LOCAL_RANK_IN_PATH = re.compile(r"attempt_\d+/(\d+)/std(?:out|err)\.log$")


def pattern_groups(format: LogFormat) -> list[list[str]]:
    """Return the patterns for each bit of the sieve's mask: kinds of line, formats, signatures."""
    kinds = (
        [re.escape(PREFIX)],
        other_patterns(format),
        launchers.PATTERNS,
        collectives.PATTERNS,
        [FINISHED],
        EXIT_PATTERNS,
        failures.PATTERNS,
    )
    formats = map(step_patterns, candidate_formats(format))
    return [*map(list, kinds), *formats, *([entry.pattern] for entry in _of_lines(format))]


def _of_lines(format: LogFormat) -> list[Signature]:
    return [entry for entry in signatures(format) if entry.fatal or entry.explains]


@lru_cache(maxsize=8)
def _sieve(format: LogFormat) -> Sieve:
    return Sieve(pattern_groups(format))


def read_job(out: Path, err: Path, ending: Ending, format: LogFormat) -> Evidence:
    """Read a job as the acceptance rule sees it: what is in job.err counts, and job.out only explains."""
    found = Evidence(Progress(format), ending)
    errors, output = LogFile(err), LogFile(out)
    # job.err goes first, since its Start marker holds numbers that the step patterns need.
    _LogReader(found, errors, number=0, strict=True).read()
    # The order of lines in different files is unknown; job.out is taken to come first.
    _LogReader(found, output, number=-1, explains_only=True).read()
    if output.empty and not output.trouble and not found.progress.series.steps:
        found.gaps.append(f"{out.name} is empty")
    found.err_is_empty = errors.empty
    tail = [line for line in errors.last_lines() if line.strip()][-100:]
    found.err_tail = [line[:2000].decode(errors="replace") for line in tail]
    stamped = found.progress.track.stamped_log
    if stamped or not found.progress.series.steps:
        log = errors if stamped == err != out else output
        found.progress.widen_stamps(log.first_lines(), log.last_lines())
    found.failures.sort(key=lambda failure: failure.position)
    found.gaps += ending.gaps
    return found


def read_logs(paths: Sequence[Path], ending: Ending, format: LogFormat) -> Evidence:
    """Read any logs of one job alike. Only what ended a process for good is among the failures."""
    found = Evidence(Progress(format), ending)
    local = [match[1] for path in paths if (match := _LOCAL_RANK_IN_PATH.search(path.as_posix()))]
    one_node = len({path.parents[2] for path in paths if _LOCAL_RANK_IN_PATH.search(path.as_posix())}) == 1
    # Progress bars go to standard error, and give their steps to the loss lines of standard output.
    for number, path in enumerate(sorted(paths, key=lambda path: "err" not in path.name)):
        named = _RANK_IN_PATH.search(path.as_posix())
        if not named and local and one_node:
            named = _LOCAL_RANK_IN_PATH.search(path.as_posix())
        log = LogFile(path)
        _LogReader(found, log, number, rank=int(named[named.lastindex or 1]) if named else None).read()
        if found.progress.track.stamped_log == path:
            found.progress.widen_stamps(log.first_lines(), log.last_lines())
    found.gaps += ending.gaps
    return found


def recognise_format(paths: Sequence[Path]) -> str | None:
    """Return the known format of a job's logs, as a recipe's `logs.format` names it, or None."""
    return read_logs(paths, Ending(), LogFormat()).progress.reader.name


class _LogReader:
    def __init__(
        self,
        found: Evidence,
        log: LogFile,
        number: int,
        *,
        strict: bool = False,
        explains_only: bool = False,
        rank: int | None = None,
    ) -> None:
        self._found, self._log, self._number, self._rank = found, log, number, rank
        self._strict, self._explains_only = strict, explains_only
        self._format = found.progress.format
        self._recovery = found.recoveries[number] = Recovery()
        self._pace = Pace(zero_matters=self._format.zero_loss_fails is True)
        self._finder = FailureFinder(signatures(self._format), self._recovery, self._pace, strict)
        self._signatures, self._formats = _of_lines(self._format), len(candidate_formats(self._format))
        self._fatal = sum(
            entry.fatal << bit for bit, entry in enumerate(self._signatures, _KINDS + self._formats)
        )
        self.wants_next = self._finder.wants_next

    def can_spare(self) -> int:
        undecided, needed = not self._finder.has_plenty, _MARKER
        for bit, reader in enumerate(self._found.progress.reader.readers, _KINDS):
            needed |= (reader.lines > 0 or (undecided and not reader.guessed)) << bit
        if undecided:
            needed |= self._fatal | (_OTHER if self._format.rank else 0)
            needed |= 0 if self._explains_only else _EXIT | _FAILURE
        return ~needed

    def read(self) -> None:
        found, pace, start = self._found, self._pace, self._number * FILE
        for offset, text, mask in _sieve(self._format).lines(self._log, self, pace):
            if mask & _MARKER and not self._explains_only and (marker := parse_marker(text)):
                self._note_marker(marker, start + offset)
            else:
                self._read_line(split_line(text), start + offset, mask)
        found.sizes[self._number] = pace.size
        found.skimmed |= pace.skimmed
        self._sort_failures()
        if self._log.trouble:
            found.gaps.append(self._log.trouble)
            found.log_lost = True

    def _is_stale(self, position: int) -> bool:
        return not self._strict and position // FILE == self._number and self._recovery.outlived(position)

    def _read_line(self, line: Line, position: int, mask: int) -> None:
        found = self._found
        if formats := mask >> _KINDS & (1 << self._formats) - 1:
            self._pace.spend(len(line.text), len(found.progress.reader.readers) // 4)
            found.progress.feed_step(line, formats, self._log.path, self._recovery, position)
        if mask & _OTHER:
            found.progress.feed_other(line.text)
        if mask & _FINISH and _FINISHED.search(line.body):
            self._recovery.finished_at = position
        if mask & _LAUNCHER and not self._explains_only:
            before = len(found.launchers.notices)
            found.launchers.feed(line, position, self._is_stale)
            if len(found.launchers.notices) > before:
                self._finder.new_phase(position)
        named = mask >> _KINDS + self._formats
        if not (named or mask & (_COLLECTIVE | _EXIT | _FAILURE) or self.wants_next()):
            return
        candidates = (
            [entry for bit, entry in enumerate(self._signatures) if named >> bit & 1] if named else []
        )
        for part in split_writers(line):
            if mask & _COLLECTIVE:
                self._read_collective(part, position)
            self._finder.feed(part, position, candidates, bool(mask & _FAILURE), bool(mask & _EXIT))

    def _read_collective(self, line: Line, position: int) -> None:
        said = self._found.collectives
        if said.first_report is not None and self._is_stale(said.first_report):
            said.forget()
        said.feed(line if line.rank is not None else line._replace(rank=self._rank), position)

    def _sort_failures(self) -> None:
        found, finder = self._found, self._finder
        for failure in finder.finish():
            if failure.line.rank is None and self._rank is not None:
                failure = failure._replace(line=failure.line._replace(rank=self._rank))
                found.reporters.add(self._rank)
            if (self._strict and failure.counts) or (self._explains_only and failure.signature.fatal):
                found.failures.append(failure)
            elif failure.minor or finder.is_overcome(failure):
                found.overcome.append(failure)
            elif failure.died and not (self._strict or self._explains_only):
                found.failures.append(failure)
            else:
                found.hints.append(failure)
        found.clues = finder.clues | found.clues
        found.reporters |= finder.reporters
        for cause, writers in finder.writers.items():
            found.writers[cause] |= writers if self._rank is None else {self._rank}

    def _note_marker(self, marker: Marker, position: int) -> None:
        found = self._found
        match marker:
            case Start() if not found.start:
                found.start, found.collectives.world = marker, marker.world
                if not found.progress.series.steps:
                    found.progress.start({**marker.variables, "resumed_from": marker.resumed_from})
            case Stop() if not found.stop:
                found.stop, found.stop_position = marker, position
                self._finder.new_phase(position)
            case Problem() if not found.problem:
                found.problem = (position, marker)
            case Suspect():
                found.suspect = marker
            case Checkpoint():
                found.checkpoint |= marker.size > 0
            case End():
                found.end = marker
