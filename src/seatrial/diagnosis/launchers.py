"""What schedulers and launchers say about a job: who ended it, and which rank failed where."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from seatrial.diagnosis.collectives import MOST_RANKS
from seatrial.diagnosis.position import Position
from seatrial.logs.crash import exit_report
from seatrial.logs.lines import Line

_NOTICE = re.compile(
    r"\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?"
    r"(?:CANCELLED AT|UNCORRECTABLE MEMORY ERROR AT|FAILED \(non-zero exit) (?P<stamp>[\dT:.-]*)"
)
_OTHER_NOTICES = {
    "time_limit": re.compile(
        r"PBS: job killed: walltime|TERM_RUNLIMIT: |this job is timed-out|not requeued because: timed-out"
        r"|was active (?:on the node )?longer than (?:the )?specified deadline"
    ),
    "preempted": re.compile(r"TERM_PREEMPT: |this job is preempted"),
    "node_failure": re.compile(r"RTE has lost communication with a remote daemon"),
    "cancelled": re.compile(
        r"Received (?:\d+|Signals\.\w+) death signal|Received SIGTERM: |TERM_OWNER: "
        r"|(?:Detected|Caught|Received) KeyboardInterrupt|Keyboard interrupt"
    ),
}
_NODE_LOST = re.compile(r"error: Node failure on (\S+)")
_EXIT = re.compile(r"failed \(exitcode: -?\d+\) local_rank: (\d{1,6}) \(pid: (\d+)")
_TASK = re.compile(r"srun: error: (?P<host>\S+): tasks? (?P<task>\d{1,6})(?P<more>[\d,-]*): ")
_SUMMARY = re.compile(
    r" *(?:host      : (?P<host>\S+)|rank      : (?P<rank>\d{1,6}) "
    r"|exitcode  : (?P<code>\S+) \(pid: (?P<pid>\d+))"
)
_ROOT_CAUSE = "Root Cause (first observed failure)"
_TORCHRUN = re.compile(r"torch/distributed/(?:run\.py|elastic|launch)|torch\.distributed\.(?:run\b|elastic)")
_NAMED_RANK = re.compile(r"[\[ ][Rr]ank (\d{1,6})\]|^[^'\"]{0,80}?(?<![\w-])rank[=:] ?(\d{1,6})\b")
_SPAWNED = re.compile(r"-- Process (\d{1,6}) terminated with the following error")
_LONGEST_NOTICE = 230
_SLURM_REASONS = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "preempted",
    "NODE FAIL": "node_failure",
    "UNCORRECTABLE MEMORY": "node_failure",
}

PATTERNS = (
    *(each.pattern for each in (_NOTICE, _NODE_LOST, _EXIT, _TASK, _SUMMARY, _TORCHRUN, _SPAWNED)),
    *(each.pattern for each in _OTHER_NOTICES.values()),
    re.escape(_ROOT_CAUSE),
)


class Notice(NamedTuple):
    """A scheduler's word that it is ending the job or a step, or a launcher's that it was told to end."""

    position: Position
    line: str
    stamp: datetime | None = None


@dataclass
class _Summary:
    """torchrun's list of the ranks that died, as far as it has been read."""

    host: str | None = None
    rank: int | None = None
    at_root_cause: bool = False


