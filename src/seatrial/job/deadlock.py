"""Knowing a deadlock by the ranks' unfinished collectives, long before the watchdog would call it a hang."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from seatrial.files import refresh
from seatrial.probe.schema import Collective, FlightRecord

_SILENT_SECONDS = 3
"""The records are read only while no step has been logged for this long, and at most this often."""
_STALE_SECONDS = 35
"""A stalled rank's record may be out of date for half a minute."""
_OF_EQUAL_SIZE = ("all_reduce", "broadcast")
_SENDS_AND_RECEIVES = "coalesced"
"""Under this name NCCL may record a pipeline's sends and receives, in which not all ranks take part."""
_MARK = f'"event":"{FlightRecord.kind}"'.encode()
_RECORD = TypeAdapter(FlightRecord)

FirstPending = dict[int, Collective]
"""For one process group, the oldest collective that each rank has not finished."""


class DeadlockWatch:
    def __init__(self, folder: Path, world: int) -> None:
        self._folder, self._world = folder, world
        self._stalled: dict[Path, FlightRecord] = {}
        """By its file, each process that has recorded nothing since its collectives."""
        self._offsets: dict[Path, int] = {}
        self._read_at = self._changed_at = 0.0

    def is_deadlocked(self, now: float, progressed_at: float) -> bool:
        """Times are seconds on the monotonic clock. `progressed_at` is that of the last logged step."""
        if now - max(progressed_at, self._read_at) < _SILENT_SECONDS or self._world == 1:
            return False
        self._read_at = now
        if self._read_new_records():
            self._changed_at = now
            return False
        groups = _first_pending(self._stalled.values())
        if any(_conflict(calls) for _, calls in groups):
            return True
        return now - self._changed_at > _STALE_SECONDS and _none_can_end(groups, self._world)

    def _read_new_records(self) -> bool:
        """Read what each file has gained, and tell whether a rank's collectives have changed."""
        before = dict(self._stalled)
        refresh(self._folder)
        for path in self._folder.glob("*.jsonl"):
            with suppress(OSError, ValidationError), path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                if lines := [line for line in file if line.endswith(b"\n")]:
                    self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, lines))
                    self._stalled.pop(path, None)
                    if _MARK in lines[-1]:
                        self._stalled[path] = _RECORD.validate_json(lines[-1])
        return self._stalled != before


def _first_pending(records: Iterable[FlightRecord]) -> list[tuple[tuple[int, ...], FirstPending]]:
    """Return each group's members, with what they wait in."""
    groups: dict[tuple[str, tuple[int, ...]], FirstPending] = {}
    for record in records:
        for name, members in record.members.items():
            call = next((call for call in record.calls.get(name, []) if call.pending), None)
            if call and call.name != _SENDS_AND_RECEIVES:
                groups.setdefault((name, tuple(members)), {})[record.rank] = call
    return [(members, calls) for (_, members), calls in groups.items()]


def _must_agree(call: Collective) -> tuple[str, int]:
    if call.name not in _OF_EQUAL_SIZE:
        return call.name, 0
    return call.name, sum(map(math.prod, call.input_sizes))


def _conflict(calls: FirstPending) -> bool:
    """Tell whether two ranks wait in different collectives that have one place in the group's sequence."""
    numbered = {(call.number, _must_agree(call)) for call in calls.values()}
    return len(numbered) > len({number for number, _ in numbered})


def _none_can_end(groups: list[tuple[tuple[int, ...], FirstPending]], world: int) -> bool:
    """Tell whether every rank waits in a collective, and no group has all its members in the same one."""
    waiting = {rank for _, calls in groups for rank in calls}
    return len(waiting) == world and not any(
        len(calls) == len(members) and len({call.name for call in calls.values()}) == 1
        for members, calls in groups
    )
