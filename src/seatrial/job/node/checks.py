"""Whether a node is fit for the run, asked before the trainer starts."""

import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from seatrial.runs.markers import Problem
from seatrial.runs.spec import NodeNeeds
from seatrial.runs.telemetry import Gpu


@dataclass(frozen=True)
class NodeFacts:
    name: str
    gpus: list[Gpu]
    driver: str | None
    gpu_error: str | None
    glibc: str
    shm_free: int


def facts_here(name: str, gpus: list[Gpu], driver: str | None, gpu_error: str | None) -> NodeFacts:
    shm = Path("/dev/shm")
    return NodeFacts(
        name,
        gpus,
        driver,
        gpu_error,
        platform.libc_ver()[1],
        shutil.disk_usage(shm).free if shm.is_dir() else 0,
    )


def _older(found: str | None, floor: str | None) -> bool:
    return bool(found and floor and [*map(int, found.split("."))] < [*map(int, floor.split("."))])


def node_problems(node: NodeFacts, needs: NodeNeeds, gpus_wanted: int) -> list[Problem]:
    found = []
    if len(node.gpus) < gpus_wanted:
        mismatch = "mismatch" in (node.gpu_error or "").lower()
        why = f" (NVML: {node.gpu_error})" if node.gpu_error else ""
        message = f"the run asked for {gpus_wanted} GPUs here and has {len(node.gpus)}{why}"
        found.append(("driver_mismatch" if mismatch else "no_gpu", message))
    if gpus_wanted and _older(node.driver, needs.driver):
        found.append(
            ("driver_mismatch", f"the NVIDIA driver is {node.driver}; {needs.driver} or newer is needed")
        )
    for gpu in dict.fromkeys(node.gpus):
        if needs.gpu_model and needs.gpu_model.lower() not in gpu.name.lower():
            found.append(("node_unfit", f"the GPU is {gpu.name}, and `gpu_model` is {needs.gpu_model}"))
        if _older(gpu.capability, needs.compute_capability):
            message = (
                f"{gpu.name} has compute capability {gpu.capability}; {needs.compute_capability} is needed"
            )
            found.append(("node_unfit", message))
    if _older(node.glibc, needs.glibc):
        found.append(("node_unfit", f"glibc is {node.glibc}; {needs.glibc} or newer is needed"))
    if node.shm_free < needs.shm_gb * 1e9:
        found.append(
            ("shared_memory", f"/dev/shm has {node.shm_free / 1e9:.1f} GB free; {needs.shm_gb:g} are needed")
        )
    return [Problem(cause=cause, message=message, node=node.name) for cause, message in found]
