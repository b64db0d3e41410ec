"""Submitting one job through Snakemake's Slurm executor plugin, in a Snakemake process of its own.

Each job is a one-rule workflow. In the main workflow, a job that Slurm killed would keep the report from
running, and a preempted one would be awaited without end. Only Snakemake's command line is used, and the two
messages of the plugin that are named here.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from seatrial import owned
from seatrial.backends.base import Request
from seatrial.backends.slurm.commands import job_variables
from seatrial.backends.slurm.options import JobOptions
from seatrial.shipped import SHIPPED

SUBMITTED = "submitted with SLURM jobid "
REFUSED = "The error message was "
OPTIONS = (
    *("--executor=slurm", "--jobs=1", "--immediate-submit", "--notemp", "--nolock", "--scheduler=greedy"),
    *("--slurm-no-requeue", "--slurm-keep-successful-logs", "--slurm-jobname-prefix=seatrial"),
    *("--slurm-pass-command-as-script", "--slurm-init-seconds-before-status-checks=1"),
    *("--seconds-between-status-checks=1", "--slurm-logdir=logs", "--workflow-profile=none"),
    *("--default-resources", "mem_mb=0", "disk_mb=0"),
)


class PluginResult(NamedTuple):
    """With neither field set, the plugin itself failed, before or after it ran sbatch."""

    job_id: str | None = None
    refusal: str | None = None
    """What sbatch said."""


def why_not_the_plugin(options: JobOptions, folder: Path, has_accounting: bool) -> str | None:
    """Name what keeps a job from going through the executor plugin."""
    if not has_accounting:
        return "a cluster without accounting"
    if set("%{}") & set(str(folder)):
        return "the characters in the results folder's path"
    return options.beyond_the_plugin()


def submit(request: Request, options: JobOptions, command: str, folder: Path, lock: int) -> PluginResult:
    """Submit a shell command from `folder`. Snakemake inherits the descriptor `lock`, and so holds it too."""
    job = {"format": 1, "label": request.token, "command": command, "resources": options.for_plugin()}
    owned.write(folder / "job.json", json.dumps(job, indent=1))
    owned.write(folder / "Snakefile", (SHIPPED / "workflow/job.smk").read_bytes())
    variables = job_variables(request.resources) | {"XDG_CACHE_HOME": str(folder / "cache")}
    variables.pop("SNAKEMAKE_PROFILE", None)
    # With `exec`, the job's script becomes our command before it can start a Snakemake on the paid node.
    snakemake = [sys.executable, "-m", "snakemake", f"--precommand=exec {command}\n:"]
    if options.slurm.account is None:
        snakemake.append("--slurm-no-account")
    with subprocess.Popen(
        [*snakemake, *OPTIONS],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
        pass_fds=[lock],
    ) as process:
        return _read_result(process)


def _read_result(process: subprocess.Popen[str]) -> PluginResult:
    """Kill Snakemake once it has named the job. It would sleep ten more seconds before it ends."""
    output = ""
    for line in process.stdout or ():
        output += line
        if submitted := re.search(rf"{SUBMITTED}(\d+)", line):
            os.killpg(process.pid, signal.SIGKILL)
            return PluginResult(job_id=submitted[1])
    if refused := re.search(rf"{REFUSED}'(.*?)'\.\n", output, re.DOTALL):
        return PluginResult(refusal=" ".join(refused[1].split()))
    return PluginResult()
