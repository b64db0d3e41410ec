"""A log file as blocks of whole lines, in constant memory whatever its size or its longest line."""

import bz2
import gzip
import lzma
import re
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from seatrial.logs.lines import ESCAPE

BLOCK = 1 << 18
OVERLAP = 512
"""Where a long line has to be cut, this much is read twice, so that no phrase is lost in the cut."""

STANDARD_INPUT = Path("-")

_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}
_ESCAPE = re.compile(ESCAPE.encode())


class LogFile:
    """Yields its blocks once. Lines end in a line feed, and have no colour codes or NUL bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trouble: str | None = None
        """Why the file could not be read to its end."""
        self.empty = True
        self.size = 0
        """The bytes that have been yielded."""
        self._head = b""
        self._recent: deque[bytes] = deque(maxlen=8)

    def __iter__(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self._chunks():
            data = rest + chunk
            if len(data) < BLOCK:  # a pipe or an archive hands over less at a time
                rest = data
                continue
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if not end:
                data, rest = data + b"\n", data[-OVERLAP:]
            else:
                data, rest = data[:end], data[end:]
            if data:
                yield self._clean(data)
        if rest:
            yield self._clean(rest if rest.endswith(b"\n") else rest + b"\n")

    def first_lines(self) -> list[bytes]:
        return self._head.splitlines()

    def last_lines(self) -> list[bytes]:
        """Return the lines of the last 2 MB or so."""
        return b"".join(self._recent).splitlines()

    def _clean(self, block: bytes) -> bytes:
        if b"\0" in block:  # writers on several NFS clients leave holes in a shared log
            block = block.replace(b"\0", b"")
        if b"\x1b" in block:
            block = _ESCAPE.sub(b"", block)
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self.empty = self.empty and block.isspace()
        self.size += len(block)
        self._head = self._head or block
        self._recent.append(block)
        return block

    def _chunks(self) -> Iterator[bytes]:
        try:
            with ExitStack() as stack:
                piped = self.path == STANDARD_INPUT
                file: Any = sys.stdin.buffer if piped else stack.enter_context(self.path.open("rb"))
                for magic, opener in _COMPRESSED.items():
                    if file.peek(8).startswith(magic):
                        file = stack.enter_context(opener(file))
                        break
                # read1 hands over what a damaged archive holds before the damage.
                while chunk := file.read1(BLOCK):
                    yield chunk
        except FileNotFoundError:
            self.trouble = f"{self.path.name} is missing"
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            self.trouble = (
                f"{self.path.name} cannot be read to its end ({getattr(error, 'strerror', None) or error})"
            )
