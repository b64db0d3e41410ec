"""All listeners, in the order in which they hear of an event."""

from __future__ import annotations

from .ends import WeightEnds
from .listener import Listener
from .loads import Loads

LISTENERS: tuple[type[Listener], ...] = (WeightEnds, Loads)
