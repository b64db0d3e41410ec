"""Sorts the interleaved lines of many processes into whole tracebacks and aborts."""

import re
from collections.abc import Callable
from typing import TypeVar

from seatrial.diagnosis.frames import FRAME, read_dumped_frame
from seatrial.diagnosis.position import Position
from seatrial.diagnosis.trace import MOST_MESSAGE_LINES, Trace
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
"""A line that begins as the last line of a traceback does."""
_RAISED_BY_ANY_NAME = re.compile(
    r"(?:\| )?(?:(?:[\w<>]+\.)+(?:[A-Z]\w*|\w*error|timeout)|[A-Z][a-z]+(?:[A-Z][a-z]*)+|Exception)(?::|$)"
)
# A number after the colon makes it a metric, such as a mean squared error.
_NAMES_EXCEPTION = re.compile(
    r"(?:(?<=[a-zA-Z\d])Error: |Exception: |RayTaskError\([\w.]+\): )(?! *[-+]?\d*\.\d| *tensor\()\S"
    r"|(?:(?<=[a-zA-Z\d])Error\(|Exception\()['\"]\w"
    r"|(?<!except )\bKeyboardInterrupt:? *$"
)
_EXCEPTION_WORD = re.compile(r"[a-zA-Z]Error|[a-z]Exception|KeyboardInterrupt")
_SOURCE_CODE = re.compile(
    r"\b(?:raise|except|class|import|assert|def) |^\s*(?:#|-*> *\d|\d+  )|\(f?['\"]\w*$"
)
_CHAINED = re.compile(
    "During handling of the above exception|The above exception was the direct cause"
    r"|terminated with the following error:|failed during processing with trace:"
    r"|An error occurred while executing the following cell|PapermillExecutionError"
)
RAY_WRAPPER = re.compile("RayTaskError|an error raised in its creation task")
"""An exception of Ray's that carries a worker's own."""
_NESTED = re.compile(r"Original Traceback|Traceback \(most recent call last\): \(RANK")
_OTHER_WRITER = re.compile(
    r"srun: |slurmstepd|\[seatrial|\[?\d{2,4}[-/:]\d\d|wandb: |.*\d%\||Exception ignored"
)
_ANNOUNCEMENT = re.compile(
    r"(?P<ignored>Exception ignored|--- Logging error ---|Error in atexit\.)|(?P<thread>Exception in thread )"
    r"|(?P<fatal>Error executing job with overrides|Submitted job triggered an exception)"
)
_TRACEBACK, _ABORT = re.compile(TRACEBACK), re.compile(ABORT)
_DUMP_BEGINS = "Fatal Python error: "
_DUMPED_THREAD = re.compile(
    r"(?:(?P<crashed>Current thread|Stack)|Thread) .{0,100}\(most recent call first\)"
)

PATTERNS = (
    TRACEBACK,
    ABORT,
    _NAMES_EXCEPTION.pattern,
    _ANNOUNCEMENT.pattern,
    r'", line \d',
    r"\(most recent call first\)",
)

_INDENTS = (" ", "\t", "│", "┃")
_MOST_OPEN_TRACES = 1024
_LONGEST_INTERRUPTION = 2000
"""How many lines of other processes may come between two lines of one traceback."""
_LINES_A_FRAME = 3


