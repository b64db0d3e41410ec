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
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seatrial.files import write_atomic
from seatrial.launch import slurm
from seatrial.launch.request import Request
from seatrial.shipped import SHIPPED
from seatrial.staging.caches import without_token

_SLURM_PATIENCE = 1800
_COMPLETING_PATIENCE = 60
_OPTIONS = (
    *("--executor=slurm", "--jobs=1", "--immediate-submit", "--notemp", "--nolock", "--scheduler=greedy"),
    *("--slurm-no-requeue", "--slurm-keep-successful-logs", "--slurm-jobname-prefix=seatrial"),
    *("--slurm-pass-command-as-script", "--slurm-init-seconds-before-status-checks=1"),
    *("--seconds-between-status-checks=1", "--slurm-logdir=logs", "--workflow-profile=none"),
    *("--default-resources", "mem_mb=0", "disk_mb=0"),
)


@dataclass(frozen=True)
class Submission:
    folder: Path
    label: str
    """Unique; it ends the job's comment, by which the job is found again."""

    def submit(self, command: list[str], request: Request, keep_open: tuple[int, ...] = ()) -> str:
        """The job's id. `keep_open` are locks that must outlast us if we are killed while sbatch runs."""
        variables = {"SLURM_CONF": os.environ["SLURM_CONF"]} if "SLURM_CONF" in os.environ else {}
        # The plugin strips SLURM_CONF, which the job's own srun needs.
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), *command]
        job = {
            "format": 1,
            "label": self.label,
            "command": shlex.join(words),
            "resources": request.resources(),
        }
        write_atomic(self.folder / "job.json", json.dumps(job, indent=1))
        shutil.copyfile(SHIPPED / "workflow/job.smk", self.folder / "Snakefile")
        environment = without_token(dict(os.environ)) | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        environment.pop("SNAKEMAKE_PROFILE", None)
        done = subprocess.run(
            [sys.executable, "-m", "snakemake", *_OPTIONS],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            pass_fds=keep_open,
        )
        write_atomic(self.folder / "submit.log", done.stdout)
        if match := re.search(r"submitted with SLURM jobid (\d+)", done.stdout):
            return match[1]
        # sbatch can time out although the job was accepted.
        if found := self.find():
            return found
        said = re.search(r"The error message was '(.*?)'\.\n|WorkflowError:\s*(.*)", done.stdout, re.DOTALL)
        reason = (said[1] or said[2])[:500] if said else done.stdout[-500:]
        raise NotSubmittedError(f"Slurm did not take the job: {' '.join(reason.split())}")

    def find(self) -> str | None:
        return next((job.id for job in slurm.queue() if job.comment.endswith(self.label)), None)

    def output(self) -> str:
        """What the job printed."""
        return "".join(path.read_text(errors="replace") for path in sorted(self.folder.glob("logs/**/*.log")))


class NotSubmittedError(slurm.SlurmError):
    pass


def wait_until_gone(job_id: str, poll_seconds: float, hurry: Callable[[], bool]) -> None:
    """`hurry` is called often, and says whether the job is about to end."""
    pause, answered, completing_since = 1.0, time.monotonic(), None
    while True:
        try:
            state = next((job.state for job in slurm.queue() if job.id == job_id), None)
            answered = time.monotonic()
        except slurm.SlurmError:
            if time.monotonic() - answered > _SLURM_PATIENCE or not shutil.which("squeue"):
                raise
            state = "UNKNOWN"
        # A job on a dead node can stay in this state for a long time.
        completing_since = (completing_since or answered) if state == "COMPLETING" else None
        if state is None or (completing_since and answered - completing_since > _COMPLETING_PATIENCE):
            return
        asked = time.monotonic()
        while time.monotonic() - asked < min(pause, poll_seconds, 1 if hurry() else pause):
            time.sleep(0.25)
        pause *= 1.5 if pause < poll_seconds else 1
