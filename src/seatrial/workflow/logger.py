"""Snakemake's logger plugin: it keeps the bookkeeping off the terminal, and notes which rules are running.

Snakemake's own log file still gets every line. Every Snakemake command imports this, so it imports little.
"""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import LogHandlerSettingsBase

_STEP_COMMAND = "seatrial.workflow.steps"
# Snakemake gives these messages no event of their own, so they are known by their words.
_WORTH_SHOWING = ("Nothing to be done", "Will exit after finishing")
_NEVER_SHOWN = (
    "Assuming unrestricted shared filesystem",
    "Exiting because a job execution failed",
    "At least one job did not complete successfully",
)
_LOG_HINT = "Complete log"


@dataclass
class LogHandlerSettings(LogHandlerSettingsBase):
    verbose: bool = field(
        default=False, metadata={"help": "Show Snakemake's full log in place of Seatrial's display."}
    )


class RunningRule(NamedTuple):
    name: str
    run: str | None
    started: float
    log_file: str | None


class LogHandler(LogHandlerBase):
    """Passes Snakemake's messages on until `begin`, which previews such as `--dag` never reach."""

    writes_to_file = has_filter = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        self.explained = False
        """Whether the user has been told why the command failed."""
        self._running: dict[int, RunningRule] = {}
        self._failed: set[str] = set()
        self._log_hint = ""
        self._show_errors: Callable[[], None] | None = None

    @property
    def writes_to_stream(self) -> bool:
        """False leaves the terminal to Snakemake's own handler, for options that ask for its log."""
        asked = self.common_settings
        verbose = asked.verbose or getattr(self.settings, "verbose", False)
        return not (verbose or asked.dryrun or asked.printshellcmds or asked.debug_dag)

    def begin(self, show_errors: Callable[[], None]) -> None:
        """Hide the bookkeeping from now on. `show_errors` is called when a step fails while others go on."""
        self._show_errors = show_errors

    def running(self) -> list[RunningRule]:
        return list(self._running.copy().values())

    def emit(self, record: logging.LogRecord) -> None:
        if not self.writes_to_stream:
            return
        text = self.format(record)
        if self._show_errors:
            self._follow(record.__dict__, self._show_errors)
            if text.startswith(_LOG_HINT):
                self._log_hint = text
            # A step gives its own reason for failing, to which Snakemake would add only the command line.
            notable = record.levelno >= logging.WARNING and _STEP_COMMAND not in text
            if not (notable or text.startswith(_WORTH_SHOWING)):
                return
        if not any(words in text for words in _NEVER_SHOWN):
            say(text)

    def _follow(self, facts: dict[str, Any], show_errors: Callable[[], None]) -> None:
        match facts.get("event"):
            case LogEvent.JOB_INFO:
                run, log_file = facts["wildcards"].get("run"), next(iter(facts["log"]), None)
                self._running[facts["jobid"]] = RunningRule(
                    facts["rule_name"], run, facts["created"], log_file
                )
            case LogEvent.JOB_FINISHED:
                self._running.pop(facts["job_id"], None)
            case LogEvent.JOB_ERROR:
                self._failed.add(facts["rule_name"])
                if self._running.pop(facts["jobid"], None) and self._running:
                    show_errors()

    def close(self) -> None:
        if self._failed and not self.explained:
            say(f"Rule {', '.join(sorted(self._failed))} failed; see logs/. {self._log_hint}")
        self._failed.clear()
        super().close()


def say(text: str) -> None:
    """Print a line on standard error. If the terminal is gone, the validation goes on without it."""
    with suppress(OSError):
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()
