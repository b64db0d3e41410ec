"""The output of a step's tools, such as uv. The quiet display keeps it in a file beside the step's log."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO

from seatrial import owned
from seatrial.workflow.step_logs import output_file

_STDOUT, _STDERR = 1, 2
_LINES_ON_FAILURE = 40
_COMPARED_CHARACTERS = 200
_TAIL_BYTES = 16_384


def last_lines(path: Path, count: int) -> list[str]:
    """Return the last lines that are not blank, or none if the file cannot be read."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return [line for line in file.read().decode(errors="replace").splitlines() if line.strip()][-count:]
    return []


@contextmanager
def set_aside(log_file: str, terminal: "logging.StreamHandler[TextIO]") -> Iterator[None]:
    """Send all but the step's own `print` and log to the file.

    If the step fails, print the file's end, unless the error quotes it.
    """
    path = output_file(log_file)
    try:
        with ExitStack() as stack:
            file = stack.enter_context(owned.open_in_place(path, truncate=True))
            kept = {}
            for descriptor in (_STDOUT, _STDERR):
                kept[descriptor] = stack.enter_context(
                    os.fdopen(os.dup(descriptor), "w", buffering=1, errors="backslashreplace")
                )
                stack.callback(os.dup2, kept[descriptor].fileno(), descriptor)
                os.dup2(file.fileno(), descriptor)
            stack.enter_context(redirect_stdout(kept[_STDOUT]))
            stack.callback(terminal.setStream, terminal.stream)
            terminal.setStream(kept[_STDERR])
            yield
    except Exception as error:
        lines = last_lines(path, _LINES_ON_FAILURE)
        if lines and lines[-1].strip()[:_COMPARED_CHARACTERS] in str(error):
            print(f"The tool's whole output is in {path}.", file=sys.stderr)
        elif lines:
            print(f"\nThe end of {path}:", *lines, sep="\n", file=sys.stderr)
        raise
    finally:
        with suppress(OSError):
            if not path.stat().st_size:
                owned.discard(path)
