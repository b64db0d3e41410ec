"""Gathers the interleaved lines of many processes into whole tracebacks and aborts."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from seatrial.logs.crash import ABORT, TRACEBACK
from seatrial.logs.lines import Line, Source

T = TypeVar("T")

WARNING = re.compile(
    r"Warning: |(?<!=)(?<!NCCL )\bWARN\b|(?<!=)\b(?:WARNING|INFO|DEBUG)\b|\[warning\]|^\S+ \S+: [IWE] "
    r"|^\[[\w,]+ @ 0x|(?i:retrying|will retry|falling back|skipping|ignoring|: ignored)"
)
"""A line by a process that went on. NCCL's warnings are its errors."""
_CLASS = r"(?:\w{1,60}\.){0,12}\w{0,80}(?:Error|Exception|Interrupt)"
RAISED = re.compile(rf"[\s|]*{_CLASS}(?:\([\w.]+\))?(?::|$)")
_ANY_CLASS = re.compile(
    r"(?:\| )?(?:(?:[\w<>]+\.)+(?:[A-Z]\w*|\w*error|timeout)|[A-Z][a-z]+(?:[A-Z][a-z]*)+|Exception)(?::|$)"
)
# A number after the colon makes it a metric, such as a mean squared error.
_NAMED = re.compile(
    r"(?:(?<=[a-zA-Z\d])Error: |Exception: |RayTaskError\([\w.]+\): )(?! *[-+]?\d*\.\d| *tensor\()\S"
    r"|(?:(?<=[a-zA-Z\d])Error\(|Exception\()['\"]\w"
    r"|(?<!except )\bKeyboardInterrupt:? *$"
)
_SCRAMBLED = re.compile(r"[a-zA-Z]Error|[a-z]Exception|KeyboardInterrupt")
_SOURCE = re.compile(r"\b(?:raise|except|class|import|assert|def) |^\s*(?:#|-*> *\d|\d+  )|\(f?['\"]\w*$")
_FRAME = re.compile(
    r"""File\ "(?P<file>[^"]{1,500})",\ line\ (?P<line>\d+)(?:,\ in\ (?P<function>[\w<>.]+)|\s*$)
    |[│┃]\ (?P<boxed>\S{1,500}):(?P<boxed_line>\d+)\ in(?:\ (?P<boxed_function>[\w<>.]+))?""",
    re.VERBOSE,
)
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|[/\\][Ll]ib(?:64)?[/\\]python|\\[Ll]ib\\|^<|/bin/[\w-]+$|/torch/|\.pyx$|\.pxi$"
    r"|/seatrial[_/]probe/"
)
_ENTRY_POINT = re.compile(
    r"runpy|/bin/[\w-]+$|__main__\.py|^<(?:string|stdin)>|multiprocessing[/\\](?:process|spawn|errors.__init__)\.py"
)
_CHAINED = re.compile(
    "During handling of the above exception|The above exception was the direct cause"
    r"|terminated with the following error:|failed during processing with trace:"
)
_NESTED = re.compile(r"Original Traceback|Traceback \(most recent call last\): \(RANK")
_OTHER_WRITER = re.compile(
    r"srun: |slurmstepd|\[seatrial|\[?\d{2,4}[-/:]\d\d|wandb: |.*\d%\||Exception ignored"
)
_ANNOUNCEMENT = re.compile(
    r"(?P<ignored>Exception ignored|--- Logging error ---|Error in atexit\.)|(?P<thread>Exception in thread )"
    r"|(?P<fatal>Error executing job with overrides|Submitted job triggered an exception)"
)
_TRACEBACK, _ABORT, _PROCESS_ID = re.compile(TRACEBACK), re.compile(ABORT), re.compile(r"\d{3,}")

PATTERNS = (TRACEBACK, ABORT, _NAMED.pattern, _ANNOUNCEMENT.pattern, r'", line \d')

_MESSAGE_LINES, _MOST_MESSAGES, _MOST_OPEN = 24, 64, 1024
_PATIENCE = 2000
"""How many lines of other processes may come between two lines of one traceback."""
_LINES_A_FRAME = 3


@dataclass
class Message:
    lines: list[str]
    place: str | None = None
    """The deepest frame in the user's code."""
    raised_there: bool = False
    """No library's frame is deeper."""


