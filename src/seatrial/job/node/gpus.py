"""This task's GPUs, through NVML."""

import ctypes
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from seatrial.runs.telemetry import Gpu, Sample

_NVML = "libnvidia-ml.so.1"


class Gpus:
    """The GPUs that CUDA would see. With no driver there are none, and `error` says why."""

    def __init__(self, library_path: str = "") -> None:
        """`library_path` is the trainer's LD_LIBRARY_PATH, which may be all that leads to the driver."""
        _load_nvml(library_path)
        self.handles: list[Any] = []
        self.driver: str | None = None
        self.error: str | None = None
        try:
            pynvml.nvmlInit()
            self.driver = pynvml.nvmlSystemGetDriverVersion()
            self.handles = _visible()
        except pynvml.NVMLError as error:
            self.error = str(error)

    def describe(self) -> list[Gpu]:
        return [
            Gpu(
                name=pynvml.nvmlDeviceGetName(handle),
                memory=_reading(pynvml.nvmlDeviceGetMemoryInfo, handle, "total"),
                capability=".".join(map(str, _capability(handle))),
            )
            for handle in self.handles
        ]

    def cores(self) -> list[set[int]]:
        """Return the CPU cores to which each GPU has affinity, or none where NVML does not say."""
        return [_cores_beside(handle) for handle in self.handles]

    def sample(self) -> Sample:
        return Sample(
            time=round(time.time(), 2),
            utilisation=[_reading(pynvml.nvmlDeviceGetUtilizationRates, h, "gpu") for h in self.handles],
            memory=[_reading(pynvml.nvmlDeviceGetMemoryInfo, handle, "used") for handle in self.handles],
        )


def _load_nvml(library_path: str) -> None:
    """Load the library from the first place that has it. pynvml then finds it by its name."""
    folders = [Path(folder) for folder in library_path.split(os.pathsep) if folder.startswith("/")]
    for place in (_NVML, *(str(folder / _NVML) for folder in folders)):
        with suppress(OSError):
            ctypes.CDLL(place)
            return


def _visible() -> list[Any]:
    count, named = pynvml.nvmlDeviceGetCount(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [str(index) for index in range(count)] if named is None else named.replace(",", " ").split()
    handles = []
    for name in names:
        if name.startswith(("GPU-", "MIG-")):
            handles.append(pynvml.nvmlDeviceGetHandleByUUID(name))
        elif name.isdecimal() and int(name) < count:
            handles.append(pynvml.nvmlDeviceGetHandleByIndex(int(name)))
    return handles


def _cores_beside(handle: Any) -> set[int]:
    try:
        words = pynvml.nvmlDeviceGetCpuAffinity(handle, (os.cpu_count() or 1) // 64 + 1)
    except pynvml.NVMLError:
        return set()
    return {64 * index + bit for index, word in enumerate(words) for bit in range(64) if word >> bit & 1}


def _capability(handle: Any) -> tuple[int, ...]:
    try:
        return tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle))
    except pynvml.NVMLError:
        return ()


def _reading(query: Callable[[Any], Any], handle: Any, field: str) -> int | None:
    try:
        return int(getattr(query(handle), field))
    except pynvml.NVMLError:
        return None
