"""The connection by which the first keeper and one other know that both still live."""

import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from seatrial.backends.gang import wire

_PULSE_SECONDS = 1


class Link:
    """It has a thread of its own, so that a keeper held up by the file system is not taken for lost."""

    def __init__(self, connection: Connection, lost_seconds: float) -> None:
        self.heard: set[bytes] = set()
        self._connection, self._sending = connection, threading.Lock()
        self._thread = threading.Thread(target=self._listen, args=[lost_seconds], daemon=True)
        self._thread.start()

    @property
    def is_lost(self) -> bool:
        return not self._thread.is_alive()

    def say(self, message: bytes) -> None:
        with self._sending, suppress(*wire.BROKEN):
            self._connection.send_bytes(message)

    def _listen(self, lost_seconds: float) -> None:
        heard_at = said_at = time.monotonic()
        with suppress(*wire.BROKEN):
            while True:
                if self._connection.poll(_PULSE_SECONDS / 4):
                    self.heard.add(self._connection.recv_bytes())
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > lost_seconds:
                    break
                if time.monotonic() - said_at > _PULSE_SECONDS:
                    said_at = time.monotonic()
                    self.say(wire.PULSE)
        with self._sending:
            self._connection.close()
