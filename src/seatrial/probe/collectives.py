"""Recording the Flight Recorder's last entries when a rank stalls or fails, to tell whom it waits for."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch

from . import background, schema, wrapping
from .records import Records

_ENTRIES_OF_EACH_GROUP = 40
_SIZES_OF_EACH_ENTRY = 4
_POLL_SECONDS = 0.25
_SHORTEST_STALL_SECONDS = 1.0
_STALL_FACTOR = 1.5
"""A stall is a pause this many times as long as the recent longest."""
_LONGEST_USUAL_PAUSE_SECONDS = 10
_PAUSE_DECAY = 0.9
"""At each step the longest pause shrinks by this factor, so that one evaluation is soon forgotten."""
_LONGEST_WAIT_SECONDS = 30
"""Within a stall, each wait for the next record is twice the last, up to this."""


def _enter_a_gpu_in_use() -> None:
    """The dump queries CUDA events. In a thread with no device, that would take memory on GPU 0."""
    if torch.cuda.is_initialized():
        for gpu in range(torch.cuda.device_count()):
            if torch._C._cuda_hasPrimaryContext(gpu):
                torch.cuda.set_device(gpu)
                return


def _telling(calls: list[schema.Collective]) -> list[schema.Collective]:
    """Return the last calls, and the oldest that is pending: the host may be far ahead of the GPU.

    A group's calls end in order. So the parts of a coalesced call, which may stay unmarked, end with it.
    """
    ended = max((place + 1 for place, call in enumerate(calls) if not call.pending), default=0)
    first_kept = max(len(calls) - _ENTRIES_OF_EACH_GROUP, 0)
    before = [replace(call, pending=False) for call in calls[first_kept:ended]]
    return before + calls[ended:first_kept][:1] + calls[max(ended, first_kept) :]


def _flight_record() -> schema.FlightRecord:
    calls: dict[str, list[schema.Collective]] = {}
    # torch has no public call for this.
    for function in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        dump = getattr(torch._C._distributed_c10d, function, None)
        for entry in json.loads(dump(True, False)).get("entries", []) if dump else []:
            if not entry.get("is_p2p"):
                name = entry["profiling_name"].partition(":")[2]
                sizes = entry["input_sizes"][:_SIZES_OF_EACH_ENTRY]
                group = calls.setdefault(entry["process_group"][0], [])
                is_pending = not entry.get("retired") and entry.get("state") != "completed"
                group.append(schema.Collective(entry["collective_seq_id"], name, sizes, is_pending))
    world = torch.distributed.distributed_c10d._world
    return schema.FlightRecord(
        rank=torch.distributed.get_rank(),
        members={name: sorted(world.pg_group_ranks[group]) for group, name in world.pg_names.items()},
        calls={name: _telling(entries) for name, entries in calls.items()},
    )


class _StallWatch:
    def __init__(self, records: Records, active_at: Callable[[], float]) -> None:
        self._records, self._active_at = records, active_at
        self._process = os.getpid()
        self._began = self._last_active = active_at()
        self._longest_pause, self._due = 0.0, _SHORTEST_STALL_SECONDS
        self._written: schema.FlightRecord | None = None

    def _write(self) -> None:
        if torch.distributed.is_initialized() and (record := _flight_record()) != self._written:
            self._written = record
            self._records.write(record)
            self._records.publish()

    def poll(self) -> None:
        active = self._active_at()
        if active != self._last_active:
            if self._last_active != self._began:  # the time until the first step is no pause
                pause = min(active - self._last_active, _LONGEST_USUAL_PAUSE_SECONDS)
                self._longest_pause = max(_PAUSE_DECAY * self._longest_pause, pause)
            self._last_active = active
            self._due = max(_SHORTEST_STALL_SECONDS, _STALL_FACTOR * self._longest_pause)
        elif time.monotonic() - active > self._due:
            self._due += min(self._due, _LONGEST_WAIT_SECONDS)
            _enter_a_gpu_in_use()
            self._write()

    def write_after_an_error(self) -> None:
        # A forked child inherits this handler, and must not touch its parent's CUDA events.
        if hasattr(sys, "last_value") and os.getpid() == self._process:
            with suppress(Exception):
                self._write()


def watch(records: Records, active_at: Callable[[], float]) -> None:
    """Start watching once a process group is made. `active_at` gives the monotonic time of the last step."""
    module = torch.distributed.distributed_c10d
    set_default_group = module._update_default_pg
    watched_processes: set[int] = set()

    def seatrial_hook(group: object) -> None:
        set_default_group(group)
        if group is not None and os.getpid() not in watched_processes:
            watched_processes.add(os.getpid())
            stalls = _StallWatch(records, active_at)
            background.repeat(stalls.poll, _POLL_SECONDS)
            atexit.register(stalls.write_after_an_error)

    wrapping.replace(module, "_update_default_pg", seatrial_hook)
