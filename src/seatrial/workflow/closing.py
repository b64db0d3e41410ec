"""How a command ends: it prints the verdicts and the steps' errors, each once, and calls the webhook."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from seatrial.errors import InputError
from seatrial.plan.matrix import Plan
from seatrial.report.staleness import current_summary
from seatrial.secrets import take_webhook
from seatrial.workflow.engine import LogHandler, say
from seatrial.workflow.invocation import Invocation


class CommandOutcome(NamedTuple):
    plan: Plan
    interrupted: bool
    gate_closed: bool


OUTCOMES: list[CommandOutcome] = []
"""How each command in this process has ended. Snakemake's own exit code is 1 for any kind of failure."""


class Closing:
    def __init__(self, plan: Plan, invocation: Invocation, handler: LogHandler | None) -> None:
        self._plan, self._invocation, self._handler = plan, invocation, handler
        self._shown: set[str] = set()
        self._lock = threading.Lock()
        self._interrupted = False
        self._webhook = take_webhook()

    def interrupt(self, *_: object) -> None:
        """Handle Ctrl-C: tell the steps, so that they cancel their jobs, and stop Snakemake.

        Pressed again, it does not cut short the wait for those jobs.
        """
        again, self._interrupted = self._interrupted, True
        self._invocation.interrupt()
        with suppress(OSError):  # not `print`, which the signal may have interrupted
            os.write(sys.stderr.fileno(), b"Stopping, and cancelling this command's jobs.\n")
        if not again:
            raise KeyboardInterrupt

    def show_messages(self) -> None:
        """Print the steps' messages that have not been printed yet. Any thread may call this."""
        with self._lock:
            for name, text in self._invocation.messages().items():
                if name not in self._shown:
                    self._shown.add(name)
                    say(f"\n{text}")

    @contextmanager
    def afterwards(self, reporting: bool) -> Iterator[None]:
        """Close the command when the block ends, however it ends."""
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            self._interrupted |= not succeeded and self._invocation.was_told_to_stop
            # These two steps fail after the report. If another fails, a report on disk is not this command's.
            reported = succeeded or bool(self._invocation.messages().keys() & {"gate", "publish"})
            self._close(reporting and reported)

    def _close(self, reported: bool) -> None:
        results, interrupted = self._invocation.results, self._interrupted
        summary = current_summary(results, None) if reported else None
        if summary:
            with suppress(OSError):  # a terminal that has hung up must not keep the webhook from its post
                print(f"\n{summary}\nReport: {results / 'report.html'}", flush=True)
        self.show_messages()
        if interrupted:
            say("Interrupted. Finished runs are kept, and the same command does the rest.")
        if self._handler:
            self._handler.explained = interrupted or bool(self._shown)
        OUTCOMES.append(CommandOutcome(self._plan, interrupted, gate_closed="gate" in self._shown))
        if summary and self._webhook and not interrupted:
            from seatrial.workflow.webhook import post_verdict

            with suppress(InputError, OSError):
                if line := post_verdict(results, self._webhook):
                    say(line)
