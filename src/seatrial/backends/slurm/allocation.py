"""A Slurm job's view of its nodes."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from seatrial.backends.base import Allocation, NoAnswerError
from seatrial.backends.slurm.commands import ask
from seatrial.backends.slurm.scontrol import show_job, show_node
from seatrial.config.values import clock_seconds
from seatrial.runs.spec import Spec

HYPERPOD = Path("/opt/sagemaker_cluster")
# The nodes are paid for while Slurm is silent, so a query gives up soon, and an estimate is used.
_TIMEOUT_SECONDS = 15
_TRIES = 3
_STARTUP_SECONDS = 30
"""How long a job may have run before its supervisor starts."""
_CPU_COUNTS = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")


class SlurmAllocation(Allocation):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        limit = spec.minutes * 60
        self.deadline = time.time() + limit - min(_STARTUP_SECONDS, limit / 12)
        with suppress(NoAnswerError):
            query = ("squeue", "--noheader", "--all", f"--jobs={self.job_id()}", "--format=%L")
            left = ask(*query, tries=_TRIES, seconds=_TIMEOUT_SECONDS).strip()
            if (seconds := clock_seconds(left)) is not None or left == "UNLIMITED":
                self.deadline = None if seconds is None else time.time() + seconds
        self._options = list(spec.launch_options)
        if HYPERPOD.exists() and not any(word.startswith("--auto-resume") for word in self._options):
            self._options.append("--auto-resume=1")
        self.restarts_agents = "--auto-resume=1" in self._options

    @staticmethod
    def job_id() -> str:
        return os.environ["SLURM_JOB_ID"]

    @staticmethod
    def this_task() -> tuple[int, str]:
        return int(os.environ["SLURM_PROCID"]), os.environ["SLURMD_NODENAME"]

    def address_of(self, node: str) -> str:
        if self.spec.run.shape.nodes == 1:
            return "127.0.0.1"
        with suppress(NoAnswerError):
            return show_node(node, _TRIES, _TIMEOUT_SECONDS).get("NodeAddr", "")
        return ""

    def was_preempted(self) -> bool:
        """With a grace time, Slurm signals the steps early, and calls a job that then exits COMPLETED."""
        with suppress(NoAnswerError):
            records = show_job(self.job_id(), tries=2, seconds=5)
            return any(job.get("PreemptTime", "None") != "None" for job in records)
        return False

    def spawn_agents(self, argv: list[str], **options: Any) -> list[subprocess.Popen[bytes]]:
        """Start one step, once the last has ended. It has all of the job's GPUs, however they were asked for.

        Before Slurm 26.05.3, a step with `--overlap` can lose the GPUs beside which the job has no core.
        """
        spec = self.spec
        srun = ["srun", f"--jobid={self.job_id()}", f"--nodes={spec.run.shape.nodes}"]
        srun += [f"--ntasks={spec.tasks}", f"--ntasks-per-node={spec.tasks_per_node}", "--distribution=block"]
        if spec.cpus_per_node:
            srun.append(f"--cpus-per-task={max(1, spec.cpus_per_node // spec.tasks_per_node)}")
        else:
            srun.append("--whole")
        if 0 < spec.cpus_per_node < spec.tasks_per_node:
            srun.append("--overcommit")
        srun += ["--cpu-bind=none", "--kill-on-bad-exit=1", "--input=all", "--export=ALL"]
        variables = {name: value for name, value in os.environ.items() if name not in _CPU_COUNTS}
        return [subprocess.Popen([*srun, *self._options, *argv], env=variables, **options)]


ALLOCATION = SlurmAllocation
