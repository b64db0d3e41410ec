"""The tasks that a relay has asked this node to run."""

import os
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import BROKEN, Connection

_LONGEST_LINE = 1 << 16
_NOT_STARTED = 127
# Seconds for a task's last output to arrive. What a killed task leaves running keeps its pipes open.
_DRAIN_SECONDS = 20
_DRAIN_AFTER_FAILURE = 1


def pass_lines(pipe: IO[bytes], send: Callable[[bytes], None]) -> None:
    """Send what a pipe gives in whole lines, so that no other task's output lands inside one."""
    rest = b""
    with pipe:
        while data := os.read(pipe.fileno(), _LONGEST_LINE):
            rest += data
            end = max(rest.rfind(b"\n"), rest.rfind(b"\r")) + 1
            if not end and len(rest) >= _LONGEST_LINE:
                end = len(rest)
            if end:
                send(rest[:end])
                rest = rest[end:]
    if rest:
        send(rest)


class Tasks:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._processes: list[subprocess.Popen[bytes]] = []
        self._pumps: list[threading.Thread] = []

    def run(self, argv: list[str], node: str, first: int, count: int) -> None:
        """Run the tasks until all have succeeded or one has failed, and send the relay the exit code."""
        try:
            for number in range(first, first + count):
                self._start(argv, {wire.TASK_VARIABLE: str(number), wire.NODE_VARIABLE: node})
        except OSError as error:
            self._send(wire.ERRORS + f"On {node}: {error}\n".encode())
            code = _NOT_STARTED
        else:
            threading.Thread(target=self._pass_input, daemon=True).start()
            code = self._wait()
        self._send(wire.EXIT + str(128 - code if code < 0 else code).encode())
        self.close_input()

    @property
    def running(self) -> bool:
        return any(process.poll() is None for process in self._processes)

    def close_input(self) -> None:
        """Tell the agents to stop, which they do at the end of their input."""
        for process in self._processes:
            assert process.stdin
            process.stdin.close()

    def _start(self, argv: list[str], variables: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            argv,
            env=os.environ | variables,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
        )
        self._processes.append(process)
        for kind, stream in ((wire.OUTPUT, process.stdout), (wire.ERRORS, process.stderr)):
            arguments = [stream, lambda lines, kind=kind: self._send(kind + lines)]
            self._pumps.append(threading.Thread(target=pass_lines, args=arguments, daemon=True))
            self._pumps[-1].start()

    def _send(self, message: bytes) -> None:
        with suppress(*BROKEN):
            self._connection.send(message)

    def _pass_input(self) -> None:
        with suppress(*BROKEN):
            while data := self._connection.receive()[1:]:
                for process in self._processes:
                    with suppress(OSError, ValueError):
                        assert process.stdin
                        process.stdin.write(data)
        self.close_input()

    def _wait(self) -> int:
        while True:
            codes = [process.poll() for process in self._processes]
            if (code := next(filter(None, codes), 0)) or None not in codes:
                break
            time.sleep(0.05)
        deadline = time.monotonic() + (_DRAIN_AFTER_FAILURE if code else _DRAIN_SECONDS)
        for pump in self._pumps:
            pump.join(max(0, deadline - time.monotonic()))
        return code
