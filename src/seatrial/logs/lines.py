"""One line of a log, with what launchers and terminals added to it taken off."""

import re
from typing import Literal, NamedTuple

Stream = Literal["out", "err"]
Source = tuple[int | None, str | None, int | None]
"""What tells the lines of one process from those of another."""

ESCAPE = r"\x1b\[[0-9;?]{0,32}[A-Za-z]"
_ESCAPE = re.compile(ESCAPE + r"|[\x00\ufeff]")
_PREFIX = re.compile(
    r"""
    (?P<pod>\[pod/\S{1,300}\]\ )?                           # kubectl logs --prefix
    (?:\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)\ (?:std(?:out|err)\ [FP]\ )?)?  # --timestamps
    (?P<host>(?!step|it|epoch|loss|batch|[\w.]{1,100}\.(?:[A-Z][A-Za-z]*[a-z]|error):)  # not `cv2.error: `
        (?:\d{1,3}(?:\.\d{1,3}){3}|[a-z][a-z.-]{0,40}\d[\w.-]{0,60})
        :(?:\ |$))?                                         # pdsh, which DeepSpeed uses
    (?P<launchers>
        (?:\ {0,5}(?P<task>\d{1,6}):(?:\ |$))?              # srun --label
        (?:\[(?:\d+,)?(?P<mpi>\d{1,6})\]<std(?:out|err)>:\ ?    # mpirun --tag-output
           |(?P<worker>\[default\d+\]:(?:\ (?=\[rank))?         # torchrun --tee
              |\((?:[\w.=]+\ ){0,2}pid=\d+[^)]{0,40}\)\ )     # Ray and vLLM
           |\[rank(?P<rank>\d{1,6})\]:\ ?                       # torch.distributed, whose prefix is the last
        ){0,6}
        (?:\[?(?P<level>[VIWEF])(?:\d{3,4}\ [\d:.]+\ +(?:\d+\ )?|\ )\S{1,200}:\d+\]\ ?  # torch's log
           (?:\[\d+/[\d_]+\]\ )?)?
    )
    """,
    re.VERBOSE,
)
_RANK_PREFIX = re.compile(r"(?=\[rank\d{1,6}\]:)")


class Line(NamedTuple):
    text: str
    """Without launchers' prefixes. A recipe's patterns are searched for in this."""
    whole: str
    """With its prefixes, for showing as evidence."""
    body: str = ""
    """Also without a leading host or stamp, which a launcher or the trainer itself may have written."""
    task: int | None = None
    """The task of srun or mpirun: a rank, or under torchrun a node."""
    worker: str | None = None
    """All else in the prefixes that tells one writer from another."""
    rank: int | None = None
    level: str | None = None
    """The first letter of the level, if torch logged the line."""

    @property
    def is_warning(self) -> bool:
        """Tell whether torch logged the line as something less than an error."""
        return self.level in ("V", "I", "W")

    @property
    def source(self) -> Source:
        return self.task, self.worker, self.rank


def without_escapes(line: str) -> str:
    """Return a line without colour codes, NUL bytes and its line end."""
    return (line if line.isprintable() else _ESCAPE.sub("", line)).rstrip("\r\n")


def split_line(line: str) -> Line:
    whole = without_escapes(line)
    prefix = _PREFIX.match(whole)
    if not prefix or not prefix.end():
        return Line(whole, whole, whole)
    pod, host, launchers, task, mpi, worker, rank, level = prefix.groups()
    body, task = whole[prefix.end() :], task or mpi
    writer = "".join(filter(None, (pod, host and host.strip(), worker and worker.strip()))) or None
    return Line(
        body if launchers else whole,
        whole,
        body,
        int(task) if task else None,
        writer,
        int(rank) if rank else None,
        level,
    )


def split_writers(line: Line) -> list[Line]:
    """Split a line where another rank began to write in it, or into the lines of a traceback in JSON."""
    if "(most recent call last):\\n" in line.body:
        parts = line.body.replace('\\"', '"').split("\\n")
        return [line._replace(text=part, whole=part, body=part) for part in parts]
    if "[rank" not in line.body:
        return [line]
    first, *others = _RANK_PREFIX.split(line.body, maxsplit=8)
    later = [split_line(text)._replace(task=line.task, worker=line.worker) for text in others]
    return [line._replace(text=first, body=first), *later]
