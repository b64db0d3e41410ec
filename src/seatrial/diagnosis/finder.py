"""Finds the failures in one log, and the lines that may explain them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from seatrial.config.logs import Signature
from seatrial.diagnosis import collector
from seatrial.diagnosis.collector import RAISED, WARNING, TraceCollector
from seatrial.diagnosis.failure import FORBIDDEN, Failure, Outcome, failure_in
from seatrial.diagnosis.position import NEARBY, Position
from seatrial.diagnosis.recovery import Recovery
from seatrial.diagnosis.table import matches
from seatrial.diagnosis.trace import Form, Trace
from seatrial.logs.crash import launcher_saw_exit, shell_saw_exit
from seatrial.logs.lines import Line

PATTERNS = (FORBIDDEN.pattern, *collector.PATTERNS)

_ERROR_WORDS = re.compile(
    r"(?i:error|fatal|critical|failed|can't|cannot|could not|unable to|not found|unavailable|stale file)"
    r"|NCCL WARN"
)
_MOST_SURVIVED = 20
"""Further survived tracebacks are not classified: the first fails a run, and a retry loop prints millions."""
_LOGGED_TO_BE_ROUTINE = 10
"""After so many exceptions that ended no process, a later one of no known cause is routine."""
_MOST_WRITERS = 8
"""It matters only whether one process failed in a certain way, or several."""


class Clue(NamedTuple):
    """A line that matches a signature with `explains`."""

    signature: Signature
    position: Position
    line: Line


class FailureFinder:
    """Keeps one failure of each kind since the last call of `new_phase`, so memory stays bounded.

    That is the first, unless training went on after it. With `strict`, one that breaks the acceptance rule
    is never replaced.
    """

    def __init__(self, table: Sequence[Signature], recovery: Recovery, strict: bool) -> None:
        self._table, self._recovery, self._strict = table, recovery, strict
        self.writers: defaultdict[str, set[int | Position]] = defaultdict(set)
        """For each cause, the ranks that raised it, or the tracebacks' positions where no rank is known."""
        self.reporters: set[int] = set()
        """Ranks that said something before they died."""
        self._traces = TraceCollector(self._record)
        self._clues: dict[Signature, Clue] = {}
        self._kept: dict[tuple[object, ...], Failure] = {}
        self._phases: list[Position] = []
        self._survived = 0
        self._logged_offsets: list[int] = []
        self.wants_next = self._traces.wants_next

    def new_phase(self, position: Position) -> None:
        """Note that the job was told to end, after which the same failure has another meaning."""
        self._phases.append(position)

    def feed(
        self,
        line: Line,
        position: Position,
        candidates: Sequence[Signature],
        may_be_trace: bool,
        may_be_exit: bool,
    ) -> None:
        """Read a line. The last three arguments say what its phrases allow it to be."""
        trace = self._traces.feed(line, position) if may_be_trace or self.wants_next() else None
        if candidates and self._match_line(line, position, candidates, in_trace=trace is not None):
            return
        if not (may_be_trace or may_be_exit) or (trace and trace.form != "message"):
            return
        if may_be_exit and launcher_saw_exit(line.body):
            self._record_line(line, position, "launcher_exit", survived=line.is_warning)
        elif FORBIDDEN.search(line.text):
            survived = _is_warning(line) or not RAISED.match(line.body)
            self._record_line(line, position, "forbidden_word", survived=survived)
        elif may_be_exit and shell_saw_exit(line.body):
            self._record_line(line, position, "shell_exit", survived=False)

    def failures_so_far(self) -> list[Failure]:
        """Return the failures of a log that is still growing, those that are being printed included."""
        unfinished = [failure_in(trace, self._table) for trace in self._traces.open_traces()]
        return sorted([*self._kept.values(), *unfinished], key=lambda failure: failure.position)

    def finish(self) -> list[Failure]:
        self._traces.close()
        return self.failures_so_far()

    def clues(self) -> dict[Signature, Clue]:
        """Return, for each signature, the first line that matches it and that training did not outlast."""
        return {key: clue for key, clue in self._clues.items() if not self._recovery.went_on(clue.position)}

    def is_overcome(self, failure: Failure) -> bool:
        """Tell whether training went on after this failure."""
        if failure.died:
            return self._recovery.got_further(failure.position)
        return self._recovery.went_on(failure.position)

    def _match_line(
        self, line: Line, position: Position, candidates: Sequence[Signature], in_trace: bool
    ) -> bool:
        """Try the signatures that apply to single lines. Return whether a fatal one matched."""
        text = line.body
        is_source_code = in_trace and text.startswith((" ", "│"))
        matching = [signature for signature in candidates if matches(signature, line.text, line.text)]
        warning = bool(matching) and _is_warning(line)
        for signature in matching:
            if signature.explains and not is_source_code:
                clue = _as_warning(signature) if warning and not signature.fatal else signature
                self._add_clue(Clue(clue, position, line))
            if signature.fatal:
                outcome: Outcome = "survived" if signature.harmless else "died"
                self._keep(Failure(position, signature, "fatal_line", outcome, line, text, [line.whole]))
                return True
            if "exit" in signature.explains and not (in_trace or warning) and _ERROR_WORDS.search(text):
                self._keep(Failure(position, signature, "message", "unknown", line, text, [line.whole]))
        return False

    def _add_clue(self, clue: Clue) -> None:
        earlier = self._clues.get(clue.signature)
        if earlier is None or self._recovery.went_on(earlier.position):
            self._clues[clue.signature] = clue

    def _record_line(self, line: Line, position: Position, form: Form, *, survived: bool) -> None:
        trace = Trace(position, line, form, survived=survived)
        trace.add_message(line)
        self._record(trace)

    def _record(self, trace: Trace) -> None:
        if trace.survived and self._survived >= _MOST_SURVIVED:
            return
        failure = failure_in(trace, self._table)
        excusable = failure.follows_sigterm or failure.signature.harmless
        if trace.survived and failure.breaks_rule and not excusable:
            self._survived += 1
        if not failure.died:
            failure = failure._replace(routine=self._is_routine(failure))
            if len(self._logged_offsets) < _LOGGED_TO_BE_ROUTINE:
                self._logged_offsets.append(failure.position.offset)
        rank = failure.line.rank
        if failure.breaks_rule and rank is not None:
            self.reporters.add(rank)
        writers = self.writers[failure.signature.cause]
        if failure.is_traceback and not failure.survived and len(writers) < _MOST_WRITERS:
            writers.add(failure.position if rank is None else rank)
        self._keep(failure)

    def _is_routine(self, failure: Failure) -> bool:
        if len(self._logged_offsets) < _LOGGED_TO_BE_ROUTINE or failure.signature.cause != "exception":
            return False
        return failure.position.offset - max(self._logged_offsets) > NEARBY

    def _keep(self, failure: Failure) -> None:
        phase = sum(start < failure.position for start in self._phases)
        kind = (failure.breaks_rule, failure.has_forbidden_word, failure.outcome, failure.follows_sigterm)
        key = (phase, failure.signature, kind)
        first, last = sorted([self._kept.get(key, failure), failure], key=lambda each: each.position)
        self._kept[key] = self._more_telling(first, last)

    def _more_telling(self, first: Failure, last: Failure) -> Failure:
        """Of two failures of one kind, return the first, unless the job went on after it."""
        if self._strict and first.breaks_rule:
            return first
        overcome = self.is_overcome(first)
        long_before = last.position.offset - first.position.offset > NEARBY
        if not (overcome or (long_before and not first.died)):
            return first
        repeats = first.place == last.place and (overcome or first.line.source == last.line.source)
        return last._replace(routine=last.routine or (repeats and not last.died))


def _is_warning(line: Line) -> bool:
    return line.is_warning or bool(WARNING.search(line.text))


@lru_cache(maxsize=256)
def _as_warning(signature: Signature) -> Signature:
    """Return the signature of a warning, which may explain a related error, but never an exit with none."""
    return signature.model_copy(
        update={"explains": tuple(name for name in signature.explains if name != "exit")}
    )
