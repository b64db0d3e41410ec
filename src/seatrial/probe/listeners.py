"""All listeners, in the order in which they hear of an event."""

from __future__ import annotations

from .listener import Listener

LISTENERS: tuple[type[Listener], ...] = ()
