"""The little that is noted at every update: learning rates, memory, and the time that is this rank's own."""

from __future__ import annotations

import ctypes
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

_MOST_GROUPS = 64
_PAGE_MB = os.sysconf("SC_PAGE_SIZE") / 1e6


def keep_forever(value: object) -> None:
    """Make sure that `value` is never freed, not even by the garbage collector or at exit.

    Freeing a CUDA event aborts a forked child, and a child inherits all of its parent's objects.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def learning_rates(optimizers: list[Any], may_wait: bool) -> list[float | None]:
    """Return each group's learning rate. One that is kept on the GPU is read only if we may wait for it."""
    found = [group.get("lr") for optimizer in optimizers for group in optimizer.param_groups][:_MOST_GROUPS]
    return [
        None if rate is None or (getattr(rate, "is_cuda", False) and not may_wait) else float(rate)
        for rate in found
    ]


def host_megabytes() -> float:
    """Return the memory in use, without mapped files and shared memory."""
    resident, shared = map(int, Path("/proc/self/statm").read_bytes().split()[1:3])
    return round((resident - shared) * _PAGE_MB, 1)


def gpu_megabytes(gpu: Any) -> float:
    """Return the memory in use, without the allocator's cache."""
    allocated: int = torch.cuda.memory_stats_as_nested_dict(gpu)["allocated_bytes"]["all"]["current"]
    return round(allocated / 1e6, 1)


class _GpuSpan:
    """Two CUDA events, which are used again and again."""

    def __init__(self, gpu: Any) -> None:
        self._gpu, self._closed = gpu, False
        self._begin, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        keep_forever(self)

    def begin(self) -> None:
        self._closed = False
        self._begin.record(torch.cuda.current_stream(self._gpu))

    def end(self) -> None:
        self._end.record(torch.cuda.current_stream(self._gpu))
        self._closed = True

    def take_seconds(self) -> float | None:
        """Return the span's length, if the GPU has already passed its end."""
        closed, self._closed = self._closed, False
        with torch.cuda.device(self._gpu):
            if closed and self._begin.query() and self._end.query():
                return round(float(self._begin.elapsed_time(self._end)) / 1000, 5)
        return None


class OwnSeconds(NamedTuple):
    loading: float | None = None
    on_host: float | None = None
    on_gpu: float | None = None


class OwnTime:
    """The time from the end of an update to the next backward pass, in which no rank waits for gradients."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._seconds = OwnSeconds()
        self._spans: list[_GpuSpan] = []
        """On a GPU: this update's span, and that of the update before."""

    def use_gpu(self, gpu: Any) -> None:
        self._spans = [_GpuSpan(gpu), _GpuSpan(gpu)]

    def start(self) -> None:
        self._since = time.perf_counter()
        if self._spans:
            self._spans[0].begin()

    def see_batch(self) -> None:
        if self._since is not None:
            self._seconds = self._seconds._replace(loading=round(time.perf_counter() - self._since, 5))

    def stop(self) -> None:
        if self._since is not None:
            self._seconds = self._seconds._replace(on_host=round(time.perf_counter() - self._since, 5))
            self._since = None
            if self._spans:
                self._spans[0].end()

    def take(self) -> OwnSeconds:
        """Return the times. The GPU's is that of the update before, so that nothing waits for it."""
        seconds, self._seconds, self._since = self._seconds, OwnSeconds(), None
        self._spans.reverse()
        return seconds._replace(on_gpu=self._spans[0].take_seconds()) if self._spans else seconds
