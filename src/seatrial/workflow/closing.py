"""How a command ends: it prints the verdicts and the steps' errors, each once, and calls the webhook."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from seatrial.errors import InputError
from seatrial.plan.matrix import Plan
from seatrial.report.files import current_summary
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.logger import LogHandler
from seatrial.workflow.outputs import Outputs

WEBHOOK_VARIABLE = "SEATRIAL_WEBHOOK_URL"


class Outcome(NamedTuple):
    plan: Plan
    interrupted: bool
    gate_closed: bool


OUTCOMES: list[Outcome] = []
"""How each command in this process has ended. Snakemake's own exit code is 1 for any kind of failure."""


class Closing:
    def __init__(self, plan: Plan, invocation: Invocation, handler: LogHandler | None) -> None:
        self._plan, self._invocation, self._handler = plan, invocation, handler
        self._shown: set[str] = set()
        self._lock = threading.Lock()

    def show_messages(self) -> None:
        """Print the steps' messages that have not been printed yet. Any thread may call this."""
        with self._lock, suppress(OSError):
            for name, text in self._invocation.messages().items():
                if name not in self._shown:
                    self._shown.add(name)
                    print(f"\n{text}", file=sys.stderr, flush=True)

    @contextmanager
    def afterwards(self, reporting: bool) -> Iterator[None]:
        """Close the command when the block ends, however it ends."""
        # No step or trainer inherits the address, so none can log it.
        address = os.environ.pop(WEBHOOK_VARIABLE, None)
        try:
            yield
        finally:
            if address is not None:
                os.environ[WEBHOOK_VARIABLE] = address
            self._close(reporting, (address or "").strip())

    def _close(self, reporting: bool, address: str) -> None:
        results, interrupted = self._invocation.results, self._invocation.interrupted()
        # A report from before runs that are due again is still there, but its verdicts have been removed.
        finished = reporting and Outputs(results).verdicts.exists()
        summary = current_summary(results, None) if finished else None
        if summary:
            with suppress(OSError):  # a terminal that has hung up must not keep the webhook from its post
                print(f"\n{summary}\nReport: {results / 'report.html'}", flush=True)
        self.show_messages()
        if interrupted:
            print("Interrupted. Finished runs are kept, and the same command does the rest.", file=sys.stderr)
        if self._handler:
            self._handler.explained = interrupted or bool(self._shown)
        OUTCOMES.append(Outcome(self._plan, interrupted, gate_closed="gate" in self._shown))
        if summary and address and not interrupted:
            from seatrial.workflow.webhook import post_verdict

            with suppress(InputError, OSError):
                if line := post_verdict(results, address):
                    print(line, file=sys.stderr)
