"""Calling Slurm's commands."""

import os
import re
import subprocess
from typing import NamedTuple

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from seatrial.backends.base import NoAnswerError
from seatrial.inputs.caches import without_token

_PASSING = re.compile(
    r"timed out|Unable to contact|temporarily un|Connection (refused|reset)|connect failure|Zero Bytes were"
    r"|Transport endpoint|backup controller in standby|no answer in",
    re.IGNORECASE,
)


class Queued(NamedTuple):
    id: str
    state: str
    reason: str
    name_and_comment: str


def is_passing(words: str) -> bool:
    """Tell whether an error is Slurm's failure to answer, and not an answer."""
    return _PASSING.search(words) is not None


def ask(*command: str, tries: int = 4, seconds: float = 60, script: str = "") -> str:
    """Return a command's output, asking again if Slurm does not answer. `script` is its standard input."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: is_passing(str(error))),
        stop=stop_after_attempt(tries),
        wait=wait_exponential(),
        reraise=True,
    )
    return retrying(_call, command, seconds, script)


def _call(command: tuple[str, ...], seconds: float, script: str) -> str:
    # Such variables would filter or reformat the answer.
    variables = {
        k: v for k, v in job_variables().items() if not k.startswith(("SQUEUE_", "SACCT_", "SINFO_"))
    }
    try:
        done = subprocess.run(
            command,
            input=script,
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


def job_variables() -> dict[str, str]:
    """Return the user's variables for a new job, without the hub token and those of a job around this one."""
    of_the_site = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
    nested = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in without_token(dict(os.environ)).items()
        if name in of_the_site or not (nested and name.startswith("SLURM_"))
    }


def show_job(job_id: str, seconds: float = 60) -> dict[str, str] | None:
    """Return the controller's fields for a job, or None if it has forgotten it, as it does after minutes."""
    try:
        text = ask("scontrol", "--oneliner", "show", "job", job_id, tries=2, seconds=seconds)
    except NoAnswerError as error:
        if "Invalid job id" in str(error):
            return None
        raise
    return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))


def queue(tries: int = 4) -> list[Queued]:
    """Return this user's jobs that have not ended."""
    text = ask(
        "squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%j %k", tries=tries
    )
    return [Queued(*line.split("|", 3)) for line in text.splitlines() if line.count("|") >= 3]