@dataclass(eq=False)
class Trace:
    """A chain of exceptions, an abort, or one line that reports a failure.

    Tracebacks that are printed at once with the same prefix cannot be told apart, and form one trace.
    """

    position: int
    first: Line
    python: bool = False
    """It starts with Python's `Traceback` line."""
    abort: bool = False
    survived: bool = False
    """The process printed it and went on."""
    in_thread: bool = False
    uncaught: bool = False
    """Its frames reach the program's entry point, so nothing caught it."""
    messages: list[Message] = field(default_factory=list)
    frames: deque[str] = field(default_factory=lambda: deque(maxlen=200))
    place: str | None = None
    in_user_code: bool = False
    """Both as of the latest frame."""
    shown: list[str] = field(default_factory=list)
    waiting: int = 0
    """How many of its tracebacks have not reached their exception."""
    loose: list[str] = field(default_factory=list)
    """Pieces of lines that could belong to any of its tracebacks."""
    tangled: bool = False
    overflowed: bool = False
    chained: int = 0
    listening: bool = False
    last_seen: int = 0

    def add_message(self, line: Line) -> None:
        text = line.body.lstrip("| ")
        known = (_PROCESS_ID.sub("", each.lines[0]) for each in self.messages)
        is_new = not self.tangled or _PROCESS_ID.sub("", text) not in known
        self.listening = is_new and len(self.messages) < _MOST_MESSAGES
        self.overflowed |= is_new and not self.listening
        if self.listening:
            self.messages.append(Message([text], self.place, self.in_user_code))
            self.shown.append(line.whole)

    def add_frame(self, text: str) -> None:
        self.frames.append(text[:400])
        if frame := _FRAME.search(text):
            file, function = frame["file"] or frame["boxed"], frame["function"] or frame["boxed_function"]
            self.in_user_code = not _LIBRARY.search(file)
            at_top = function == "<module>" or (frame["file"] and not function)
            self.uncaught |= bool(_ENTRY_POINT.search(file) or (self.in_user_code and at_top))
            if self.in_user_code:
                self.place = f"{file}:{frame['line'] or frame['boxed_line']}"
                self.place += f" in {function}" if function else ""


