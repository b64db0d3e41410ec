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
_REPORT_SECONDS = 3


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
        noted = self._noted("exit") if code == 0 else None
        return code if noted is None else noted

    @property
    def never_began(self) -> bool:
        """Whether a detached runtime has failed before it could run the command."""
        return bool(self._note and self._process.poll() and self._noted("pid") is None)

    def _shell(self) -> psutil.Process | None:
        """Return the shell inside a detached runtime, and never another process that has taken its pid."""
        with suppress(psutil.Error):
            pid = self._noted("pid")
            return psutil.Process(pid) if pid and str(self._note) in psutil.Process(pid).cmdline() else None
        return None

    def terminate(self) -> None:
        with suppress(ProcessLookupError):
            if self._process.poll() is None:
                shell = self._shell()
                os.killpg(os.getpgid(shell.pid) if shell else self._process.pid, signal.SIGTERM)

    def kill_inside(self) -> bool:
        """Kill what the shell inside a detached runtime has started, and tell whether there is one."""
        if shell := self._shell():
            with suppress(psutil.Error):
                for process in reversed(shell.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        return shell is not None


def end(children: list[Child], grace: float) -> None:
    """Send SIGTERM, and after `grace` seconds kill what is beyond the reach of `kill_descendants`."""
    for child in children:
        child.terminate()
    _wait(children, grace)
    _wait([child for child in children if child.kill_inside()], _REPORT_SECONDS)


def _wait(children: list[Child], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(child.poll() is None for child in children) and time.monotonic() < deadline:
        time.sleep(0.02)
