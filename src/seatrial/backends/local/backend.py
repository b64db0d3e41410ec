"""Starting, finding and ending jobs on this machine."""

import os
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import suppress

import psutil

from seatrial import owned
from seatrial.backends.base import Backend, JobState, Request, shareable
from seatrial.findings import Finding
from seatrial.plan.machine import local_gpus
from seatrial.plan.matrix import Plan, Run
from seatrial.runs.attempt import Job
from seatrial.runs.ending import Ending

_CLOCK_SLACK = 2
"""Seconds by which two readings of a process's start time may differ, as the system's clock is adjusted."""


class LocalBackend(Backend):
    poll_seconds = 0.1

    def capacity(self, plan: Plan, cores: int) -> int:
        return len(local_gpus()) if plan.device == "gpu" else cores

    def refusals(self, plan: Plan, runs: list[Run]) -> list[str]:
        if runs and (intended := self.settings.intended_backend) != "local":
            return [
                f"The config has `{intended}` settings, but this command would train here, on the login "
                f"node. Run `snakemake --profile {intended} report`, or remove `{intended}` from the config."
            ]
        return [
            f"{shape.gpus} GPUs are {shape.nodes} nodes of {shape.gpus_per_node}, and that needs Slurm, "
            f"Kubernetes or ssh. Run `snakemake --profile slurm report` or the like, "
            f"or set `gpus_per_node: {shape.gpus}` for one machine."
            for shape in {run.shape.gpus: run.shape for run in runs if run.shape.nodes > 1}.values()
        ]

    def check(self, plan: Plan, runs: list[Run]) -> Iterator[Finding]:
        container = self.settings.site.container
        if container and container.chosen_runtime == "pyxis" and self.settings.intended_backend == "local":
            yield Finding("Pyxis needs Slurm. Use `--profile slurm`, or `site.container.runtime: apptainer`.")

    def render(self, request: Request) -> str:
        return shlex.join(request.command)

    def submit(self, request: Request) -> Job:
        if job := self.find(request):
            return job
        # In a session of its own, the job outlives a lost shell.
        with owned.open_in_place(request.log) as log:
            process = psutil.Popen(
                request.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=shareable(os.environ, request.resources),
                start_new_session=True,
            )
        return _job(process)

    def find(self, request: Request) -> Job | None:
        """Find the session leader whose standard output is the job's log."""
        for process in psutil.process_iter() if request.log.exists() else []:
            with suppress(OSError, psutil.Error):
                if (
                    request.log.samefile(f"/proc/{process.pid}/fd/1")
                    and os.getsid(process.pid) == process.pid
                ):
                    return _job(process)
        return None

    def poll(self, jobs: list[Job]) -> dict[str, JobState]:
        return {job.id: JobState(True, "RUNNING") for job in jobs if _process(job)}

    def cancel(self, job: Job) -> None:
        if process := _process(job):
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    def collect(self, jobs: dict[Job, Request]) -> dict[str, Ending]:
        """Return empty endings: no scheduler keeps a record here, so the supervisor's own counts."""
        return {job.id: Ending() for job in jobs}

    def cancel_command(self, job: Job) -> str:
        return f"kill {job.pid}"


def _job(process: psutil.Process) -> Job:
    return Job(
        id=f"local-{process.pid}", host=socket.gethostname(), pid=process.pid, born=process.create_time()
    )


def _process(job: Job) -> psutil.Process | None:
    """Return the job's process while it lives, and never another that has taken its pid."""
    with suppress(psutil.Error):
        process = psutil.Process(job.pid)
        same = (
            job.host == socket.gethostname() and abs(process.create_time() - (job.born or 0)) < _CLOCK_SLACK
        )
        if job.pid and same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


BACKEND = LocalBackend
