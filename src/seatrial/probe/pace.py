"""The little that is noted at every update: rates, memory, and the time that is this rank's own."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import torch

_MOST_GROUPS = 64
_PAGE_MB = os.sysconf("SC_PAGE_SIZE") / 1e6


def rates(optimizers: list[Any], may_wait: bool) -> list[float | None]:
    """Return each group's learning rate. One that is kept on the GPU is read only if we may wait for it."""
    found = [group.get("lr") for optimizer in optimizers for group in optimizer.param_groups][:_MOST_GROUPS]
    return [
        None if rate is None or (getattr(rate, "is_cuda", False) and not may_wait) else float(rate)
        for rate in found
    ]


def memory() -> dict[str, float]:
    """Return the megabytes in use, without mapped files and shared memory, and without the GPU's cache."""
    resident, shared = map(int, Path("/proc/self/statm").read_bytes().split()[1:3])
    found = {"host_mb": round((resident - shared) * _PAGE_MB, 1)}
    if torch.cuda.is_initialized():
        allocated = torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]
        found["gpu_mb"] = round(allocated / 1e6, 1)
    return found


class OwnTime:
    """The time from the end of an update to the next backward pass, in which no rank waits for gradients."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._found: dict[str, float] = {}
        self._events: list[Any] = []
        self._earlier: list[Any] = []

    def _mark_on_gpu(self) -> None:
        if torch.cuda.is_initialized():
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record()

    def start(self) -> None:
        self._since, self._events = time.perf_counter(), []
        self._mark_on_gpu()

    def see_batch(self) -> None:
        if self._since is not None:
            self._found["loading"] = round(time.perf_counter() - self._since, 5)

    def stop(self) -> None:
        if self._since is not None:
            self._found["own"], self._since = round(time.perf_counter() - self._since, 5), None
            self._mark_on_gpu()

    def take(self) -> dict[str, float]:
        """Return the times. The GPU's is that of the update before, so that nothing waits for it."""
        found, self._found = self._found, {}
        if len(self._earlier) == 2 and self._earlier[1].query():
            found["own_gpu"] = round(self._earlier[0].elapsed_time(self._earlier[1]) / 1000, 5)
        self._earlier, self._events = self._events, []
        return found