class TraceCollector:
    """Calls `finished` with each trace, not always in the order in which they began."""

    def __init__(self, finished: Callable[[Trace], None]) -> None:
        self._finished = finished
        self._traces: dict[Source, Trace] = {}
        self._aborts: dict[Source, Trace] = {}
        """Only the first line of what C++ prints has a rank prefix, so these are kept without their rank."""
        self._announced: dict[Source, tuple[int, str | None]] = {}
        self._count = self._active_until = 0

    def wants_next(self) -> bool:
        return self._count < self._active_until

    def feed(self, line: Line, position: int) -> Trace | None:
        """Return the trace of which the line is the start, a frame or an exception."""
        self._count += 1
        source, text = line.source, line.body
        if announced := _ANNOUNCEMENT.search(text):
            _put(self._announced, source, (self._count, announced.lastgroup))
        trace = self._traces.get(source)
        if trace and self._count - trace.last_seen > self._patience(trace):
            self._finish(self._traces.pop(source))
            trace = None
        if headers := len(_TRACEBACK.findall(text)):
            return self._begin(source, trace, line, position, headers)
        if _ABORT.search(text):
            return self._abort(line, position)
        if trace and self._extend_traceback(trace, line):
            return trace
        if self._extend_message(trace, line):
            return None
        if trace and trace.python and trace.waiting:
            return None
        if _FRAME.search(text):
            return self._start(self._traces, source, Trace(position, line, waiting=1))
        if _NAMED.search(text) and not (WARNING.search(text) or _is_source(text) or text.startswith("    ")):
            return self._start(self._traces, source, Trace(position, line, survived=line.is_warning))
        return None

    def close(self) -> None:
        for trace in [*self._traces.values(), *self._aborts.values()]:
            self._finish(trace)
        self._traces, self._aborts = {}, {}

    @staticmethod
    def _patience(trace: Trace) -> int:
        return _PATIENCE if trace.python else _LINES_A_FRAME if trace.waiting else _MESSAGE_LINES

    def _touch(self, trace: Trace) -> None:
        trace.last_seen = self._count
        self._active_until = max(self._active_until, self._count + self._patience(trace))

    def _finish(self, trace: Trace) -> None:
        # Frames with neither a header nor an exception are a stack that something printed for information.
        if trace.python or trace.messages:
            self._finished(trace)

    def _start(self, table: dict[Source, Trace], source: Source, trace: Trace) -> Trace:
        if previous := _put(table, source, trace):
            self._finish(previous)
        if trace.python:
            trace.shown.append(trace.first.whole)
        elif trace.waiting:
            trace.add_frame(trace.first.body)
        else:
            trace.add_message(trace.first)
        self._touch(trace)
        return trace

    def _abort(self, line: Line, position: int) -> Trace:
        source = (line.task, line.worker, None)
        latest = self._aborts.get(source)
        if latest and "what():" in line.body and latest.shown[-1].rstrip().endswith("'"):
            latest.messages[-1].lines.append(line.body[:2000])
            latest.shown.append(line.whole)
            return latest
        return self._start(self._aborts, source, Trace(position, line, abort=True))

    def _begin(self, source: Source, trace: Trace | None, line: Line, position: int, headers: int) -> Trace:
        at, announced = self._announced.pop(source, (0, None))
        announced = announced if self._count - at <= _MESSAGE_LINES else None
        survived = announced == "ignored" or line.is_warning
        if trace and trace.python and trace.waiting and _SCRAMBLED.search(line.body):
            self._extend_traceback(trace, line._replace(body=_TRACEBACK.sub("", line.body)))
        if trace and (trace.chained or _NESTED.search(line.body) or (trace.python and trace.waiting)):
            trace.survived &= survived or not trace.waiting
            trace.python, trace.chained = True, max(trace.chained - headers, 0)
        else:
            started = Trace(position, line, python=True, survived=survived, in_thread=announced == "thread")
            trace = self._start(self._traces, source, started)
        # Only torch's hook for uncaught exceptions puts the rank and a space before a traceback.
        trace.uncaught |= announced == "fatal" or f"[rank{line.rank}]: Traceback" in line.whole
        trace.waiting += headers
        trace.tangled |= trace.waiting > 1
        trace.listening = False
        self._touch(trace)
        return trace

    def _extend_traceback(self, trace: Trace, line: Line) -> bool:
        text = line.body
        if _FRAME.search(text) and trace.listening and "RayTaskError" in trace.messages[-1].lines[0]:
            trace.waiting, trace.listening = 1, False  # Ray prints a worker's frames with no header
        if not (trace.waiting or (trace.tangled and self._count - trace.last_seen <= _MESSAGE_LINES)):
            return False
        if _is_exception(text, trace):
            trace.chained += bool(_CHAINED.search(text))
            exceptions = len(_SCRAMBLED.findall(text.partition(": ")[0])) if trace.tangled else 1
            trace.waiting = max(trace.waiting - max(exceptions, 1), 0)
            trace.add_message(line)
        elif trace.waiting and (text.startswith((" ", "\t", "│", "┃")) or _FRAME.search(text)):
            trace.add_frame(text)
            if not (trace.python or _FRAME.search(text)):
                return True
        else:
            if trace.tangled and len(trace.loose) < _MOST_MESSAGES and _may_be_message(text):
                trace.loose.append(text[:2000])
            return False
        self._touch(trace)
        return True

    def _extend_message(self, trace: Trace | None, line: Line) -> bool:
        text = line.body
        if trace and _CHAINED.search(text):
            trace.chained += 1
            return True
        abort = self._aborts.get((line.task, line.worker, None))
        recent = abort and self._count - abort.last_seen <= _MESSAGE_LINES
        if abort and recent and line.rank in (None, abort.first.rank):
            trace = trace if trace and trace.last_seen > abort.last_seen else abort
        if not (trace and trace.listening):
            return False
        logged = not (trace.python or trace.abort) and _NAMED.search(text) and not text.startswith("nccl")
        if line.level != (trace.first.level if trace.python else None) or _OTHER_WRITER.match(text) or logged:
            trace.listening = False
        elif _may_be_message(text):
            trace.messages[-1].lines.append(text[:2000])
            trace.shown.append(line.whole)
            trace.listening = len(trace.messages[-1].lines) < _MESSAGE_LINES
            return True
        return False


def _is_exception(text: str, trace: Trace) -> bool:
    tangled = trace.tangled
    if RAISED.match(text) or (_ANY_CLASS.match(text) and "Warning: " not in text):
        return True
    # Behind a prefix that is not known, or among pieces of other lines.
    indented = text.startswith(("│", "┃") if tangled else (" ", "\t", "│", "┃"))
    if indented or not (_SCRAMBLED if tangled else _NAMED).search(text):
        return False
    by_other = _OTHER_WRITER.match(text) or WARNING.search(text)
    if by_other and not (_OTHER_WRITER.match(trace.first.body) or WARNING.search(trace.first.body)):
        return False
    return not (_is_source(text) or _FRAME.search(text))


def _is_source(text: str) -> bool:
    """Tell whether a line that names an exception is a line of code."""
    name = _SCRAMBLED.search(text)
    return bool(_SOURCE.search(text, 0, name.start() if name else len(text)))


def _may_be_message(text: str) -> bool:
    other = WARNING.search(text) or _OTHER_WRITER.match(text) or "NCCL WARN" in text
    return bool(text.strip()) and not other and not text.startswith("frame #")


def _put(table: dict[Source, T], source: Source, value: T) -> T | None:
    """Store a value, and return the one that it replaces or crowds out."""
    previous = table.pop(source, None)
    if previous is None and len(table) >= _MOST_OPEN:
        previous = table.pop(next(iter(table)))
    table[source] = value
    return previous
