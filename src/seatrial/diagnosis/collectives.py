"""Which rank is at fault when a collective fails. The first to complain is usually one that waited."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping

from seatrial.diagnosis.position import Position
from seatrial.diagnosis.reason import Culprit
from seatrial.logs.lines import Line

_WORK = re.compile(r"WorkNCCL\((?:SeqNum=(?P<number>\d+), )?OpType=(?P<kind>\w+)(?:, NumelIn=(?P<size>\d+))?")
_ENQUEUED = re.compile(r"[Ll]ast enqueued (?:NCCL )?work: (-?\d+)")
_EXITED = re.compile(
    r"destroy_process_group\(\) was not called before program exit|process group has NOT been destroyed"
)
_ACCUSED = re.compile(
    r"Ranks? (\d{1,6}) failed to pass monitoredBarrier"
    r"|\[(\d{1,6})\] finished collective #\d+, but didn't join"
)
_WORLD = re.compile(r"(?i)world[ _]size['\"]?[ :=.]{1,60}(\d{1,6})\b")
_PROCESS = re.compile(r"(?:Sending process|Killing subprocess) (\d+)|local_rank: \d+ \(pid: (\d+)")
_OWN_RANK = re.compile(r"[\[ ]Rank (\d{1,6})\]")
MOST_RANKS = 1 << 16
"""A larger rank is a misread number."""
_REPORTS_TO_INFER_WORLD = 3
"""With no world size in the logs, a gap among fewer reporting ranks may be ranks of another group."""

PATTERNS = tuple(each.pattern for each in (_WORK, _ENQUEUED, _EXITED, _ACCUSED, _WORLD, _PROCESS))


class Collectives:
    """What each rank said about the collective that failed. Only its first report counts."""

    def __init__(self) -> None:
        self.world = 0
        """The largest world size that the logs state."""
        self.exited: dict[int, tuple[Position, str]] = {}
        """For each rank whose Python ended in an orderly way, the position and the line that show it."""
        self.ended_pids: set[str] = set()
        """The process ids of the ranks that a launcher saw die, or ended."""
        self.first_report: Position | None = None
        self._waited_in: dict[int, tuple[str | None, ...]] = {}
        self._enqueued: dict[int, str] = {}
        self._accused: int | None = None

    def feed(self, line: Line, position: Position) -> None:
        text = line.body
        if match := _WORLD.search(text):
            self.world = max(self.world, min(int(match[1]), MOST_RANKS))
        if (match := _PROCESS.search(text)) and len(self.ended_pids) < MOST_RANKS:
            self.ended_pids.add(match[1] or match[2])
        if (match := _ACCUSED.search(text)) and self._accused is None:
            self._accused = int(match[1] or match[2])
        rank = _writer_of(line)
        if rank is None or rank >= MOST_RANKS:
            return
        if match := _WORK.search(text):
            self._waited_in.setdefault(rank, match.groups())
            self.first_report = self.first_report or position
        if match := _ENQUEUED.search(text):
            self._enqueued.setdefault(rank, match[1])
        if _EXITED.search(text):
            self.exited[rank] = (position, line.whole)

    def forget(self) -> None:
        """Drop what the ranks said, since the job was started again."""
        self._waited_in, self._enqueued, self.exited, self.ended_pids = {}, {}, {}, set()
        self._accused = self.first_report = None

    def waiting(self, reporters: set[int]) -> set[int]:
        """Return the ranks that are known to have been in the collective."""
        numbers = {work[0] for work in self._waited_in.values()}
        return {*reporters, *self._waited_in, *(rank for rank, at in self._enqueued.items() if at in numbers)}

    def culprit(self, reporters: set[int], listed: set[int]) -> Culprit | None:
        """Return the one rank that differs or is absent. `listed` are ranks that are known to exist."""
        if self._accused is not None:
            return Culprit(self._accused, "torch names it as the one that did not join")
        if (odd := _odd_one(self._waited_in)) is not None:
            return Culprit(odd, "it was in another collective than all the others")
        if (odd := _odd_one(self._enqueued)) is not None:
            return Culprit(odd, "it had issued another number of collectives than all the others")
        waiting = self.waiting(reporters)
        if not waiting:
            return None
        world = max(self.world, len(self.ended_pids), max(listed | self._enqueued.keys(), default=-1) + 1)
        absent = set(range(max(world, max(waiting) + 1))) - waiting
        if len(absent) == 1 and (world > max(waiting) or len(waiting) >= _REPORTS_TO_INFER_WORLD):
            return Culprit(absent.pop(), "it is the only one that did not wait in the collective")
        return None


def _writer_of(line: Line) -> int | None:
    """Return a line's rank, by its prefix if it has one: torch's own words count ranks within a group."""
    if line.rank is not None or "what():" in line.body:
        return line.rank
    own = _OWN_RANK.search(line.body)
    return int(own[1]) if own else None


def _odd_one(said: Mapping[int, Hashable]) -> int | None:
    """Return the one rank whose value differs from that which all the others share."""
    counts = Counter(said.values()).most_common()
    if len(counts) == 2 and counts[0][1] > counts[1][1] == 1:
        return next(rank for rank, value in said.items() if value == counts[1][0])
    return None
