"""All that Seatrial knows of Snakemake's internals: its workflow object, its command line and its log.

pyproject.toml pins Snakemake's minor version for the sake of this file, and tests/workflow/test_engine.py
names each thing that is relied on. Every Snakemake command imports this as a plugin, so it imports little.
"""

import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent
from snakemake_interface_logger_plugins.settings import LogHandlerSettingsBase

# Snakemake gives these messages no event of their own, so they are known by their words.
WORTH_SHOWING = ("Nothing to be done", "Will exit after finishing")
NEVER_SHOWN = (
    "Assuming unrestricted shared filesystem",
    "Exiting because a job execution failed",
    "At least one job did not complete successfully",
)
LOG_HINT = "Complete log"
_STEP_COMMAND = "seatrial.workflow.steps"
_COMMAND_LOGS = Path(".snakemake/log")
_LOGGED_JOB = re.compile(r"^localrule (?P<rule>\w+):\n(?: {4}.*\n)*? {4}log: (?P<file>.+)$", re.MULTILINE)


def run_snakemake(arguments: list[str]) -> bool:
    """Run Snakemake in this process, so that signals reach it, and return whether it succeeded."""
    from snakemake.cli import main

    try:
        main(arguments)
    except SystemExit as ending:
        return not ending.code
    return True


class Execution(NamedTuple):
    executor: str
    is_dry_run: bool


class Engine:
    """The Snakemake command that is reading the Snakefile. It takes the Snakefile's `workflow`."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_module: bool = workflow.modifier.skip_configfile
        self.is_main_process: bool = workflow.is_main_process
        self.is_dry_run: bool = workflow.output_settings.dryrun
        self.config_files = [Path(file) for file in workflow.overwrite_configfiles or []]
        self.config_assignments: list[str] = list(workflow.config_settings.config_args or [])
        """Each KEY=VALUE of `--config` as text, before Snakemake has taken 1.10 for the number 1.1."""
        self.resource_names: list[str] = list(workflow.global_resources.keys())

    @property
    def cores(self) -> int:
        return self._workflow.resource_settings.cores or 1

    @property
    def targets(self) -> set[str]:
        """The targets on the command line, without the prefix that a module's rules may have."""
        return {str(target).rpartition("_")[2] for target in self._workflow.dag_settings.targets}

    def profile_with_config(self) -> Path | None:
        """Return the profile that `--config` came from, if it was not given on the command line."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "args_to_api":
            frame = frame.f_back
        sources = frame.f_locals["parser"].get_source_to_settings_dict() if frame else {}
        for source, settings in sources.items():
            kind, _, file = source.partition("|")
            if kind == "config_file" and "config" in settings:
                return Path(self._workflow.rundir, file)  # `--directory` may since have led elsewhere
        return None

    def rewrite_command_line(self, rewrite: Callable[[str], str]) -> None:
        """Change each word of the command line that Snakemake is about to write in its log."""
        sys.argv[1:] = map(rewrite, sys.argv[1:])

    def around_execution(self, context: Callable[[Execution], AbstractContextManager[None]]) -> None:
        """Have the main process build the DAG and run its jobs inside a context. `--dag` never enters it.

        Snakemake's own `onstart` and `onsuccess` come too late for the DAG, and are skipped in a module and
        when there is nothing to do.
        """
        execute = self._workflow.execute

        def execute_in_context(executor_plugin: Any, *arguments: Any, **keywords: Any) -> Any:
            execution = Execution(executor_plugin.name, executor_plugin.common_settings.dryrun_exec)
            with context(execution) if self.is_main_process else nullcontext():
                try:
                    return execute(executor_plugin, *arguments, **keywords)
                finally:
                    self._wait_for_local_jobs()

        self._workflow.execute = execute_in_context

    def _wait_for_local_jobs(self) -> None:
        """After Ctrl-C, Snakemake waits for the cluster's executor alone, while our steps cancel jobs."""
        scheduler = self._workflow.scheduler
        for job in list(scheduler.running) if scheduler else []:
            if job.is_local:
                scheduler.get_executor(job).shutdown()

    def forget_killed_commands(self) -> None:
        """Turn off Snakemake's lock, which goes stale after a kill, and its refusal of incomplete outputs."""
        workflow = self._workflow
        workflow.execution_settings = replace(workflow.execution_settings, lock=False)
        workflow.dag_settings = replace(workflow.dag_settings, force_incomplete=True)

    def quiet_handler(self) -> "LogHandler | None":
        """Return the handler of `--logger seatrial`, unless an option has asked for Snakemake's own log."""
        for handler in self._workflow.logger_manager.get_log_handlers():
            if isinstance(handler, LogHandler) and handler.writes_to_stream:
                return handler
        return None


class LoggedJob(NamedTuple):
    rule: str
    log_file: Path
    ended: float
    """When its command last wrote to its own log."""


def logged_jobs() -> Iterator[LoggedJob]:
    """Yield the jobs that Snakemake has run in this working folder, as its own logs record them."""
    for command_log in _COMMAND_LOGS.glob("*.snakemake.log"):
        with suppress(OSError, ValueError):
            ended = command_log.stat().st_mtime
            for job in _LOGGED_JOB.finditer(command_log.read_text(encoding="utf-8")):
                yield LoggedJob(job["rule"], Path(job["file"]), ended)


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
    """The logger plugin: it keeps Snakemake's bookkeeping off the terminal, and notes which rules run.

    It passes messages on until `begin`, which previews never reach. Snakemake's log file gets every line.
    """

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
            self._follow_jobs(record.__dict__, self._show_errors)
            if text.startswith(LOG_HINT):
                self._log_hint = text
            # A step gives its own reason for failing, to which Snakemake would add only the command line.
            notable = record.levelno >= logging.WARNING and _STEP_COMMAND not in text
            if not (notable or text.startswith(WORTH_SHOWING)):
                return
        if not any(words in text for words in NEVER_SHOWN):
            say(text)

    def _follow_jobs(self, fields: dict[str, Any], show_errors: Callable[[], None]) -> None:
        match fields.get("event"):
            case LogEvent.JOB_INFO:
                self._running[fields["jobid"]] = RunningRule(
                    name=fields["rule_name"],
                    run=fields["wildcards"].get("run"),
                    started=fields["created"],
                    log_file=next(iter(fields["log"]), None),
                )
            case LogEvent.JOB_FINISHED:
                self._running.pop(fields["job_id"], None)
            case LogEvent.JOB_ERROR:
                self._failed.add(fields["rule_name"])
                if self._running.pop(fields["jobid"], None) and self._running:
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
