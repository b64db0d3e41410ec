"""Keeping the Flight Recorder's last entries when a rank stalls or fails, to tell whom it waits for."""

from __future__ import annotations

import _thread
import atexit
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import torch

from .records import Records

_KEPT = 40
"""Entries of each process group."""


def _write(records: Records) -> None:
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return
    groups: dict[str, list[list[object]]] = {}
    # torch has no public call for this.
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        dump = getattr(torch._C._distributed_c10d, name, None)
        for entry in json.loads(dump(True, False)).get("entries", []) if dump else []:
            if not entry.get("is_p2p"):
                kind = entry["profiling_name"].partition(":")[2]
                group = groups.setdefault(entry["process_group"][0], [])
                group.append([entry["collective_seq_id"], kind, entry["input_sizes"][:4]])
    kept = {name: entries[-_KEPT:] for name, entries in groups.items()}
    known = torch.distributed.distributed_c10d._world
    members = {name: sorted(known.pg_group_ranks[group]) for group, name in known.pg_names.items()}
    found = {"format": 1, "rank": torch.distributed.get_rank(), "members": members, "groups": kept}
    partial = records.path.with_suffix(".partial")
    partial.write_text(json.dumps(found))
    partial.replace(records.path.with_suffix(".collectives"))


def _write_when_stalled(records: Records, active_at: Callable[[], float]) -> None:
    """A stall is a pause longer than any before. Within one, each wait is twice the last, up to 30 s."""
    last, longest, due = active_at(), 0.0, 1.0
    start = last  # the time until the first step is no pause
    while True:
        time.sleep(0.25)
        quiet = time.monotonic() - last
        if (now := active_at()) != last:
            longest = max(0.9 * longest, min(now - last, 10) * (last != start))
            last, due = now, max(1.0, 1.5 * longest)
        elif quiet > due:
            due += min(due, 30)
            with suppress(Exception):
                _write(records)


def watch(records: Records, active_at: Callable[[], float]) -> None:
    """Start watching once the process group is there."""
    create = torch.distributed.distributed_c10d._update_default_pg

    def write_after_an_error() -> None:
        if hasattr(sys, "last_value"):
            with suppress(Exception):
                _write(records)

    def seatrial_hook(group: object) -> None:
        create(group)
        if group is not None:
            _thread.start_new_thread(_write_when_stalled, (records, active_at))
            atexit.register(write_after_an_error)

    torch.distributed.distributed_c10d._update_default_pg = seatrial_hook
