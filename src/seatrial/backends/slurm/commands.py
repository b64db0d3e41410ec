"""Calling Slurm's commands."""

import os
import re
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from seatrial.backends.base import NoAnswerError, Resources, shareable
from seatrial.secrets import without_own_secrets

TRIES = 4
TIMEOUT_SECONDS = 60
_TRANSIENT = re.compile(
    r"timed out|Unable to contact|temporarily un|Connection (refused|reset)|connect failure|Zero Bytes were"
    r"|Transport endpoint|backup controller in standby|no answer in",
    re.IGNORECASE,
)
_QUEUE_FULL = re.compile(r"(Max|Grp)Submit")
_REACHING_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_CHANGING_THE_OUTPUT = ("SQUEUE_", "SACCT_", "SINFO_")


class QueuedJob(NamedTuple):
    id: str
    state: str
    reason: str
    name_and_comment: str


def is_transient(message: str) -> bool:
    """Tell whether an error is Slurm's failure to answer, and not a refusal."""
    return _TRANSIENT.search(message) is not None


def is_queue_full(message: str) -> bool:
    """Tell whether a refusal is for a limit on submitted jobs, which waiting cures."""
    return _QUEUE_FULL.search(message) is not None


def ask(*command: str, tries: int = TRIES, seconds: float = TIMEOUT_SECONDS) -> str:
    """Return a command's output, asking again if Slurm does not answer. Raises NoAnswerError."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: is_transient(str(error))),
        stop=stop_after_attempt(tries),
        wait=wait_exponential(),
        reraise=True,
    )
    return retrying(call, list(command), _command_variables(), seconds=seconds)


def call(
    command: list[str], variables: Mapping[str, str], stdin: str = "", seconds: float = TIMEOUT_SECONDS
) -> str:
    """Run a command once, and return its output. Raises NoAnswerError."""
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables,
            timeout=seconds,
        )
    except FileNotFoundError:
        raise NoAnswerError(
            f"`{command[0]}` is not on PATH. Run this on a login node of the cluster."
        ) from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"`{command[0]}` gave no answer in {seconds:g} s") from None
    if done.returncode:
        raise NoAnswerError(f"`{command[0]}` says: {' '.join(done.stderr.split())}")
    return done.stdout


def job_variables(job: Resources) -> dict[str, str]:
    """Return the environment in which to submit a job, all of which the job inherits."""
    variables = _command_variables()
    needed = {name: variables[name] for name in _REACHING_THE_CLUSTER if name in variables}
    return shareable(variables, job) | needed


def _command_variables() -> dict[str, str]:
    """Return the user's variables, without those that reformat Slurm's output or describe an outer job."""
    dropped = (*_CHANGING_THE_OUTPUT, "SLURM_") if "SLURM_JOB_ID" in os.environ else _CHANGING_THE_OUTPUT
    return {
        name: value
        for name, value in without_own_secrets(os.environ).items()
        if name in _REACHING_THE_CLUSTER or not name.startswith(dropped)
    }


def queue(tries: int = TRIES) -> list[QueuedJob]:
    """Return this user's jobs that have not ended."""
    text = ask(
        "squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j %k", tries=tries
    )
    return [QueuedJob(*line.split("|", 3)) for line in text.splitlines() if line.count("|") >= 3]
