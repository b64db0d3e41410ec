"""What every keeper does on its node: listen, run the tasks that relays ask for, and leave nothing behind."""

import ipaddress
import json
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import BROKEN, Credentials
from seatrial.backends.gang.records import JobFolder, Member
from seatrial.job import processes
from seatrial.job.keeper.link import Link
from seatrial.job.keeper.tasks import Tasks

TICK = 0.05
_TASKS_STOP_SECONDS = 20


def wait_until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(TICK)


class Node:
    def __init__(self, folder: JobFolder, index: int, job_key: str) -> None:
        self.folder, self.index, self.job_key = folder, index, job_key
        self.credentials = Credentials(job_key)
        self.signalled = False
        self.link: Link | None = None
        """The link to the first keeper, once that has connected."""
        self._tasks: list[Tasks] = []

    def on_signal(self, number: int, frame: object) -> None:
        self.signalled = True

    def listen(self, name: str, address: str) -> None:
        """Listen at the address, or at every address if it is a host's name, and tell the others where."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self.on_signal)
        processes.adopt_orphans()
        address = address if self.folder.order.nodes > 1 else "127.0.0.1"
        try:
            family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET
            server = socket.create_server((address, 0), family=family)
        except ValueError:
            server = socket.create_server(("", 0))
        threading.Thread(target=self._accept, args=[server], daemon=True).start()
        member = Member(node=name, address=address, port=server.getsockname()[1])
        member.save(self.folder.member_file(self.index))

    def _accept(self, server: socket.socket) -> None:
        while True:
            try:
                threading.Thread(target=self._serve, args=[server.accept()[0]], daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for the moment
                time.sleep(1)

    def _serve(self, plain: socket.socket) -> None:
        with suppress(*BROKEN):
            connection = self.credentials.accept(plain)
            message = connection.receive()
            if message == wire.JOIN:
                self.link = Link(connection, self.folder.order.lost_seconds)
            elif message.startswith(wire.RUN):
                self._tasks.append(tasks := Tasks(connection))
                tasks.run(**json.loads(message[1:]))

    def clear(self) -> None:
        """Let the agents stop their trainers and remove their folders, and kill what is left after that."""
        for tasks in self._tasks:
            tasks.close_input()
        wait_until(lambda: not any(tasks.running for tasks in self._tasks), _TASKS_STOP_SECONDS)
        processes.kill_descendants()
