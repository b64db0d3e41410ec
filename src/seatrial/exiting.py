"""How Seatrial's own processes end."""

import atexit
import gc


def skip_last_collection() -> None:
    """Python's search for garbage at exit takes a sixth of a short process's time, to no purpose."""
    atexit.register(gc.freeze)
