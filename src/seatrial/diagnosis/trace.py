"""One traceback or abort, put together from the lines of its process."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from seatrial.diagnosis.frames import Frame, read_frame
from seatrial.diagnosis.position import Position
from seatrial.logs.lines import Line

Form = Literal[
    "traceback",  # it starts with Python's `Traceback` line
    "abort",  # native code, or a watchdog, ended the process
    "launcher_exit",  # a launcher says that a process died
    "shell_exit",  # a shell or a library says so, of a process that may be only a helper
    "fatal_line",  # a line that matches a `fatal` signature
    "forbidden_word",  # a line with a word that the acceptance rule forbids
    "message",  # an exception or an error that was logged with no `Traceback` line
]

MOST_MESSAGES = 64
MOST_MESSAGE_LINES = 24
_MOST_FRAME_LINES = 200
_FRAME_WIDTH, _MESSAGE_WIDTH = 400, 2000
_PROCESS_ID = re.compile(r"\d{3,}")


@dataclass
class Message:
    """One exception of a chain, or the text of an abort."""

    lines: list[str]
    place: str | None = None
    """The deepest frame in the user's code."""
    raised_by_user: bool = False
    """No library's frame is deeper than `place`."""
    raised_by_probe: bool = False
    """It arose in the probe's own code, and not in a call that the probe passes on."""
    origin: str = ""
    """The innermost frame and its source, in the one spelling that the signatures know."""


@dataclass(eq=False)
class Trace:
    """A chain of exceptions, an abort, or one line that reports a failure.

    Tracebacks that are printed at once with the same prefix cannot be told apart, and form one trace.
    """

    position: Position
    first: Line
    form: Form
    survived: bool = False
    """The process printed it and went on."""
    in_thread: bool = False
    uncaught: bool = False
    """Its frames reach the program's entry point, so nothing caught it."""
    messages: list[Message] = field(default_factory=list)
    frames: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_FRAME_LINES))
    """The last lines of its stacks."""
    shown: list[str] = field(default_factory=list)
    """Its header and messages, with their prefixes."""
    unfinished: int = 0
    """How many of its tracebacks have not reached their exception."""
    announced: int = 0
    """How many more tracebacks are due, after words such as `During handling of the above exception`."""
    tangled: bool = False
    """Several processes wrote it at once."""
    fragments: list[str] = field(default_factory=list)
    """Pieces of lines that could belong to any of the tangled tracebacks."""
    lost_messages: bool = False
    """It had more than `MOST_MESSAGES` exceptions."""
    message_is_open: bool = False
    """The next line may continue the latest message."""
    last_offset: int = 0
    """Where its latest frame or exception is in the log."""
    last_line: int = 0
    """The collector's count of lines when one was last added."""
    place: str | None = None
    """The latest frame in the user's code."""
    _in_user_code: bool = False
    _in_probe: bool = False
    _innermost: Frame | None = None
    _source: str = ""
    """The source lines of the innermost frame."""
    _source_follows: bool = False

    @property
    def is_traceback(self) -> bool:
        return self.form == "traceback"

    def add_message(self, line: Line) -> None:
        text = line.body.lstrip("| ")
        is_new = not (self.tangled and self._has_message(text))
        self.message_is_open = is_new and len(self.messages) < MOST_MESSAGES
        self.lost_messages |= is_new and not self.message_is_open
        if self.message_is_open:
            self.messages.append(
                Message([text], self.place, self._in_user_code, self._in_probe, self._origin)
            )
            self.shown.append(line.whole)
        self._in_probe, self._innermost = False, None

    @property
    def _origin(self) -> str:
        frame = self._innermost
        return f"<raised in {frame.function} of {frame.file}:{self._source}>" if frame else ""

    def continue_message(self, line: Line) -> None:
        lines = self.messages[-1].lines
        lines.append(line.body[:_MESSAGE_WIDTH])
        self.shown.append(line.whole)
        self.message_is_open = len(lines) < MOST_MESSAGE_LINES

    def add_fragment(self, text: str) -> None:
        if len(self.fragments) < MOST_MESSAGES:
            self.fragments.append(text[:_MESSAGE_WIDTH])

    def add_frame(self, text: str) -> None:
        """Add a line of a stack, which is a frame or a line of source. The innermost frame comes last."""
        self.frames.append(text[:_FRAME_WIDTH])
        frame = read_frame(text)
        if frame is None:
            if self._source_follows and len(self._source) < _FRAME_WIDTH:
                self._source += " " + text[:_FRAME_WIDTH].strip()
            return
        # A library's `__getattr__` only reports that its caller asked for a name that does not exist.
        self._source_follows = not (frame.function == "__getattr__" and frame.owner == "library")
        if not self._source_follows:
            return
        self._innermost, self._source = frame, ""
        self.uncaught |= frame.is_entry_point
        self._in_user_code = frame.owner == "user"
        if self._in_user_code:
            self.place = frame.place
        if (for_probe := frame.acts_for_probe) is not None:
            self._in_probe = for_probe

    def _has_message(self, text: str) -> bool:
        wanted = _PROCESS_ID.sub("", text)
        return any(_PROCESS_ID.sub("", message.lines[0]) == wanted for message in self.messages)
