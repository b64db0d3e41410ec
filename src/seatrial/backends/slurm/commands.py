"""Calling Slurm's commands."""

import os
import subprocess
from typing import NamedTuple

from seatrial.backends.base import NoAnswerError

_TIMEOUT = 120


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
        raise NoAnswerError(
            f"`{command[0]}` is not on PATH. Run this on a login node of the cluster."
        ) from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(
            f"`{command[0]}` gave no answer in {_TIMEOUT} s. Try again when Slurm is back."
        ) from None
    if done.returncode:
        raise NoAnswerError(f"`{command[0]}` says: {' '.join(done.stderr.split())}")
    return done.stdout


def queue() -> list[Queued]:
    """Return this user's jobs that have not ended."""
    text = ask("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%T|%r|%k")
    return [Queued(*line.split("|", 3)) for line in text.splitlines() if line.count("|") >= 3]
