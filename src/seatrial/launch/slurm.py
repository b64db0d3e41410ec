"""Questions to Slurm, and cancelling a job by its id."""

import os
import re
import subprocess
from typing import NamedTuple

from seatrial.errors import InputError

_TIMEOUT = 120


class SlurmError(InputError):
    """No answer, which must never be taken for "no such job"."""


class Queued(NamedTuple):
    id: str
    state: str
    reason: str
    comment: str


def ask(*command: str) -> str:
    # Such variables would filter or reformat the answer.
    environment = {name: v for name, v in os.environ.items() if not name.startswith(("SQUEUE_", "SACCT_"))}
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=environment,
            timeout=_TIMEOUT,
            stdin=subprocess.DEVNULL,
        )
    except FileNotFoundError:
        raise SlurmError(f"`{command[0]}` is not on PATH. Run this on a login node of the cluster.") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(
            f"`{command[0]}` gave no answer in {_TIMEOUT} s. Try again when Slurm is back."
        ) from None
    if done.returncode:
        raise SlurmError(f"`{command[0]}` says: {' '.join(done.stderr.split())}")
    return done.stdout


def queue() -> list[Queued]:
    """This user's jobs that have not ended."""
    text = ask("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%k")
    return [Queued(*line.split("|", 3)) for line in text.splitlines() if line.count("|") >= 3]


def accounting(job_id: str) -> str:
    return ask("sacct", f"--jobs={job_id}", "--parsable2", "--format=JobID,State,ExitCode,Elapsed,NodeList")


def cancel(job_id: str) -> None:
    ask("scancel", job_id)


def nodes_and_time_left(job_id: str) -> tuple[list[str], float | None]:
    nodes, _, left = ask("squeue", "--noheader", "--all", f"--jobs={job_id}", "--format=%N|%L").partition("|")
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", left.strip())
    seconds = match and sum(
        int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True)
    )
    return ask("scontrol", "show", "hostnames", nodes).split(), seconds


def node_address(node: str) -> str:
    match = re.search(r"NodeAddr=(\S+)", ask("scontrol", "show", "node", node))
    return match[1] if match else node
