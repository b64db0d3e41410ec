"""Finds the failures in one log, and the lines that may explain them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from seatrial.config.logs import Signature
from seatrial.diagnosis import traces
from seatrial.diagnosis.diagnosis import FORBIDDEN, Failure, diagnose
from seatrial.diagnosis.recovery import Recovery
from seatrial.diagnosis.table import matches
from seatrial.diagnosis.traces import RAISED, WARNING, Trace, TraceCollector
from seatrial.logs.crash import launcher_saw_exit, shell_saw_exit
from seatrial.logs.lines import Line
from seatrial.logs.pace import Pace

PATTERNS = (FORBIDDEN.pattern, *traces.PATTERNS)

NEARBY = 16384
"""Lines that are no further apart than this many bytes are taken to be about one event."""
_ALARMED = re.compile(
    r"(?i:error|fatal|critical|failed|can't|cannot|could not|unable to|not found)|NCCL WARN"
)
_MOST_SURVIVED = 20
"""The first already fails the run, and a retry loop can print millions."""
_KIND = ("counts", "died", "forbidden", "minor", "effect")
_PLENTY = 100
_ROUTINE = 10
_SEARCHES_A_TRACE = 25


class Clue(NamedTuple):
    position: int
    line: Line


class FailureFinder:
    """Keeps one failure of each kind since the last call of `new_phase`, so memory stays bounded.

    That is the first, unless training went on after it. With `strict`, one that counts is never replaced.
    """

    def __init__(self, table: Sequence[Signature], recovery: Recovery, pace: Pace, strict: bool) -> None:
        self.table, self._recovery, self._pace, self._strict = table, recovery, pace, strict
        self.clues: dict[Signature, Clue] = {}
        """A line that matched, for each signature with `explains`."""
        self.writers: defaultdict[str, set[object]] = defaultdict(set)
        """For each cause, the ranks that died of it, or the positions where no rank is known."""
        self.reporters: set[int] = set()
        """Ranks that said something before they died."""
        self._traces = TraceCollector(self._record)
        self._kept: dict[tuple[object, ...], Failure] = {}
        self._phases: list[int] = []
        self._survived = self._serious = 0
        self._logged: list[int] = []
        self.wants_next = self._traces.wants_next

    @property
    def has_plenty(self) -> bool:
        """Tell whether so many failures were found that the job has failed whatever else the log holds."""
        return self._serious > _PLENTY

    def new_phase(self, position: int) -> None:
        self._phases.append(position)

    def feed(
        self,
        line: Line,
        position: int,
        candidates: Sequence[Signature],
        may_be_trace: bool,
        may_be_exit: bool,
    ) -> None:
        text = line.body
        trace = self._traces.feed(line, position) if may_be_trace or self.wants_next() else None
        counted = bool(trace and (trace.python or trace.abort))
        if not candidates and (counted or not (may_be_trace or may_be_exit)):
            return
        self._pace.spend(len(text), len(candidates))
        warning = line.is_warning or bool(WARNING.search(line.text))
        for signature in candidates:
            if (signature.fatal or signature.explains) and matches(signature, line.text, line.text):
                if signature.explains and not (trace and text.startswith((" ", "│"))):
                    self._add_clue(signature, Clue(position, line), warning)
                if signature.fatal:
                    self._keep(
                        Failure(position, signature, line, text, [line.whole], minor=signature.harmless)
                    )
                    return
                if "exit" in signature.explains and not (trace or warning) and _ALARMED.search(text):
                    self._keep(
                        Failure(position, signature, line, text, [line.whole], counts=False, died=False)
                    )
        if counted:
            return
        if may_be_exit and launcher_saw_exit(text):
            self._record_line(line, position, counts=True, died=True, survived=line.is_warning)
        elif FORBIDDEN.search(line.text):
            self._record_line(
                line, position, counts=True, died=False, survived=warning or not RAISED.match(text)
            )
        elif may_be_exit and shell_saw_exit(text):
            # A script also terminates helpers of its own.
            self._record_line(line, position, counts=False, died="Terminated" not in text, survived=False)

    def finish(self) -> list[Failure]:
        self._traces.close()
        self.clues = {
            key: clue for key, clue in self.clues.items() if not self._recovery.went_on(clue.position)
        }
        return sorted(self._kept.values(), key=lambda failure: failure.position)

    def is_overcome(self, failure: Failure) -> bool:
        """Tell whether training went on after this failure."""
        return (self._recovery.outlived if failure.died else self._recovery.went_on)(failure.position)

    def _add_clue(self, signature: Signature, clue: Clue, warning: bool) -> None:
        signature = _as_warning(signature) if warning and not signature.fatal else signature
        if signature not in self.clues or self._recovery.went_on(self.clues[signature].position):
            self.clues[signature] = clue

    def _record_line(self, line: Line, position: int, *, counts: bool, died: bool, survived: bool) -> None:
        trace = Trace(position, line, survived=survived)
        trace.add_message(line)
        self._record(trace, counts=counts, died=died)

    def _record(self, trace: Trace, **known: bool) -> None:
        if trace.survived and self._survived >= _MOST_SURVIVED:
            self._serious += 1
            return
        self._pace.spend(sum(map(len, trace.shown)), _SEARCHES_A_TRACE)
        failure = diagnose(trace, self.table)._replace(**known)  # type: ignore[arg-type]
        excusable = failure.effect or failure.signature.harmless
        self._survived += trace.survived and failure.counts and not excusable
        self._serious += (failure.counts or not self._strict) and not excusable
        if not failure.died:
            # Where exceptions have been logged all along, one more of no known cause is no news.
            usual = len(self._logged) == _ROUTINE and failure.position - max(self._logged) > NEARBY
            failure = failure._replace(routine=usual and failure.signature.cause == "exception")
            self._logged = [*self._logged, failure.position][:_ROUTINE]
        if failure.counts and trace.first.rank is not None:
            self.reporters.add(trace.first.rank)
        if failure.python and not failure.minor and len(writers := self.writers[failure.signature.cause]) < 8:
            writers.add(f"at {failure.position}" if trace.first.rank is None else trace.first.rank)
        self._keep(failure)

    def _keep(self, failure: Failure) -> None:
        phase = sum(start < failure.position for start in self._phases)
        key = (phase, failure.signature, *(getattr(failure, name) for name in _KIND))
        kept = self._kept.setdefault(key, failure)
        first, last = (kept, failure) if kept.position <= failure.position else (failure, kept)
        stale = self.is_overcome(first) or (not first.died and last.position - first.position > NEARBY)
        if not stale or (self._strict and first.counts):
            self._kept[key] = first
        else:
            same_writer = first.line.source == last.line.source or self.is_overcome(first)
            routine = last.routine or (not last.died and same_writer and first.place == last.place)
            self._kept[key] = last._replace(routine=routine)


@lru_cache(maxsize=256)
def _as_warning(signature: Signature) -> Signature:
    """Return the signature of a warning, which may explain a related error, but never an exit with none."""
    return signature.model_copy(
        update={"explains": tuple(name for name in signature.explains if name != "exit")}
    )
