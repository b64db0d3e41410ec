"""One command as one Slurm job: through Snakemake's executor plugin, or sbatch where that cannot serve."""

import json
import logging
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.backends.base import NoAnswerError, NotSubmittedError, QueueFullError, Request
from seatrial.backends.slurm import plugin
from seatrial.backends.slurm.commands import call, is_queue_full, is_transient, job_variables, queue
from seatrial.backends.slurm.options import JobOptions

log = logging.getLogger(__name__)


def _folder(request: Request) -> Path:
    """Return the job's working folder, which holds its output until it is collected."""
    return request.folder / ".slurm"


def _lock_file(request: Request) -> Path:
    """Return the lock that is held while sbatch may be running, even if its caller has been killed."""
    return _folder(request) / "lock"


def find(request: Request) -> str | None:
    """Return the id of the queued job whose name or comment ends with the request's token."""
    if not _folder(request).exists():
        return None
    with FileLock(_lock_file(request)):
        marked = re.compile(rf"(?<![^_ ]){re.escape(request.token)}(?!\S)")
        return next((job.id for job in queue() if marked.search(job.name_and_comment)), None)


def clear_up(request: Request) -> None:
    """Keep what the job printed, and delete the rest of its files."""
    _adopt_folder(request)
    if output := b"".join(path.read_bytes() for path in sorted(_folder(request).glob("logs/**/*.log"))):
        owned.write(request.log, output)
    owned.discard(_folder(request))


def _adopt_folder(request: Request) -> None:
    """Mark a folder from before Seatrial marked its files, if the job.json in it is this very job's."""
    folder = _folder(request)
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (
            not owned.is_ours(folder)
            and json.loads((folder / "job.json").read_bytes())["label"] == request.token
        ):
            owned.adopt(folder)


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
        return f"#!/bin/sh\nexec {self._command()}\n"

    def _command(self) -> str:
        # The plugin may strip SLURM_CONF, which the job's own srun needs.
        variables = [f"SLURM_CONF={os.environ['SLURM_CONF']}"] if "SLURM_CONF" in os.environ else []
        return shlex.join(["env", *variables, *self.request.command])

    def submit(self) -> str:
        """Return the job's id."""
        _adopt_folder(self.request)
        (owned.make_folder(_folder(self.request)) / "logs").mkdir(exist_ok=True)
        if self.by_plugin and (job_id := self._submit_by_plugin()):
            return job_id
        return self._submit_by_sbatch()

    def _submit_by_plugin(self) -> str | None:
        """Return None if the plugin itself failed, and queued no job."""
        descriptors: list[int] = []
        with FileLock(_lock_file(self.request), on_acquired=descriptors.append):
            result = plugin.submit(
                self.request, self.options, self._command(), _folder(self.request), descriptors[0]
            )
        if result.refusal is not None:
            raise _submission_error(f"`sbatch` says: {result.refusal}")
        if job_id := result.job_id or find(self.request):
            return job_id
        log.info("The executor plugin could not submit %s, so sbatch does.", self.request.token)
        return None

    def _submit_by_sbatch(self) -> str:
        try:
            with FileLock(_lock_file(self.request)):
                answer = call(self.sbatch(), job_variables(self.request.resources), stdin=self.script())
        except NoAnswerError as error:
            raise _submission_error(str(error)) from None
        # Some sites' sbatch prints more than the id.
        if match := re.search(r"^(\d+)(;\S+)?$", answer, re.MULTILINE):
            return match[1]
        raise NoAnswerError(f"`sbatch` gave no job id: {answer.strip()}")


def _submission_error(message: str) -> Exception:
    """Choose the error for what sbatch said. After a time-out the job may be queued all the same."""
    if is_queue_full(message):
        return QueueFullError(message)
    if is_transient(message):
        return NoAnswerError(message)
    return NotSubmittedError(f"Slurm did not take the job: {message}")
