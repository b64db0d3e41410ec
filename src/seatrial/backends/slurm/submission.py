"""One command as one Slurm job: through Snakemake's executor plugin, or sbatch where that cannot serve.

For the plugin, each job is a one-rule workflow of its own. In the main workflow, a job that Slurm killed
would keep the report from running, and a preempted one would be awaited without end.
"""

import json
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from seatrial.backends.base import NoAnswerError, NotSubmittedError, QueueFullError, Request
from seatrial.backends.slurm.commands import ask, is_passing, job_variables, queue
from seatrial.backends.slurm.options import JobOptions
from seatrial.files import write_atomic
from seatrial.shipped import SHIPPED

log = logging.getLogger(__name__)

QUEUE_FULL = re.compile(r"(Max|Grp)Submit")
_SUBMITTED = re.compile(r"submitted with SLURM jobid (\d+)")
_PLUGIN_OPTIONS = (
    *("--executor=slurm", "--jobs=1", "--immediate-submit", "--notemp", "--nolock", "--scheduler=greedy"),
    *("--slurm-no-requeue", "--slurm-keep-successful-logs", "--slurm-jobname-prefix=seatrial"),
    *("--slurm-pass-command-as-script", "--slurm-init-seconds-before-status-checks=1"),
    *("--seconds-between-status-checks=1", "--slurm-logdir=logs", "--workflow-profile=none"),
    *("--default-resources", "mem_mb=0", "disk_mb=0"),
)


def _folder(request: Request) -> Path:
    return request.folder / ".slurm"


def find(request: Request) -> str | None:
    """Return the id of the queued job whose name or comment ends with the request's token."""
    if not _folder(request).exists():
        return None
    with FileLock(_folder(request) / "lock"):
        marked = re.compile(rf"(?<![^_ ]){re.escape(request.token)}(?!\S)")
        return next((job.id for job in queue() if marked.search(job.name_and_comment)), None)


def clear_up(request: Request) -> None:
    """Keep what the job printed, and drop the rest of its files."""
    if output := b"".join(path.read_bytes() for path in sorted(_folder(request).glob("logs/**/*.log"))):
        write_atomic(request.log, output)
    shutil.rmtree(_folder(request), ignore_errors=True)


def refresh_workflow(request: Request) -> None:
    """Give a queued job of format 1, which runs Snakemake on its node, the present command and rule."""
    if (job := _folder(request) / "job.json").exists():
        _write_workflow(request, json.loads(job.read_bytes())["resources"])


def _command(request: Request) -> str:
    # The plugin may strip SLURM_CONF, which the job's own srun needs.
    variables = [f"SLURM_CONF={os.environ['SLURM_CONF']}"] if "SLURM_CONF" in os.environ else []
    return shlex.join(["env", *variables, *request.command])


def _write_workflow(request: Request, resources: dict[str, str | int]) -> None:
    job = {"format": 1, "label": request.token, "command": _command(request), "resources": resources}
    write_atomic(_folder(request) / "job.json", json.dumps(job, indent=1))
    write_atomic(_folder(request) / "Snakefile", (SHIPPED / "workflow/job.smk").read_bytes())


def why_not_the_plugin(options: JobOptions, folder: Path, has_accounting: bool) -> str | None:
    """Name what keeps a job from going through the executor plugin."""
    if not has_accounting:
        return "a cluster without accounting"
    return (
        "the characters in the results folder's path"
        if set("%{}") & set(str(folder))
        else options.beyond_the_plugin()
    )


@dataclass(frozen=True)
class Submission:
    request: Request
    options: JobOptions
    by_plugin: bool

    def sbatch(self) -> list[str]:
        folder = _folder(self.request)
        return [
            *("sbatch", "--parsable", "--export=ALL", "--no-requeue", f"--chdir={folder}"),
            *(f"--job-name=seatrial_{self.request.token}", f"--comment={self.request.token}"),
            f"--output={str(folder).replace('%', '%%')}/logs/%j.log",
            *self.options.for_sbatch(),
        ]

    def script(self) -> str:
        return f"#!/bin/sh\nexec {_command(self.request)}\n"

    def submit(self) -> str:
        """Return the job's id."""
        (_folder(self.request) / "logs").mkdir(parents=True, exist_ok=True)
        if self.by_plugin:
            said = self._run_plugin()
            if match := _SUBMITTED.search(said):
                return match[1]
            if refused := re.search(r"The error message was '(.*?)'\.\n", said, re.DOTALL):
                raise _error(f"`sbatch` says: {' '.join(refused[1].split())}")
            if found := find(self.request):
                return found
            log.info("The executor plugin could not submit %s, so sbatch does.", self.request.token)
        try:
            with FileLock(_folder(self.request) / "lock"):
                answer = ask(*self.sbatch(), script=self.script(), tries=1)
        except NoAnswerError as error:
            raise _error(str(error)) from None
        # Some sites' sbatch prints more than the id.
        if match := re.search(r"^(\d+)(;\S+)?$", answer, re.MULTILINE):
            return match[1]
        raise NoAnswerError(f"`sbatch` gave no job id: {answer.strip()}")

    def _run_plugin(self) -> str:
        """Return Snakemake's output. The job's script becomes our command before it starts any Snakemake."""
        _write_workflow(self.request, self.options.for_plugin())
        folder = _folder(self.request)
        variables = job_variables() | {"XDG_CACHE_HOME": str(folder / "cache")}
        variables.pop("SNAKEMAKE_PROFILE", None)
        command = [sys.executable, "-m", "snakemake", f"--precommand=exec {_command(self.request)}\n:"]
        command += ["--slurm-no-account"] * (self.options.slurm.account is None)
        # The child inherits the lock, so that `find` waits for it even if we are killed while sbatch runs.
        held: list[int] = []
        with FileLock(folder / "lock", on_acquired=held.append):
            process = subprocess.Popen(
                [*command, *_PLUGIN_OPTIONS],
                cwd=folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
                pass_fds=held,
            )
            return _output_until_submitted(process)


def _output_until_submitted(process: subprocess.Popen[str]) -> str:
    """Kill Snakemake once it has named the job. It would sleep ten more seconds before it ends."""
    said = ""
    with process:
        for line in process.stdout or ():
            said += line
            if _SUBMITTED.search(line):
                os.killpg(process.pid, signal.SIGKILL)
                break
    return said


def _error(words: str) -> Exception:
    """Choose the error for sbatch's words. After a time-out the job may be queued all the same."""
    if QUEUE_FULL.search(words):
        return QueueFullError(words)
    return (
        NoAnswerError(words)
        if is_passing(words)
        else NotSubmittedError(f"Slurm did not take the job: {words}")
    )
