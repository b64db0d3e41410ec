"""What all starts of the trainer in one job share: the nodes, the clock, the signals and the secrets."""

import copy
import math
import secrets
import signal
import time
from functools import cached_property

from seatrial.backends import allocation_type
from seatrial.backends.base import Allocation
from seatrial.runs.attempt import Attempt
from seatrial.runs.scrubbing import known_secrets
from seatrial.runs.spec import Spec

_MARGIN_SHARE = 0.25
_LONGEST_MARGIN_SECONDS = 120
"""By default a run is stopped `_MARGIN_SHARE` of its time limit before the end, and at most this long."""


class JobContext:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.spec = attempt, attempt.spec
        self.signal: str | None = None
        """The name of the signal that this process has had, if any."""
        self.service_token = secrets.token_hex(32)
        """What the trainer's services, such as Ray, demand of each other. It is never stored."""
        self.secrets = known_secrets(attempt, self.spec.cache_dir) | {self.service_token}

    def catch_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, frame: object) -> None:
        self.signal = signal.Signals(number).name

    def is_signalled(self) -> bool:
        return self.signal is not None

    @cached_property
    def allocation(self) -> Allocation:
        return allocation_type(self.spec.backend)(self.spec)

    def allocation_for(self, spec: Spec) -> Allocation:
        """Return the same nodes and GPUs, for a start that may have another shape."""
        allocation = copy.copy(self.allocation)
        allocation.spec = spec
        return allocation

    def seconds_left(self) -> float:
        """Return the time until the trainer must be stopped. It is infinite where the scheduler does that."""
        deadline, margin = self.allocation.deadline, self.spec.supervisor.stop_margin
        if deadline is None:
            return math.inf
        if not self.allocation.ends_job:
            return deadline - time.time()
        if margin is None:
            margin = min(_LONGEST_MARGIN_SECONDS, _MARGIN_SHARE * self.spec.minutes * 60)
        return deadline - margin - time.time() if margin else math.inf

    def must_give_up(self) -> bool:
        return self.is_signalled() or self.seconds_left() < 0
