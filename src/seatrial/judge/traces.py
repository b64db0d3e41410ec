"""Gathers the interleaved lines of many processes into whole tracebacks and aborts."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from seatrial.judge.logs.crash import ABORT, TRACEBACK
from seatrial.judge.logs.lines import Line

Source = tuple[int | None, str | None, int | None]

WARNING = re.compile(
    r"Warning: |(?<!=)\b(?:WARN|WARNING|INFO)\b|\[warning\]|^\S+ \S+: [IWE] |^\[[\w,]+ @ 0x"
    r"|(?i:retrying|falling back|skipping)"
)
"""A line by a process that went on."""
RAISED = re.compile(r"[\s|]*(?:\w+\.)*\w*(?:Error|Exception|Interrupt)(?::|$)")
_ANY_CLASS = re.compile(
    r"(?:\| )?(?:(?:[\w<>]+\.)+(?:[A-Z]\w*|\w*error|timeout)|[A-Z][a-z]+(?:[A-Z][a-z]*)+|Exception)(?::|$)"
)
_CHAINED = re.compile("During handling of the above exception|The above exception was the direct cause")
_NESTED = re.compile(r"Original Traceback|Traceback \(most recent call last\): \(RANK")
_OTHER_WRITER = re.compile(r"srun: |slurmstepd|\[?\d{2,4}[-/:]\d\d|wandb: |.*\d%\||Exception ignored")
_RANK_PREFIX = re.compile(r"\[rank(\d{1,6})\]:")
_TRACEBACK, _ABORT = re.compile(TRACEBACK), re.compile(ABORT)

_MESSAGE_LINES = 24
_PATIENCE = 2000
"""How many lines of other processes may come between two lines of one traceback."""
_MOST_OPEN = 1024


@dataclass(eq=False)
class Trace:
    """A chain of exceptions, or an abort, or one line that reports a failure."""

    position: int
    first: Line
    python: bool = False
    survived: bool = False
    """The process printed it and went on."""
    messages: list[list[str]] = field(default_factory=list)
    frames: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    shown: list[str] = field(default_factory=list)
    unfinished: bool = False
    tangled: bool = False
    """Another traceback with the same prefix was being printed at the same time."""
    chained: bool = False
    listening: bool = False
    last_seen: int = 0

    def add_message(self, line: Line) -> None:
        self.listening, self.unfinished = True, False
        if len(self.messages) < _MESSAGE_LINES:
            self.messages.append([line.text.lstrip("| ")])
            self.shown.append(line.whole)


class TraceCollector:
    """Calls `finished` with each trace, not always in the order in which they began."""

    def __init__(self, finished: Callable[[Trace], None]) -> None:
        self._finished = finished
        self._waiting: dict[Source, list[Trace]] = {}
        """Tracebacks that have not reached their exception yet."""
        self._latest: dict[Source, Trace] = {}
        self._ignored: set[Source] = set()
        self._active_until = -1
        self._position = 0

    def wants_next(self) -> bool:
        return self._position < self._active_until

    def feed(self, line: Line, position: int) -> bool:
        """Whether the line was the start, a frame or the exception of a trace."""
        self._position = position
        source, text = (line.task, line.worker, line.rank), line.text
        if start := _TRACEBACK.search(text):
            # A progress bar leaves its line unfinished, so the prefix can come in the middle.
            if line.rank is None and (prefix := _RANK_PREFIX.search(text, 0, start.start())):
                line = line._replace(rank=int(prefix[1]))
            self._begin(line)
            return True
        if _ABORT.search(text):
            self._abort(line)
            return True
        if text.startswith("Exception ignored"):
            self._ignored.add(source)
        if self._waiting.get(source) and self._extend_traceback(source, line):
            return True
        if trace := self._latest.get(source):
            self._extend_message(trace, line)
        return False

    def close(self) -> None:
        for trace in [
            *self._latest.values(),
            *(trace for group in self._waiting.values() for trace in group),
        ]:
            self._finished(trace)
        self._latest, self._waiting = {}, {}

    def _touch(self, trace: Trace) -> None:
        trace.last_seen, self._active_until = self._position, self._position + _PATIENCE

    def _begin(self, line: Line) -> None:
        source = (line.task, line.worker, line.rank)
        trace = self._latest.get(source)
        if trace and (trace.chained or _NESTED.search(line.text)):
            del self._latest[source]
        else:
            survived = source in self._ignored or line.level in ("V", "I", "W")
            trace = Trace(self._position, line, python=True, survived=survived, shown=[line.whole])
        self._ignored.discard(source)
        trace.chained, trace.unfinished = False, True
        waiting = self._waiting.setdefault(source, [])
        while waiting and (len(waiting) >= 64 or self._position - waiting[0].last_seen > _PATIENCE):
            self._finished(waiting.pop(0))
        waiting.append(trace)
        for other in waiting:
            other.tangled |= len(waiting) > 1
        self._touch(trace)

    def _abort(self, line: Line) -> None:
        # Only the first line of what C++ prints has a rank prefix.
        source = (line.task, line.worker, None)
        trace = Trace(self._position, line)
        trace.add_message(line)
        self._set_latest(source, trace)

    def _extend_traceback(self, source: Source, line: Line) -> bool:
        waiting = self._waiting[source]
        if RAISED.match(line.text) or (_ANY_CLASS.match(line.text) and "Warning: " not in line.text):
            trace = waiting.pop(0)
            trace.add_message(line)
            self._set_latest(source, trace)
            return True
        if not line.text.startswith((" ", "\t")):
            return False
        for trace in waiting:
            trace.frames.append(line.text[:400])
            self._touch(trace)
        return True

    def _extend_message(self, trace: Trace, line: Line) -> None:
        text = line.text
        if _CHAINED.search(text):
            trace.chained = True
        elif line.level != (trace.first.level if trace.python else None) or _OTHER_WRITER.match(text):
            trace.listening = False
        elif trace.listening and text.strip() and not WARNING.search(text) and not text.startswith("frame #"):
            trace.messages[-1].append(text[:2000])
            trace.shown.append(line.whole)
            trace.listening = len(trace.messages[-1]) < _MESSAGE_LINES

    def _set_latest(self, source: Source, trace: Trace) -> None:
        if previous := self._latest.pop(source, None):
            self._finished(previous)
        elif len(self._latest) >= _MOST_OPEN:
            self._finished(self._latest.pop(next(iter(self._latest))))
        self._latest[source] = trace
        self._touch(trace)
