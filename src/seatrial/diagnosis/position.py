"""Where in a job's logs something was written."""

import sys
from typing import NamedTuple

NEARBY = 16384
"""In bytes. Lines that are no further apart than this are taken to be about one event."""


class Position(NamedTuple):
    """Positions sort by log and then by offset, but only those in one log have a true order."""

    log: int
    offset: int

    def precedes(self, other: "Position") -> bool:
        """Tell whether this is known to have been written before `other`."""
        return self.log == other.log and self.offset < other.offset


AFTER_LOGS = Position(sys.maxsize, 0)
"""Stands for the position of an event that no log shows, such as a state in the scheduler's record."""
