"""One line of a log, with what launchers and terminals added to it taken off."""

import re
from typing import Literal, NamedTuple

Stream = Literal["out", "err"]

ESCAPE = r"\x1b\[[0-9;?]{0,32}[A-Za-z]"
_ESCAPE = re.compile(ESCAPE + r"|[\x00\ufeff]")
_PREFIX = re.compile(
    r"""
    (?:\ {0,5}(?P<task>\d{1,6}):(?:\ |$))?                  # srun --label
    (?P<worker>\[default\d+\]:                              # torchrun --tee
       |\[\d+,\d+\]<std(?:out|err)>:\ ?                     # mpirun --tag-output
       |\([\w.]+\ pid=\d+[^)]{0,40}\)\ )?                   # Ray
    (?:\[rank(?P<rank>\d{1,6})\]:\ ?)?                      # torch.distributed
    (?:\[?(?P<level>[VIWEF])\d{3,4}\ [\d:.]+\ +(?:\d+\ )?\S+:\d+\]\ ?(?:\[\d+/[\d_]+\]\ )?)?  # torch's log
    """,
    re.VERBOSE,
)


class Line(NamedTuple):
    text: str
    whole: str
    """With its prefixes, for showing as evidence."""
    task: int | None = None
    """The srun task: a rank, or under torchrun a node."""
    worker: str | None = None
    rank: int | None = None
    level: str | None = None
    """The first letter of the level, if torch logged the line."""


def split_line(line: str) -> Line:
    whole = (line if line.isprintable() else _ESCAPE.sub("", line)).rstrip("\r\n")
    prefix = _PREFIX.match(whole)
    if not prefix or not prefix.end():
        return Line(whole, whole)
    task, worker, rank, level = prefix.groups()
    return Line(
        whole[prefix.end() :], whole, int(task) if task else None, worker, int(rank) if rank else None, level
    )