class TraceCollector:
    """Calls `finished` with each trace, not always in the order in which they began."""

    def __init__(self, finished: Callable[[Trace], None]) -> None:
        self._finished = finished
        self._traces: dict[Source, Trace] = {}
        self._aborts: dict[Source, Trace] = {}
        self._announcements: dict[Source, tuple[int, str | None]] = {}
        """The line count and the kind of the words that came before a traceback."""
        self._dumps: dict[Source, bool] = {}
        """For each process that dumps its stacks as it dies, whether the crashed thread's is next."""
        self._line_count = self._wanted_until = 0

    def wants_next(self) -> bool:
        """Tell whether the next line may belong to an open trace, whatever words it has."""
        return self._line_count < self._wanted_until

    def feed(self, line: Line, position: Position) -> Trace | None:
        """Return the trace of which the line is the start, a frame or an exception."""
        self._line_count += 1
        text = line.body
        if announcement := _ANNOUNCEMENT.search(text):
            _put(self._announcements, line.source, (self._line_count, announcement.lastgroup))
        trace = self._open_trace_of(line.source)
        if headers := len(_TRACEBACK.findall(text)):
            return self._begin_traceback(trace, line, position, headers)
        if _ABORT.search(text):
            return self._begin_abort(line, position)
        if self._dumps:
            self._read_dump(line)
        if trace and self._extend_traceback(trace, line):
            trace.last_offset = position.offset
            return trace
        if self._extend_message(trace, line) or (trace and trace.is_traceback and trace.unfinished):
            return None
        return self._begin_without_header(line, position)

    def open_traces(self) -> list[Trace]:
        """Return the traces that have not been reported, since more of their lines may come."""
        return [trace for trace in (*self._traces.values(), *self._aborts.values()) if _is_failure(trace)]

    def close(self) -> None:
        for trace in self.open_traces():
            self._finished(trace)
        self._traces, self._aborts = {}, {}

    def _open_trace_of(self, source: Source) -> Trace | None:
        trace = self._traces.get(source)
        if trace and self._lines_since(trace) > _longest_interruption(trace):
            self._finish(self._traces.pop(source))
            return None
        return trace

    def _lines_since(self, trace: Trace) -> int:
        return self._line_count - trace.last_line

    def _keep_open(self, trace: Trace) -> None:
        trace.last_line = self._line_count
        self._wanted_until = max(self._wanted_until, self._line_count + _longest_interruption(trace))

    def _finish(self, trace: Trace) -> None:
        if _is_failure(trace):
            self._finished(trace)

    def _open(self, table: dict[Source, Trace], source: Source, trace: Trace) -> Trace:
        if previous := _put(table, source, trace):
            self._finish(previous)
        if trace.is_traceback:
            trace.shown.append(trace.first.whole)
        elif trace.unfinished:
            trace.add_frame(trace.first.body)
        else:
            trace.add_message(trace.first)
        self._keep_open(trace)
        return trace

    def _begin_without_header(self, line: Line, position: Position) -> Trace | None:
        text = line.body
        if FRAME.search(text):
            return self._open(self._traces, line.source, Trace(position, line, "message", unfinished=1))
        if not _NAMES_EXCEPTION.search(text) or WARNING.search(text) or text.startswith("    "):
            return None
        if _is_source_code(text):
            return None
        return self._open(
            self._traces, line.source, Trace(position, line, "message", survived=line.is_warning)
        )

    def _begin_abort(self, line: Line, position: Position) -> Trace:
        source = _native_source(line)
        if _DUMP_BEGINS in line.body:
            _put(self._dumps, source, False)
        latest = self._aborts.get(source)
        # C++ prints `terminate called after throwing an instance of 'X'`, and then X's own words.
        if latest and "what():" in line.body and latest.shown[-1].rstrip().endswith("'"):
            if len(latest.shown) < MOST_MESSAGE_LINES:
                latest.continue_message(line)
            return latest
        return self._open(self._aborts, source, Trace(position, line, "abort"))

    def _read_dump(self, line: Line) -> None:
        """Follow faulthandler's dump to the innermost frame of the crashed thread that is not a library's."""
        source = _native_source(line)
        abort = self._aborts.get(source)
        if abort is None or source not in self._dumps:
            return
        if thread := _DUMPED_THREAD.search(line.body):
            self._dumps[source] = bool(thread["crashed"])
        frame = read_dumped_frame(line.body) if self._dumps[source] else None
        if frame is None or frame.acts_for_probe is None:
            return
        del self._dumps[source]
        if frame.acts_for_probe:
            abort.messages[0].raised_by_probe = True
            abort.frames.append(line.body)

    def _begin_traceback(self, trace: Trace | None, line: Line, position: Position, headers: int) -> Trace:
        announced_at, announcement = self._announcements.pop(line.source, (0, None))
        if self._line_count - announced_at > MOST_MESSAGE_LINES:
            announcement = None
        survived = announcement == "ignored" or line.is_warning
        if trace and trace.is_traceback and trace.unfinished and _EXCEPTION_WORD.search(line.body):
            # Another process's exception shares the line with this header.
            self._extend_traceback(trace, line._replace(body=_TRACEBACK.sub("", line.body)))
        if trace and _continues(trace, line):
            trace.survived &= survived or not trace.unfinished
            trace.form, trace.announced = "traceback", max(trace.announced - headers, 0)
        else:
            trace = Trace(position, line, "traceback", survived=survived, in_thread=announcement == "thread")
            self._open(self._traces, line.source, trace)
        # Only torch's hook for uncaught exceptions puts the rank and a space before a traceback.
        trace.uncaught |= announcement == "fatal" or f"[rank{line.rank}]: Traceback" in line.whole
        trace.unfinished += headers
        trace.tangled |= trace.unfinished > 1
        trace.message_is_open = False
        self._keep_open(trace)
        return trace

    def _extend_traceback(self, trace: Trace, line: Line) -> bool:
        """Add the line if it is a frame or an exception of the trace."""
        text = line.body
        is_frame = bool(FRAME.search(text))
        if is_frame and trace.message_is_open and RAY_WRAPPER.search(trace.messages[-1].lines[0]):
            trace.unfinished, trace.message_is_open = 1, False  # Ray prints a worker's frames with no header
        if not (trace.unfinished or (trace.tangled and self._lines_since(trace) <= MOST_MESSAGE_LINES)):
            return False
        if _is_exception(text, trace):
            trace.announced += bool(_CHAINED.search(text))
            exceptions = len(_EXCEPTION_WORD.findall(text.partition(": ")[0])) if trace.tangled else 1
            trace.unfinished = max(trace.unfinished - max(exceptions, 1), 0)
            trace.add_message(line)
        elif trace.unfinished and (is_frame or text.startswith(_INDENTS)):
            trace.add_frame(text)
            if not (trace.is_traceback or is_frame):
                return True  # indented text alone does not keep a trace with no header open
        else:
            if trace.tangled and _may_be_message(text):
                trace.add_fragment(text)
            return False
        self._keep_open(trace)
        return True

    def _extend_message(self, trace: Trace | None, line: Line) -> bool:
        """Add the line if it continues the message of the trace, or of a more recent abort."""
        text = line.body
        if trace and _CHAINED.search(text):
            trace.announced += 1
            return True
        abort = self._aborts.get(_native_source(line))
        if abort and self._lines_since(abort) <= MOST_MESSAGE_LINES and line.rank in (None, abort.first.rank):
            trace = trace if trace and trace.last_line > abort.last_line else abort
        if not (trace and trace.message_is_open):
            return False
        if _ends_message(trace, line):
            trace.message_is_open = False
        elif _may_be_message(text):
            trace.continue_message(line)
            return True
        return False


