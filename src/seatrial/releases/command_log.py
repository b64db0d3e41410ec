"""The log of `compare` and `bisect`: a file gets all that is printed, and the terminal a few lines."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial.report.text import one_line
from seatrial.workflow.step_logs import open_log
from seatrial.workflow.watcher import Watcher

events = logging.getLogger("seatrial.events")
"""What the command tells its user, a line at a time."""

_STDOUT, _STDERR = 1, 2
_SLOW_STEPS = ("environment: building", "dataset: ")


@contextmanager
def logging_to(log_file: Path, each_job: bool) -> Iterator[None]:
    """Send what this process and its tools print to a file, and only events and warnings to the terminal.

    With `each_job`, the terminal also shows each job's start and end.
    """
    out, err, log = os.dup(_STDOUT), os.dup(_STDERR), logging.getLogger("seatrial")
    with (
        open_log(log_file) as file,
        os.fdopen(err, "w", errors="backslashreplace") as terminal,
    ):
        shown = logging.StreamHandler(terminal)
        shown.addFilter(_worth_showing(each_job))
        log.setLevel(logging.INFO)
        log.handlers = [logging.StreamHandler(file), shown]
        try:
            _redirect(file.fileno(), file.fileno())
            yield
        finally:
            log.handlers = []
            _redirect(out, err)
            os.close(out)


def _redirect(out: int, err: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(out, _STDOUT)
    os.dup2(err, _STDERR)


def _worth_showing(each_job: bool) -> Callable[[logging.LogRecord], bool]:
    """Return the terminal's filter. It shows a warning once, though preflight gives it for every commit."""
    warned: set[str] = set()

    def wanted(record: logging.LogRecord) -> bool:
        record.msg, record.args = one_line(record.getMessage()), ()
        if record.name == events.name or record.msg.startswith(_SLOW_STEPS):
            return True
        if record.name == Watcher.__module__:
            return each_job
        is_new = record.levelno >= logging.WARNING and record.msg not in warned
        warned.add(record.msg)
        return is_new

    return wanted
