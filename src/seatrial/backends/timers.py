"""Timing how long a condition has lasted, from one poll to the next."""

import time
from collections.abc import Hashable


class Timers:
    def __init__(self) -> None:
        self._started: dict[Hashable, float] = {}

    def seconds(self, *condition: Hashable) -> float:
        """Return the seconds since this was first called with the same arguments."""
        return time.monotonic() - self._started.setdefault(condition, time.monotonic())

    def reset(self, *condition: Hashable) -> None:
        self._started.pop(condition, None)
