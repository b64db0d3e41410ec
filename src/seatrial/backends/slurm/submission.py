"""One command as one Slurm job, submitted through Snakemake's executor plugin.

Each job is a one-rule workflow of its own. In the main workflow, a job that Slurm killed would keep the
report from running, a preempted one would be awaited without end, and each would read the config again.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from seatrial.backends.base import NotSubmittedError, Request
from seatrial.backends.slurm.commands import queue
from seatrial.backends.slurm.options import plugin_resources
from seatrial.config.site import Slurm
from seatrial.files import write_atomic
from seatrial.inputs.caches import without_token
from seatrial.shipped import SHIPPED

_OPTIONS = (
    *("--executor=slurm", "--jobs=1", "--immediate-submit", "--notemp", "--nolock", "--scheduler=greedy"),
    *("--slurm-no-requeue", "--slurm-keep-successful-logs", "--slurm-jobname-prefix=seatrial"),
    *("--slurm-pass-command-as-script", "--slurm-init-seconds-before-status-checks=1"),
    *("--seconds-between-status-checks=1", "--slurm-logdir=logs", "--workflow-profile=none"),
    *("--default-resources", "mem_mb=0", "disk_mb=0"),
)


@dataclass(frozen=True)
class Submission:
    slurm: Slurm
    request: Request

    @property
    def folder(self) -> Path:
        return self.request.folder / ".slurm"

    def write_workflow(self) -> None:
        # The plugin strips SLURM_CONF, which the job's own srun needs.
        variables = [f"SLURM_CONF={os.environ['SLURM_CONF']}"] if "SLURM_CONF" in os.environ else []
        job = {
            "format": 1,
            "label": self.request.token,
            "command": shlex.join(["env", *variables, *self.request.command]),
            "resources": plugin_resources(self.slurm, self.request.resources),
        }
        write_atomic(self.folder / "job.json", json.dumps(job, indent=1))
        write_atomic(self.folder / "Snakefile", (SHIPPED / "workflow/job.smk").read_bytes())

    def submit(self) -> str:
        """Return the job's id."""
        self.write_workflow()
        environment = without_token(dict(os.environ)) | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        environment.pop("SNAKEMAKE_PROFILE", None)
        # The child inherits the lock, so that `find` waits for it even if we are killed while sbatch runs.
        held: list[int] = []
        with FileLock(self.folder / "lock", on_acquired=held.append):
            done = subprocess.run(
                [sys.executable, "-m", "snakemake", *_OPTIONS],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
                pass_fds=held,
            )
        if match := re.search(r"submitted with SLURM jobid (\d+)", done.stdout):
            return match[1]
        # sbatch can time out although the job was accepted.
        if found := self.find():
            return found
        said = re.search(r"The error message was '(.*?)'\.\n|WorkflowError:\s*(.*)", done.stdout, re.DOTALL)
        reason = (said[1] or said[2])[:500] if said else done.stdout[-500:]
        raise NotSubmittedError(f"Slurm did not take the job: {' '.join(reason.split())}")

    def find(self) -> str | None:
        """Return the id of the queued job whose comment ends with the token."""
        if not self.folder.exists():
            return None
        with FileLock(self.folder / "lock"):
            return next((job.id for job in queue() if job.comment.endswith(self.request.token)), None)

    def clear_up(self) -> None:
        """Keep what the job printed, and drop the rest of its workflow."""
        if output := b"".join(path.read_bytes() for path in sorted(self.folder.glob("logs/**/*.log"))):
            write_atomic(self.request.log, output)
        shutil.rmtree(self.folder, ignore_errors=True)