def _native_source(line: Line) -> Source:
    """Return a line's source without the rank, since native code has that prefix only on its first line."""
    return line.task, line.worker, None


def _is_failure(trace: Trace) -> bool:
    """Frames with neither a header nor an exception are a stack that something printed for information."""
    return trace.is_traceback or bool(trace.messages)


def _longest_interruption(trace: Trace) -> int:
    if trace.is_traceback:
        return _LONGEST_INTERRUPTION
    return _LINES_A_FRAME if trace.unfinished else MOST_MESSAGE_LINES


def _continues(trace: Trace, header: Line) -> bool:
    """Tell whether a `Traceback` line is chained to an open trace, nested in it or tangled with it."""
    return bool(trace.announced or _NESTED.search(header.body) or (trace.is_traceback and trace.unfinished))


def _ends_message(trace: Trace, line: Line) -> bool:
    text = line.body
    # When torch logs a traceback, each of its lines has the level. Other messages have it on the first only.
    expected_level = trace.first.level if trace.is_traceback else None
    next_exception = trace.form == "message" and _NAMES_EXCEPTION.search(text) and not text.startswith("nccl")
    return bool(line.level != expected_level or _OTHER_WRITER.match(text) or next_exception)


def _is_exception(text: str, trace: Trace) -> bool:
    if RAISED.match(text) or (_RAISED_BY_ANY_NAME.match(text) and "Warning: " not in text):
        return True
    # It may still be one behind a prefix that is not known, or among pieces of other processes' lines.
    indents, name = (("│", "┃"), _EXCEPTION_WORD) if trace.tangled else (_INDENTS, _NAMES_EXCEPTION)
    if text.startswith(indents) or not name.search(text):
        return False
    if _is_from_a_logger(text) and not _is_from_a_logger(trace.first.body):
        return False
    return not (_is_source_code(text) or FRAME.search(text))


def _is_from_a_logger(text: str) -> bool:
    return bool(_OTHER_WRITER.match(text) or WARNING.search(text))


def _is_source_code(text: str) -> bool:
    """Tell whether a line that names an exception is a line of code."""
    name = _EXCEPTION_WORD.search(text)
    return bool(_SOURCE_CODE.search(text, 0, name.start() if name else len(text)))


def _may_be_message(text: str) -> bool:
    if _is_from_a_logger(text) or "NCCL WARN" in text or text.startswith("frame #"):
        return False
    return bool(text.strip())


def _put(table: dict[Source, T], source: Source, value: T) -> T | None:
    """Store a value, and return the one that it replaces or crowds out."""
    previous = table.pop(source, None)
    if previous is None and len(table) >= _MOST_OPEN_TRACES:
        previous = table.pop(next(iter(table)))
    table[source] = value
    return previous
