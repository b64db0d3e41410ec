"""The hub's request quota, which all threads of a download share."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from huggingface_hub.utils import parse_ratelimit_headers

log = logging.getLogger(__name__)

LONGEST_PAUSE = 330
"""The hub's window is 300 s. After a longer pause than this, a server is asked again."""
_POLL_SECONDS = 0.02

Response = Any
"""The hub client's major versions are built on different HTTP libraries."""


def pause_asked_for(headers: Mapping[str, str]) -> int | None:
    """Return the seconds that `Retry-After` or a used-up `RateLimit` asks for, whichever is longer."""
    quota, retry_after = parse_ratelimit_headers(headers), headers.get("Retry-After", "")
    pauses = [int(retry_after)] if retry_after.isdecimal() else []
    if quota and not quota.remaining:
        pauses.append(quota.reset_in_seconds + 1)  # the header's seconds are rounded down
    return min(max(pauses), LONGEST_PAUSE) if pauses else None


class Quota:
    """Holds requests back so that none is sent beyond what the hub's window allows."""

    def __init__(self, sleep: Callable[[float], None]) -> None:
        self._sleep, self._lock = sleep, threading.Lock()
        self._sent = self._answered = 0
        self._surely_allowed: int | None = None
        """How many more requests are certainly allowed; None while the hub names no limit."""
        self._closed_until = 0.0

    def send(self, request: Callable[[], Response]) -> Response:
        """Wait until a request may be sent, send it, and learn from its answer."""
        while (answered := self._take_turn()) is None:
            self._sleep(max(_POLL_SECONDS, self._closed_until - time.monotonic()))
        try:
            response = request()
            # Of a redirected request, the first answer is the hub's.
            self._learn([*response.history, response][0].headers, answered)
            return response
        finally:
            with self._lock:
                self._answered += 1

    def _take_turn(self) -> int | None:
        """Return how many requests have been answered so far, or None if the caller must wait."""
        with self._lock:
            # When nothing is certain, one request at a time finds out more.
            doubtful = (
                self._surely_allowed is not None and self._surely_allowed <= 0 and self._sent > self._answered
            )
            if doubtful or time.monotonic() < self._closed_until:
                return None
            self._sent += 1
            self._surely_allowed = None if self._surely_allowed is None else self._surely_allowed - 1
            return self._answered

    def _learn(self, headers: Mapping[str, str], answered_before: int) -> None:
        quota, now = parse_ratelimit_headers(headers), time.monotonic()
        with self._lock:
            if quota is None:
                self._surely_allowed = None
                return
            # Requests that overlapped with this one may have reached the hub after it.
            at_least = quota.remaining - (self._sent - answered_before - 1)
            self._surely_allowed = min(quota.remaining, max(at_least, self._surely_allowed or 0))
            if not quota.remaining and now >= self._closed_until:
                pause = pause_asked_for(headers) or 0
                self._closed_until = now + pause
                log.info("hub: its rate limit is reached; going on in %d s", pause)
