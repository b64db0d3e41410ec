"""The connection by which the first keeper and one other know that both still live."""

import threading
import time
from contextlib import suppress

from seatrial.backends.gang import wire
from seatrial.backends.gang.connection import BROKEN, Connection

_HEARTBEAT_SECONDS = 1


class Link:
    """It has a thread of its own, so that a keeper held up by the file system is not taken for lost."""

    def __init__(self, connection: Connection, lost_seconds: float) -> None:
        self.received: set[bytes] = set()
        self._connection = connection
        self._thread = threading.Thread(target=self._listen, args=[lost_seconds], daemon=True)
        self._thread.start()

    @property
    def is_lost(self) -> bool:
        return not self._thread.is_alive()

    def send(self, message: bytes) -> None:
        with suppress(*BROKEN):
            self._connection.send(message)

    def _listen(self, lost_seconds: float) -> None:
        received_at = sent_at = time.monotonic()
        with suppress(*BROKEN):
            while True:
                if message := self._connection.receive(_HEARTBEAT_SECONDS / 4):
                    self.received.add(message)
                    received_at = time.monotonic()
                elif time.monotonic() - received_at > lost_seconds:
                    break
                if time.monotonic() - sent_at > _HEARTBEAT_SECONDS:
                    sent_at = time.monotonic()
                    self.send(wire.HEARTBEAT)
        self._connection.close()