class Launchers:
    """What has been read so far from schedulers and launchers, in all of a job's logs."""

    def __init__(self) -> None:
        self.notices: dict[str, Notice] = {}
        """The first of each kind: time_limit, preempted, node_failure, cancelled."""
        self.lost_node: str | None = None
        self.exit_codes: dict[int, str] = {}
        """The exit code of each rank in torchrun's summaries."""
        self.listed_pids: set[str] = set()
        """The process ids of those ranks."""
        self._torchrun = False
        self._spawned_rank: int | None = None
        self._summaries: dict[int | None, _Summary] = {}
        self._root_cause_ranks: dict[int | None, int] = {}
        """For each srun task, the rank that its torchrun names as the first to fail."""
        self._rank_hosts: dict[int, str | None] = {}
        self._task_hosts: dict[int, str] = {}
        self._ranks_by_pid: dict[tuple[int | None, str], int | None] = {}
        self._first_local_rank: int | None = None
        self._first_task: re.Match[str] | None = None

    def feed(self, line: Line, position: Position, is_of_earlier_start: Callable[[Position], bool]) -> None:
        """Read a line. A notice takes the place of one of its kind from an earlier start of the job."""
        text = line.body
        self._torchrun = self._torchrun or bool(_TORCHRUN.search(line.whole))
        kind = _kind_of_notice(text)
        if kind is None:
            self._read_exit(line)
            return
        if kind not in self.notices or is_of_earlier_start(self.notices[kind].position):
            # A notice can be added to the end of a long line that the trainer left unfinished.
            words = line.whole if len(line.whole) < _LONGEST_NOTICE else "…" + line.whole[-_LONGEST_NOTICE:]
            self.notices[kind] = Notice(position, words, _stamp_of_notice(text))
        if match := _NODE_LOST.search(text):
            self.lost_node = self.lost_node or match[1]

    def _read_exit(self, line: Line) -> None:
        text = line.body
        if match := _SPAWNED.search(text):
            self._spawned_rank = int(match[1])
        elif match := _TASK.search(text):
            self._first_task = self._first_task or match
            self._task_hosts[int(match["task"])] = match["host"]
        elif (match := _EXIT.search(text)) and self._first_local_rank is None:
            self._first_local_rank = int(match[1])
        elif _ROOT_CAUSE in text:
            self._summaries[line.task] = _Summary(at_root_cause=True)
        elif (match := _SUMMARY.match(text)) and len(self._ranks_by_pid) < MOST_RANKS:
            self._read_summary(match, line.task)

    def _read_summary(self, match: re.Match[str], task: int | None) -> None:
        summary = self._summaries.setdefault(task, _Summary())
        if match["host"]:
            summary.host = match["host"]
        elif match["pid"]:
            self._ranks_by_pid[task, match["pid"]] = summary.rank
            self.listed_pids.add(match["pid"])
            if summary.rank is not None:
                self.exit_codes[summary.rank] = match["code"]
        else:
            summary.rank = int(match["rank"])
            self._rank_hosts[summary.rank] = summary.host
            if summary.at_root_cause:
                self._root_cause_ranks.setdefault(task, summary.rank)

    def rank_of(self, line: Line, one_node: bool) -> int | None:
        """Return the global rank behind a failure that begins with this line."""
        if (named := named_rank(line)) is not None:
            return named
        if (exited := _EXIT.search(line.text)) and (line.task, exited[2]) in self._ranks_by_pid:
            return self._ranks_by_pid[line.task, exited[2]]
        if self._root_cause_ranks:
            return (
                self._root_cause_ranks.get(line.task)
                if line.task is not None
                else next(iter(self._root_cause_ranks.values()))
            )
        if self._torchrun:
            return self._first_local_rank if one_node or line.task == 0 else None
        if line.task is not None:
            return line.task
        if self._spawned_rank is not None:
            return self._spawned_rank if one_node else None
        return self._rank_by_srun(line)

    def _rank_by_srun(self, line: Line) -> int | None:
        report = _TASK.search(line.text) or self._first_task
        if report is None or report["more"]:
            return None
        # Task 0 alone may be a script that starts all the ranks.
        task = int(report["task"])
        return task if task or len(self._task_hosts) > 1 else None

    def node_of(self, line: Line, rank: int | None) -> str | None:
        if rank is not None and self._rank_hosts.get(rank):
            return self._rank_hosts[rank]
        if named := _TASK.search(line.text):
            return named["host"]
        if (report := exit_report(line.body)) and report.node:
            return report.node
        task = line.task if line.task is not None or self._torchrun else rank
        return None if task is None else self._task_hosts.get(task)


def named_rank(line: Line) -> int | None:
    """Return the rank that the line itself gives."""
    if line.rank is not None:
        return line.rank
    if (report := exit_report(line.body)) and report.rank is not None:
        return report.rank
    named = _NAMED_RANK.search(line.text)
    return int(named[1] or named[2]) if named else None


def _kind_of_notice(text: str) -> str | None:
    if _NOTICE.search(text):
        return next((kind for words, kind in _SLURM_REASONS.items() if words in text), "cancelled")
    if _NODE_LOST.search(text):
        return "node_failure"
    return next((kind for kind, pattern in _OTHER_NOTICES.items() if pattern.search(text)), None)


def _stamp_of_notice(text: str) -> datetime | None:
    match = _NOTICE.search(text)
    try:
        return datetime.fromisoformat(match["stamp"]).replace(tzinfo=None) if match else None
    except ValueError:
        return None
