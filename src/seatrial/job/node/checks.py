"""Whether a node is fit for the run, asked before the trainer starts."""

import json
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from seatrial import owned
from seatrial.files import refresh
from seatrial.job.follow import last_words
from seatrial.job.node.children import Child
from seatrial.job.node.folders import try_folder
from seatrial.job.node.gpus import Gpus
from seatrial.job.node.task import Task
from seatrial.records import Frozen
from seatrial.runs.markers import Problem
from seatrial.runs.spec import NodeNeeds, Spec
from seatrial.runs.telemetry import Gpu

_INSIDE = Path(__file__).with_name("inside.py")
_START_PAUSES = (1, 3)
_NOT_FOUND = 127
_RENAME_VISIBLE_SECONDS = 70
"""NFS remembers what a name stands for, by default for up to a minute."""


class RuntimeFailedError(Exception):
    """The trainer's Python does not start on this node, inside its modules or container."""


class NodeFacts(Frozen):
    node: str
    host: str = ""
    gpus: list[Gpu] = []
    driver: str | None = None
    gpu_error: str | None = None
    gpus_without_cores: list[int] = []
    """The GPUs for which the job may use none of the CPU cores of their NUMA node."""
    python: str = ""
    glibc: str = ""
    shm_free: int = 0
    cores: list[int] = []
    """With `python`, `glibc` and `shm_free`, as the trainer sees them inside its modules or container."""
    folders: dict[str, str] = {}
    """For `doctor --on-nodes`, what is wrong with each folder, or `ok`."""


def await_stand_in(spec: Spec, pause: Callable[[], bool]) -> None:
    """Before a further start, wait until this node no longer finds the run's output at its old path."""
    deadline = time.monotonic() + _RENAME_VISIBLE_SECONDS
    while spec.original_output:
        refresh(spec.output_dir.parent)
        refresh(spec.original_output.parent)
        with suppress(OSError):
            if not spec.output_dir.samefile(spec.original_output):
                return
        if not pause() or time.monotonic() > deadline:
            raise OSError(f"{spec.output_dir} is not the same folder there as on the first node")


def inspect_runtime(task: Task, start: Callable[..., Child], pause: Callable[[], bool]) -> dict[str, Any]:
    """Start the trainer's Python in its runtime and return what it sees, trying again if that fails."""
    answer, log_file = task.tmp / ".inside.json", task.tmp / ".inside.log"
    argv = [task.spec.python or sys.executable, "-IB", str(_INSIDE), str(answer)]
    if task.runtime.detached:
        argv.append("stay")
    for seconds in (*_START_PAUSES, 0):
        with owned.open_in_place(log_file, truncate=True) as log:
            child = start(argv, None, stdout=log, stderr=log)
        while not answer.exists() and child.poll() is None:
            if not pause():
                raise RuntimeFailedError("it was stopped while its runtime started")
        if answer.exists():
            return dict(json.loads(answer.read_bytes()))
        time.sleep(seconds)
    words = last_words(log_file.read_text(errors="replace").strip().splitlines())
    if task.spec.container and child.poll() == _NOT_FOUND and argv[0] in words:
        words += (
            f". The image lacks {Path(argv[0]).resolve()}, or a library that it needs. "
            "Add that, or name the image's own Python in `site.container.python`"
        )
    raise RuntimeFailedError(f"{argv[0]} does not start there (exit code {child.poll()}): {words}")


def node_facts(task: Task, gpus: Gpus | None, inside: dict[str, Any]) -> NodeFacts:
    folders = {name: try_folder(folder, task.spec.token) for name, folder in task.spec.surveyed.items()}
    facts = NodeFacts(node=task.node, host=socket.gethostname(), folders=folders, **inside)
    if gpus is None:
        return facts
    far = [index for index, near in enumerate(gpus.cores()) if near and near.isdisjoint(facts.cores)]
    return facts.model_copy(
        update={
            "gpus": gpus.describe(),
            "driver": gpus.driver,
            "gpu_error": gpus.error,
            "gpus_without_cores": far,
        }
    )


def _is_older(found: str | None, least: str | None) -> bool:
    """Compare two versions such as 570.124. An unknown one is never older."""
    if not (found and least):
        return False
    return [int(part) for part in found.split(".")] < [int(part) for part in least.split(".")]


def node_problems(node: NodeFacts, needs: NodeNeeds, gpus_wanted: int) -> list[Problem]:
    found = []
    if len(node.gpus) < gpus_wanted:
        mismatch = "mismatch" in (node.gpu_error or "").lower()
        why = f" (NVML: {node.gpu_error})" if node.gpu_error else ""
        message = f"the run asked for {gpus_wanted} GPUs here and has {len(node.gpus)}{why}"
        found.append(("driver_mismatch" if mismatch else "no_gpu", message))
    if gpus_wanted and _is_older(node.driver, needs.driver):
        found.append(
            ("driver_mismatch", f"the NVIDIA driver is {node.driver}; {needs.driver} or newer is needed")
        )
    for gpu in dict.fromkeys(node.gpus):
        if needs.gpu_model and needs.gpu_model.lower() not in gpu.name.lower():
            found.append(("node_unfit", f"the GPU is {gpu.name}, and `gpu_model` is {needs.gpu_model}"))
        if _is_older(gpu.capability, needs.compute_capability):
            message = (
                f"{gpu.name} has compute capability {gpu.capability}; {needs.compute_capability} is needed"
            )
            found.append(("node_unfit", message))
    if needs.gpu_affinity and node.gpus_without_cores:
        message = (
            f"the trainer pins each rank to its GPU's cores, and the job has none of GPU "
            f"{node.gpus_without_cores[0]}'s; take whole nodes with `slurm.exclusive: true`"
        )
        found.append(("node_unfit", message))
    if _is_older(node.glibc, needs.glibc):
        found.append(("node_unfit", f"glibc is {node.glibc}; {needs.glibc} or newer is needed"))
    if node.shm_free < needs.shm_gb * 1e9:
        found.append(
            ("shared_memory", f"/dev/shm has {node.shm_free / 1e9:.1f} GB free; {needs.shm_gb:g} are needed")
        )
    return [Problem(cause=cause, message=message, node=node.node) for cause, message in found]
