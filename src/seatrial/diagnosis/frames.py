"""The frames of Python stacks, and whose code each one runs."""

import re
from typing import Literal, NamedTuple

from seatrial.probe.frames import WRAPPER, arose_in_probe, is_probe_file

FRAME = re.compile(
    r"""File\ "(?P<file>[^"]{1,500})",\ line\ (?P<line>\d+)(?:,\ in\ (?P<function>[\w<>.]+)|\s*$)
    |[│┃]\ (?P<boxed>\S{1,500}):(?P<boxed_line>\d+)\ in(?:\ (?P<boxed_function>[\w<>.]+))?""",
    re.VERBOSE,
)
"""A frame of a traceback, as Python prints it or as Rich draws it in a box."""
# faulthandler writes a frame in several pieces, so the frames of processes that abort at once can overlap.
_DUMPED_FRAME = re.compile(r'File "(?P<file>.{1,1000}?)", line [\d, line]{1,60} in (?P<function>[\w<>.]+)')
_LIBRARY = re.compile(
    r"(?:site|dist)-packages|[/\\][Ll]ib(?:64)?[/\\]python|\\[Ll]ib\\|^<|/bin/[\w-]+$|/torch/|\.pyx$|\.pxi$"
)
_ENTRY_POINT = re.compile(
    r"runpy|/bin/[\w-]+$|__main__\.py|^<(?:string|stdin)>|multiprocessing[/\\](?:process|spawn|errors.__init__)\.py"
)
_LOADER_SIGNAL_HANDLER = "torch/utils/data/_utils/signal_handling.py"

Owner = Literal["user", "library", "probe"]


class Frame(NamedTuple):
    file: str
    line: str
    function: str | None
    """Absent in the frame of a syntax error, and where Rich has moved it to the next line."""
    boxed: bool = False

    @property
    def owner(self) -> Owner:
        if is_probe_file(self.file):
            return "probe"
        return "library" if _LIBRARY.search(self.file) else "user"

    @property
    def is_entry_point(self) -> bool:
        """Whether a program or a process starts here, so that no outer frame can catch an exception."""
        at_top_level = self.function == "<module>" or not (self.function or self.boxed)
        return bool(_ENTRY_POINT.search(self.file)) or (at_top_level and self.owner == "user")

    @property
    def acts_for_probe(self) -> bool | None:
        """Whether this frame does the probe's own work. None for a library, which works for its caller."""
        if self.owner == "probe":
            function = self.function or ""
            return WRAPPER not in function and arose_in_probe([(self.file, function)])
        # A signal handler runs on top of whatever frame it interrupts.
        return False if self.owner == "user" or self.file.endswith(_LOADER_SIGNAL_HANDLER) else None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line} in {self.function}" if self.function else f"{self.file}:{self.line}"


def read_frame(text: str) -> Frame | None:
    match = FRAME.search(text)
    if match is None:
        return None
    if match["boxed"]:
        return Frame(match["boxed"], match["boxed_line"], match["boxed_function"], boxed=True)
    return Frame(match["file"], match["line"], match["function"])


def read_dumped_frame(text: str) -> Frame | None:
    """Return the frame in a line of faulthandler's dump, without its line number."""
    match = _DUMPED_FRAME.search(text)
    return Frame(match["file"], "", match["function"]) if match else None
