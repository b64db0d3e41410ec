"""The commands that an agent runs, inside the run's runtime."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from seatrial.job.node.task import Task

# In a detached runtime the shell notes its pid, for signals, and the command's exit code. It exits 0 itself,
# so that the scheduler neither logs nor records as a failure what we stopped on purpose.
_REPORTING = 'note=$1; shift; echo $$ >"$note.pid"; trap : TERM; "$@"; echo $? >"$note.exit"'


class Child:
    def __init__(self, task: Task, argv: list[str], variables: dict[str, str], **streams: Any) -> None:
        """Start `argv` with the task's variables, and these further ones."""
        self._note = task.tmp / f".child-{os.urandom(4).hex()}" if task.runtime.detached else None
        inner = ["sh", "-c", _REPORTING, "sh", str(self._note), *argv] if self._note else argv
        self.words = task.wrapped(inner, variables)
        self._process = subprocess.Popen(
            self.words,
            cwd=task.spec.workdir,
            env=task.environment(variables),
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            **streams,
        )

    def _noted(self, what: str) -> int | None:
        with suppress(OSError, ValueError):
            return int(Path(f"{self._note}.{what}").read_text()) if self._note else None
        return None

    def poll(self) -> int | None:
        """Return the command's exit code, once it has ended."""
        code = self._process.poll()
        return code if code != 0 or (noted := self._noted("exit")) is None else noted

    @property
    def never_began(self) -> bool:
        """Whether a detached runtime has failed before it could run the command."""
        return bool(self._note and self._process.poll() and self._noted("pid") is None)

    def send(self, number: signal.Signals) -> None:
        """Signal the command's process group. A noted pid counts only while it is still that shell."""
        with suppress(ProcessLookupError, psutil.Error):
            pid = self._noted("pid")
            inside = pid and str(self._note) in psutil.Process(pid).cmdline()
            if self._process.poll() is None:
                os.killpg(os.getpgid(pid) if pid and inside else self._process.pid, number)


def terminate(children: list[Child], grace: float) -> None:
    """Send SIGTERM, and wait `grace` seconds at most for the children to end."""
    for child in children:
        child.send(signal.SIGTERM)
    deadline = time.monotonic() + grace
    while any(child.poll() is None for child in children) and time.monotonic() < deadline:
        time.sleep(0.02)
