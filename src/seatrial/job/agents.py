"""The supervisor's side of the node agents."""

import socket
import subprocess
import sys
from contextlib import suppress
from typing import BinaryIO

from seatrial.backends.base import Allocation
from seatrial.job import processes
from seatrial.runs.attempt import Attempt

_SWEEP_SECONDS = 20


class Agents:
    """Orders go to their standard input, whose end also tells them to stop."""

    def __init__(self, attempt: Attempt, allocation: Allocation, out: BinaryIO, err: BinaryIO) -> None:
        self.allocation = allocation
        argv = [sys.executable, "-m", "seatrial.job.node.agent", str(attempt.folder)]
        argv += [allocation.job_id(), allocation.master_address, str(_free_port())]
        self.processes = allocation.spawn_agents(
            argv, stdin=subprocess.PIPE, stdout=out, stderr=err, bufsize=0, start_new_session=True
        )

    def tell(self, order: str) -> None:
        for process in self.processes:
            with suppress(BrokenPipeError):
                assert process.stdin
                process.stdin.write(f"{order}\n".encode())

    def exit_code(self) -> int | None:
        """Return the exit code of an agent that has gone. Before they are told to stop, none should have."""
        codes = [code for process in self.processes if (code := process.poll()) is not None]
        return max(codes, key=abs, default=None)

    def sweep_nodes(self) -> None:
        """Remove the dataset copies of agents that were killed outright; in /dev/shm they hold memory."""
        if (copy := self.allocation.spec.node_local) is None:
            return
        argv = [sys.executable, "-m", "seatrial.job.node.scratch", str(copy.parents[1])]
        with suppress(OSError):  # this must not become the run's cause
            sweeps = self.allocation.spawn_agents(argv, stdin=subprocess.DEVNULL, start_new_session=True)
            processes.wait_for(sweeps, _SWEEP_SECONDS)
            processes.terminate(sweeps, 3)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
