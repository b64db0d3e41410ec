"""All listeners, in the order in which they hear of an event."""

from __future__ import annotations

from .ends import WeightEnds
from .evaluation import Evaluation
from .listener import Listener
from .loaders import Loaders
from .loads import Loads
from .objective import Objective
from .saves import Saves
from .settings import Settings
from .trace import TraceListener

LISTENERS: tuple[type[Listener], ...] = (
    WeightEnds,
    Loads,
    Saves,
    Loaders,
    Evaluation,
    Objective,
    Settings,
    TraceListener,
)
