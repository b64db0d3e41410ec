"""The supervisor's side of the node agents: starting them, and what they say before and between trainings."""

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
from seatrial.job.follow import Follower
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem, Stop, parse_marker
from seatrial.runs.telemetry import TaskStatus, parse_status, read_node

START_PAUSES = (2, 5)
"""Seconds before each further try to start the agents."""
_TICK = 0.05
_STOP_SECONDS, _SWEEP_SECONDS = 25, 20


class Agents:
    """Orders go to their standard input, whose end also tells them to stop. They answer in job.err."""

    def __init__(self, attempt: Attempt, allocation: Allocation, out: BinaryIO, err: BinaryIO) -> None:
        self.attempt, self.allocation, self._streams = attempt, allocation, {"stdout": out, "stderr": err}
        self.processes: list[subprocess.Popen[bytes]] = []
        self.statuses: dict[int, TaskStatus] = {}
        """By task, since the agents were started or last told to go."""
        self.problems: list[Problem] = []
        self.signal: str | None = None
        """Which agent got a signal from outside."""

    def start(self, given_up: Callable[[], bool]) -> Problem | None:
        """Start the agents and wait until all are ready, trying again if their launcher fails.

        Return what kept them from getting ready. What they found wrong with their nodes is in `problems`.
        """
        argv = [sys.executable, "-m", "seatrial.job.node.agent", str(self.attempt.folder)]
        options = {"stdin": subprocess.PIPE, "bufsize": 0, "start_new_session": True, **self._streams}
        for pause in (*START_PAUSES, None):
            self.statuses, self.problems, said = {}, [], list[str]()
            with closing(Follower(self.attempt.err, from_end=True)) as follower:
                try:
                    self.processes = self.allocation.spawn_agents(
                        [*argv, self.allocation.job_id()], **options
                    )
                except OSError as error:
                    return Problem(cause="launcher_failed", message=str(error))

                def listen(follower: Follower = follower, said: list[str] = said) -> None:
                    said.extend(line for line in follower.lines() if not self.hear(line))

                if self.wait_until_ready(listen, given_up):
                    return None
                exited = self.exit_code() is not None
                self.stop(seconds=3)
                listen()
            if pause is None or not exited or given_up():
                break
            time.sleep(pause)
        silence = (
            f"their launcher exited with code {self.exit_code()}" if exited else "the nodes did not get ready"
        )
        return Problem(cause="launcher_failed", message="\n".join(said[-6:])[-1500:] or silence)

    def wait_until_ready(self, listen: Callable[[], object], given_up: Callable[[], bool]) -> bool:
        """Tell whether every agent got ready. Copying a dataset may take long, but a first word may not."""
        spec, since = self.allocation.spec, time.monotonic()
        while True:
            gone = self.exit_code() is not None
            listen()
            if sum(each.status == "ready" for each in self.statuses.values()) == spec.tasks and not gone:
                return True
            silent = (
                len(self.statuses) < spec.tasks
                and time.monotonic() - since > spec.supervisor.watchdog.first_step
            )
            if gone or silent or given_up():
                return False
            time.sleep(_TICK)

    def hear(self, line: str) -> bool:
        """Take in a line of job.err, and tell whether it was an agent's."""
        if "[seatrial" not in line:
            return False
        if status := parse_status(line):
            self.statuses[status.task] = status
        elif isinstance(marker := parse_marker(line), Problem):
            self.problems += [marker] * bool(self.statuses)
        elif isinstance(marker, Stop) and marker.reason == "signal":
            self.signal = self.signal or marker.detail
        return True

    def go(self, checkpoint: str | None = None) -> list[str]:
        """Have the trainer started, from `checkpoint` after a restart. Return the nodes in order."""
        first, nodes = self.statuses[0], [self.statuses[task].node for task in sorted(self.statuses)]
        address = self.allocation.address_of(first.node) or read_node(self.attempt.node_file(0)).facts.get(
            "host"
        )
        self.tell(
            "go "
            + json.dumps(
                {"address": _numeric(address or first.node), "port": first.port, "checkpoint": checkpoint}
            )
        )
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
        processes.terminate(self.processes, 3)
        processes.kill_descendants()

    def sweep_nodes(self) -> None:
        """Remove the dataset copies of agents that were killed outright; in /dev/shm they hold memory."""
        if (copy := self.allocation.spec.node_local) is None:
            return
        argv = [sys.executable, "-m", "seatrial.job.node.scratch", str(copy.parents[1])]
        with suppress(OSError):  # this must not become the run's cause
            sweeps = self.allocation.spawn_agents(argv, stdin=subprocess.DEVNULL, start_new_session=True)
            processes.wait_for(sweeps, _SWEEP_SECONDS)
            processes.terminate(sweeps, 3)


def _numeric(host: str) -> str:
    """Return a host's IP address, which Ray needs. If that is a loopback one here, others need the name."""
    with suppress(OSError):
        return host if (address := socket.gethostbyname(host)).startswith("127.") else address
    return host
