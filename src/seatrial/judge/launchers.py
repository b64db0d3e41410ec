"""What Slurm and torchrun say about a job: who ended it, and which rank failed where."""

import re
from datetime import datetime
from typing import NamedTuple

from seatrial.logs.lines import Line

_NOTICE = re.compile(
    r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?(?:CANCELLED|FAILED \(non-zero exit code[^)]*\))"
    r" AT (?P<stamp>[\dT:.-]+)"
    r"(?: DUE (?i:TO) (?P<reason>[\w ]+))?"
)
_NODE_LOST = re.compile(r"error: Node failure on (\S+)")
_EXIT = re.compile(r"failed \(exitcode: -?\d+\) local_rank: (\d{1,6})")
_TASK = re.compile(r"srun: error: (\S+): tasks? (\d{1,6})([\d,-]*): ")
_SUMMARY = re.compile(r"  (?:host      : (?P<host>\S+)|rank      : (?P<rank>\d{1,6}) \(local_rank)")
_ROOT_CAUSE = "Root Cause (first observed failure)"
_TORCHRUN = re.compile(r"torch[/.]distributed[/.](?:run\b|elastic|launch)")
_NAMED_RANK = re.compile(r"[\[ ][Rr]ank (\d{1,6})\]")
_REASONS = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "preempted",
    "NODE FAIL": "node_failure",
}

PATTERNS = (
    *(each.pattern for each in (_NOTICE, _NODE_LOST, _EXIT, _TASK, _SUMMARY, _TORCHRUN)),
    re.escape(_ROOT_CAUSE),
)


class Notice(NamedTuple):
    """Slurm's word that it is ending the job or a step."""

    position: int
    line: str
    stamp: datetime | None = None


class Launchers:
    def __init__(self) -> None:
        self.notices: dict[str, Notice] = {}
        """The first of each kind: time_limit, preempted, node_failure, cancelled."""
        self.lost_node: str | None = None
        self.hosts: dict[int, str] = {}
        """By rank."""
        self._torchrun = False
        self._task_hosts: dict[int, str] = {}
        self._tasks_are_ranks = False
        self._roots: dict[int | None, int] = {}
        self._local_rank: int | None = None
        self._host: dict[int | None, str] = {}
        self._in_root_cause: set[int | None] = set()

    def feed(self, line: Line, position: int) -> None:
        text = line.text
        self._torchrun = self._torchrun or bool(_TORCHRUN.search(line.whole))
        if match := _NOTICE.search(text):
            reason = (match["reason"] or "").upper()
            kind = next((kind for words, kind in _REASONS.items() if reason.startswith(words)), "cancelled")
            self.notices.setdefault(kind, Notice(position, line.whole, iso_stamp(match["stamp"])))
        elif match := _NODE_LOST.search(text):
            self.notices.setdefault("node_failure", Notice(position, line.whole))
            self.lost_node = self.lost_node or match[1]
        elif match := _TASK.search(text):
            self._tasks_are_ranks |= bool(match[3]) or match[1] in self._task_hosts.values()
            self._task_hosts[int(match[2])] = match[1]
        elif (match := _EXIT.search(text)) and self._local_rank is None:
            self._local_rank = int(match[1])
        elif _ROOT_CAUSE in text:
            self._in_root_cause.add(line.task)
        elif match := _SUMMARY.match(text):
            if match["host"]:
                self._host[line.task] = match["host"]
                return
            if line.task in self._host:
                self.hosts[int(match["rank"])] = self._host[line.task]
            if line.task in self._in_root_cause:
                self._roots.setdefault(line.task, int(match["rank"]))

    def rank_of(self, line: Line, one_node: bool) -> int | None:
        """The global rank behind a failure that begins with this line."""
        if line.rank is not None:
            return line.rank
        if named := _NAMED_RANK.search(line.text):
            return int(named[1])
        if self._roots:
            return self._roots.get(line.task) if line.task is not None else next(iter(self._roots.values()))
        if self._torchrun:
            return self._local_rank if one_node or line.task == 0 else None
        if line.task is not None:
            return line.task
        task = _TASK.search(line.text)
        return int(task[2]) if task and not task[3] and (self._tasks_are_ranks or int(task[2])) else None

    def node_of(self, line: Line, rank: int | None) -> str | None:
        if rank is not None and rank in self.hosts:
            return self.hosts[rank]
        if task := _TASK.search(line.text):
            return task[1]
        number = line.task if line.task is not None or self._torchrun else rank
        return None if number is None else self._host.get(number) or self._task_hosts.get(number)


def iso_stamp(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        return None
