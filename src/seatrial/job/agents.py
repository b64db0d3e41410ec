"""The supervisor's side of the node agents: starting them, and reading their reports."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import BinaryIO

from seatrial.backends.base import Allocation
from seatrial.job import processes
from seatrial.job.follow import Follower, last_words
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem, Stop, parse_marker
from seatrial.runs.telemetry import GoOrder, TaskStatus, parse_status, read_node

START_PAUSES = (2, 5)
"""Seconds before each further try to start the agents."""
_TICK_SECONDS = 0.05
_STOP_SECONDS = 25
_SWEEP_SECONDS = 20
_TERMINATE_SECONDS = 3


class Agents:
    """The node agents of one start. They take orders on stdin, stop when it closes, and answer in job.err."""

    def __init__(self, attempt: Attempt, allocation: Allocation, out: BinaryIO, err: BinaryIO) -> None:
        self.attempt, self.allocation, self._streams = attempt, allocation, {"stdout": out, "stderr": err}
        self.processes: list[subprocess.Popen[bytes]] = []
        self.statuses: dict[int, TaskStatus] = {}
        """Each task's latest status, since the agents were started or last told to start the trainer."""
        self.problems: list[Problem] = []
        self.signal: str | None = None
        """Which signal from outside has reached which agent, in words, if any has."""
        self._launcher_exited = False

    def start(self, given_up: Callable[[], bool]) -> Problem | None:
        """Start the agents and wait until all are ready, trying again if their launcher fails.

        Return what kept them from getting ready. What they found wrong with their nodes is in `problems`.
        """
        for pause in (*START_PAUSES, None):
            try:
                output = self._start_once(given_up)
            except OSError as error:
                return Problem(cause="launcher_failed", message=str(error))
            if output is None:
                return None
            if pause is None or not self._launcher_exited or given_up():
                break
            time.sleep(pause)
        if self._launcher_exited:
            fallback = f"their launcher exited with code {self.exit_code()}"
        else:
            fallback = "the nodes did not get ready"
        return Problem(cause="launcher_failed", message=last_words(output or []) or fallback)

    def _start_once(self, given_up: Callable[[], bool]) -> list[str] | None:
        """Return None if the agents got ready. Otherwise stop them, and return their launcher's output."""
        self.statuses, self.problems = {}, []
        output: list[str] = []
        argv = [sys.executable, "-m", "seatrial.job.node.agent", str(self.attempt.folder)]
        options = {"stdin": subprocess.PIPE, "bufsize": 0, "start_new_session": True, **self._streams}
        with closing(Follower(self.attempt.err, from_end=True)) as follower:

            def read_output() -> None:
                output.extend(line for line in follower.lines() if not self.read_line(line))

            self.processes = self.allocation.spawn_agents([*argv, self.allocation.job_id()], **options)
            if self.wait_until_ready(read_output, given_up):
                return None
            self._launcher_exited = self.exit_code() is not None
            self.stop(_TERMINATE_SECONDS)
            read_output()
        return output

    def wait_until_ready(self, read_output: Callable[[], object], given_up: Callable[[], bool]) -> bool:
        """Tell whether every agent got ready. Each must report soon, but may then copy a dataset for long."""
        spec, since = self.allocation.spec, time.monotonic()
        while True:
            gone = self.exit_code() is not None
            read_output()
            if sum(each.status == "ready" for each in self.statuses.values()) == spec.tasks and not gone:
                return True
            silent = (
                len(self.statuses) < spec.tasks
                and time.monotonic() - since > spec.supervisor.watchdog.first_step
            )
            if gone or silent or given_up():
                return False
            time.sleep(_TICK_SECONDS)

    def read_line(self, line: str) -> bool:
        """Read a line of job.err, and tell whether an agent wrote it."""
        if "[seatrial" not in line:
            return False
        if status := parse_status(line):
            self.statuses[status.task] = status
        elif isinstance(marker := parse_marker(line), Problem):
            if self.statuses:  # the agents are getting ready, so this is about a node
                self.problems.append(marker)
        elif isinstance(marker, Stop) and marker.reason == "signal":
            self.signal = self.signal or marker.detail
        return True

    def go(self, checkpoint: str | None, service_token: str) -> list[str]:
        """Have the trainer started, from `checkpoint` if one is given. Return the nodes in order."""
        first, nodes = self.statuses[0], [self.statuses[task].node for task in sorted(self.statuses)]
        address = self.allocation.address_of(first.node)
        address = address or read_node(self.attempt.node_file(0)).facts.get("host") or first.node
        order = GoOrder(_ip_address(address), first.port, checkpoint, service_token)
        self.tell(f"go {json.dumps(order)}")
        self.statuses, self.problems, self.signal = {}, [], None
        return list(dict.fromkeys(nodes))

    def tell(self, order: str) -> None:
        for process in self.processes:
            with suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.write(f"{order}\n".encode())

    def exit_code(self) -> int | None:
        """Return the exit code of an agent that has gone. Before they are told to stop, none should have."""
        codes = [code for process in self.processes if (code := process.poll()) is not None]
        return max(codes, key=abs, default=None)

    def stop(self, seconds: float = _STOP_SECONDS) -> None:
        self.tell("stop")
        processes.wait_for(self.processes, seconds + self.allocation.spec.profiler_seconds)
        processes.terminate(self.processes, _TERMINATE_SECONDS)
        processes.kill_descendants()

    def sweep_nodes(self) -> None:
        """Remove the dataset copies of agents that were killed outright; in /dev/shm they hold memory."""
        if (copy := self.allocation.spec.node_local) is None:
            return
        argv = [sys.executable, "-m", "seatrial.job.node.scratch", str(copy.parents[1])]
        with suppress(OSError):  # this must not become the run's cause
            sweeps = self.allocation.spawn_agents(argv, stdin=subprocess.DEVNULL, start_new_session=True)
            processes.wait_for(sweeps, _SWEEP_SECONDS)
            processes.terminate(sweeps, _TERMINATE_SECONDS)


def _ip_address(host: str) -> str:
    """Return a host's IP address, which Ray needs; or its name, if it resolves to a loopback address here."""
    with suppress(OSError):
        return host if (address := socket.gethostbyname(host)).startswith("127.") else address
    return host
