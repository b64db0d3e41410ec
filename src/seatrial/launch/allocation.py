"""The nodes that an attempt has, and starting a node agent on each."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from seatrial.launch import processes, slurm
from seatrial.launch.attempt import Attempt
from seatrial.launch.spec import Spec
from seatrial.locks import try_lock
from seatrial.plan.matrix import local_gpus

_LONGEST_MARGIN = 120
_SWEEP_SECONDS = 20


@dataclass(frozen=True)
class Allocation:
    job_id: str
    nodes: list[str]
    address: str
    """Of the first node."""
    seconds_left: float | None

    def seconds_to_stop(self, spec: Spec) -> float | None:
        """None where Slurm's own limit is to end the run."""
        if not spec.on_slurm:
            return self.seconds_left
        margin = spec.supervisor.stop_margin
        margin = min(_LONGEST_MARGIN, spec.minutes * 15) if margin is None else margin
        return self.seconds_left - margin if margin and self.seconds_left is not None else None


def own_job_id(spec: Spec) -> str:
    return os.environ["SLURM_JOB_ID"] if spec.on_slurm else f"local-{os.getpid()}"


def find_allocation(spec: Spec) -> Allocation:
    job_id = own_job_id(spec)
    if not spec.on_slurm:
        return Allocation(job_id, [socket.gethostname().partition(".")[0]], "127.0.0.1", spec.minutes * 60)
    nodes, left = slurm.nodes_and_time_left(job_id)
    return Allocation(job_id, nodes, slurm.node_address(nodes[0]) if len(nodes) > 1 else "127.0.0.1", left)


def hold_local_gpus(count: int, stack: ExitStack, given_up: Callable[[], bool]) -> dict[str, str]:
    """Snakemake counts the GPUs; this gives each run its own. With too few, the node check fails it."""
    names, folder = local_gpus(), Path(tempfile.gettempdir())
    while len(names) >= count and not given_up():
        with ExitStack() as held:
            mine: list[str] = []
            for name in names:
                path = folder / f"seatrial-{os.getuid()}-gpu-{name.replace('/', '-')}.lock"
                if len(mine) < count and (lock := try_lock(path)):
                    held.enter_context(lock)
                    mine.append(name)
            if len(mine) == count:
                stack.enter_context(held.pop_all())
                return {"CUDA_VISIBLE_DEVICES": ",".join(mine), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        time.sleep(0.5)
    return {}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def srun_words(spec: Spec, job_id: str) -> list[str]:
    shape = spec.run.shape
    return [
        *("srun", f"--jobid={job_id}", f"--nodes={shape.nodes}", f"--ntasks={spec.tasks}"),
        f"--ntasks-per-node={spec.tasks_per_node}",
        f"--cpus-per-task={max(1, spec.cpus_per_node // spec.tasks_per_node)}",
        *([f"--gpus-per-node={shape.gpus_per_node}"] if spec.device == "gpu" else []),
        *(["--overcommit"] if spec.cpus_per_node < spec.tasks_per_node else []),
        *("--overlap", "--cpu-bind=none", "--kill-on-bad-exit=1", "--input=all", "--export=ALL", *spec.srun),
    ]


def sweep_nodes(spec: Spec) -> None:
    """Remove the dataset copies of agents that were killed outright; in /dev/shm they would hold memory."""
    if spec.node_local is None:
        return
    words = [sys.executable, "-m", "seatrial.launch.node.scratch", str(spec.node_local.parents[1])]
    command = srun_words(spec, own_job_id(spec)) + words if spec.on_slurm else words
    with suppress(OSError):  # this must not become the run's cause
        sweep = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        processes.wait_for([sweep], _SWEEP_SECONDS)
        processes.terminate([sweep], 3)


class Agents:
    """Orders go to their standard input, which srun passes to every task. Its end tells them to stop."""

    def __init__(
        self,
        attempt: Attempt,
        allocation: Allocation,
        variables: dict[str, str],
        out: BinaryIO,
        err: BinaryIO,
    ) -> None:
        spec = attempt.spec
        words = [sys.executable, "-m", "seatrial.launch.node.agent", str(attempt.folder)]
        words += [allocation.job_id, allocation.address, str(free_port())]
        if spec.on_slurm:
            commands = [srun_words(spec, allocation.job_id) + words]
        else:
            commands = [[*words, str(task)] for task in range(spec.tasks)]
        self.processes = [
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=err,
                env=os.environ | variables,
                bufsize=0,
                start_new_session=True,
            )
            for command in commands
        ]

    def tell(self, order: str) -> None:
        for process in self.processes:
            with suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.write(f"{order}\n".encode())

    def exit_code(self) -> int | None:
        """That of an agent that has gone; before they are told to stop, none should have."""
        codes = [code for process in self.processes if (code := process.poll()) is not None]
        return max(codes, key=abs, default=None)
