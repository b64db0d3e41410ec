"""A Slurm job's view of its nodes."""

import os
import re
import subprocess
import time
from typing import Any

from seatrial.backends.base import Allocation
from seatrial.backends.slurm.commands import ask
from seatrial.config.values import clock_seconds
from seatrial.runs.spec import Spec


class SlurmAllocation(Allocation):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        answer = ask("squeue", "--noheader", "--all", f"--jobs={self.job_id()}", "--format=%N|%L")
        nodes, _, left = answer.strip().partition("|")
        self.deadline = None if (seconds := clock_seconds(left)) is None else time.time() + seconds
        self.nodes = ask("scontrol", "show", "hostnames", nodes).split()
        self.master_address = "127.0.0.1"
        if len(self.nodes) > 1:
            named = re.search(r"NodeAddr=(\S+)", ask("scontrol", "show", "node", self.nodes[0]))
            self.master_address = named[1] if named else self.nodes[0]

    @staticmethod
    def job_id() -> str:
        return os.environ["SLURM_JOB_ID"]

    @staticmethod
    def this_task() -> tuple[int, str]:
        return int(os.environ["SLURM_PROCID"]), os.environ["SLURMD_NODENAME"]

    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        return [subprocess.Popen([*srun_words(self.spec, self.job_id()), *argv], **options)]


def srun_words(spec: Spec, job_id: str) -> list[str]:
    shape = spec.run.shape
    return [
        *("srun", f"--jobid={job_id}", f"--nodes={shape.nodes}", f"--ntasks={spec.tasks}"),
        f"--ntasks-per-node={spec.tasks_per_node}",
        f"--cpus-per-task={max(1, spec.cpus_per_node // spec.tasks_per_node)}",
        *([f"--gpus-per-node={shape.gpus_per_node}"] if spec.device == "gpu" else []),
        *(["--overcommit"] if spec.cpus_per_node < spec.tasks_per_node else []),
        *("--overlap", "--cpu-bind=none", "--kill-on-bad-exit=1", "--input=all", "--export=ALL"),
        *spec.launch_options,
    ]


ALLOCATION = SlurmAllocation
