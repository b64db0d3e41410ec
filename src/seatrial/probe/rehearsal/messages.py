"""What a rehearsed rank sends, kept for the ranks that are rehearsed after it."""

from __future__ import annotations

import pickle
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from .ledger import Ledger


class Message(NamedTuple):
    content: Any
    sender: int | None
    """None if it was sent in another group of the same layout, and so only stands in."""


class Messages:
    """Those of one group. Groups of one `layout`, such as all context-parallel groups, share their files."""

    def __init__(self, ledger: Ledger, layout: str, members: list[int]) -> None:
        self._ledger, self._layout, self._members = ledger, layout, members
        self._counts: Counter[str] = Counter()

    def send(self, kind: str, source: int, content: Any) -> None:
        """`kind` tells one sequence of messages from another, and `source` is a rank in the group."""
        path = self._next(kind, source)
        if content is not None:
            path.write_bytes(pickle.dumps((self._members, content)))

    def receive(self, kind: str, source: int) -> Message | None:
        path = self._next(kind, source)
        if not path.exists():
            self._ledger.lacked_a_message = True
            return None
        # Another rank of this trainer wrote the file, in a folder of this job.
        members, content = pickle.loads(path.read_bytes())
        return Message(content, members[source] if members == self._members else None)

    def _next(self, kind: str, source: int) -> Path:
        sequence = f"{self._layout}-{kind}-{source}"
        self._counts[sequence] += 1
        return Path(self._ledger.options.messages, f"{sequence}-{self._counts[sequence]}")
