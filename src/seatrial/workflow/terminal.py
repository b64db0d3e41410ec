"""A terminal with a live area at its foot, above which all other output scrolls."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.console import Console, ConsoleDimensions, RenderableType
from rich.live import Live
from rich.text import Text

REFRESH_SECONDS = 0.5
_STDOUT, _STDERR = 1, 2
_DEFAULT_SIZE = (80, 24)
_READ_BYTES = 65_536
_READ_WAIT_SECONDS = 0.1


@contextmanager
def live_area(
    render: Callable[[ConsoleDimensions], RenderableType], decorate: Callable[[Text], Text]
) -> Iterator[None]:
    """Keep what `render` returns at the foot of the terminal, and take it away at the end.

    Meanwhile each line that this process or its children print goes through `decorate`.
    """
    with ExitStack() as stack:
        stack.enter_context(suppress(OSError))  # closing a terminal that has hung up
        terminal = stack.enter_context(os.fdopen(os.dup(_STDERR), "w", errors="backslashreplace"))
        area = _Area(Console(file=terminal, force_terminal=True, highlight=False))
        stack.callback(area.close)
        stack.enter_context(_captured(lambda line: area.print(decorate(Text.from_ansi(line)))))
        threading.Thread(target=area.keep_showing, args=[render], daemon=True).start()
        yield


class _Area:
    """No method fails when the terminal hangs up, since the validation goes on without it."""

    def __init__(self, console: Console) -> None:
        self._console, self._descriptor = console, console.file.fileno()
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        with suppress(OSError):
            self._live.start()
            console.show_cursor()  # or a kill or Ctrl-Z would leave the shell without one

    def keep_showing(self, render: Callable[[ConsoleDimensions], RenderableType]) -> None:
        while not self._closed.wait(REFRESH_SECONDS):
            with suppress(OSError):
                size = os.get_terminal_size(self._descriptor)
                self._console.size = (size.columns, size.lines) if all(size) else _DEFAULT_SIZE
            content = render(self._console.size)
            with self._lock, suppress(OSError):
                if not self._closed.is_set() and self._in_foreground():
                    self._live.update(content, refresh=True)

    def print(self, line: Text) -> None:
        with self._lock, suppress(OSError):
            if self._in_foreground():
                self._console.print(line, soft_wrap=True)
            else:
                print(line.plain, file=self._console.file, flush=True)

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._closed.set()
            if self._in_foreground():
                self._live.stop()

    def _in_foreground(self) -> bool:
        """Tell whether the terminal is ours to draw on. In the background it is the shell's."""
        try:
            return os.tcgetpgrp(self._descriptor) == os.getpgrp()
        except OSError:  # it is not the controlling terminal, so no shell shares it with us
            return True


@contextmanager
def _captured(handle: Callable[[str], None]) -> Iterator[None]:
    """Hand over each line that would reach the terminal. An output that is redirected stays as it is."""
    reading, writing = os.pipe()
    saved = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR) if os.isatty(descriptor)}
    ended = threading.Event()

    reader = threading.Thread(target=_read_lines, args=[reading, handle, ended], daemon=True)
    reader.start()
    _redirect(dict.fromkeys(saved, writing))
    try:
        yield
    finally:
        _redirect(saved)
        for descriptor in (writing, *saved.values()):
            os.close(descriptor)
        ended.set()
        reader.join()
        os.close(reading)


def _read_lines(pipe: int, handle: Callable[[str], None], ended: threading.Event) -> None:
    """Read until `ended` is set and the pipe is empty. A child that outlives us may hold it open for ever."""
    unfinished = b""
    while True:
        has_ended = ended.is_set()
        is_readable = select.select([pipe], [], [], 0 if has_ended else _READ_WAIT_SECONDS)[0]
        if not (is_readable or has_ended):
            continue
        data = os.read(pipe, _READ_BYTES) if is_readable else b""
        if not data:
            break
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            handle(line.decode(errors="replace").rstrip())
    if unfinished:
        handle(unfinished.decode(errors="replace"))


def _redirect(targets: dict[int, int]) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
