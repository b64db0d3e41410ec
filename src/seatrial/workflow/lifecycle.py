"""What a Snakemake command does before its first job and after its last.

Snakemake's own `onstart` and `onsuccess` come too late for the DAG, and are skipped in a module and when
there is nothing to do. So this wraps the workflow's `execute`, which previews such as `--dag` never call.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from seatrial.backends import backend_for
from seatrial.checks.baseline import load_baseline
from seatrial.config.load import LAST_SOURCES, Sources
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.files import explain
from seatrial.locks import try_lock
from seatrial.plan.matrix import Plan
from seatrial.report import files as report_files
from seatrial.runs.results_folder import reserve_results
from seatrial.workflow.closing import Closing
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.logger import LogHandler
from seatrial.workflow.pending import describe

if TYPE_CHECKING:
    from seatrial.workflow.session import Session

_STAGING = {"provision", "stage"}
_REPORTING = {"report", "gate", "publish"}


class ReportInUseError(InputError):
    """The present report stays where it is, since the remedy or another command needs it."""


def check_baseline(plan: Plan) -> None:
    if (baseline := plan.settings.baseline) and baseline.path:
        if baseline.path.resolve() == (plan.settings.results_dir / "report.json").resolve():
            raise ReportInUseError(
                f"`baseline` is {baseline.path}, which the new report replaces. Name a copy of it."
            )
        load_baseline(baseline.path)


@contextmanager
def refusing_bad_input(sources: Sources, archive: bool) -> Iterator[None]:
    """Exit 2 with the message alone, where Snakemake would add a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        print(explain(error) if isinstance(error, OSError) else error, file=sys.stderr)
        if archive and not isinstance(error, ReportInUseError):
            with suppress(OSError):
                _archive_after_bad_input(sources)
        raise SystemExit(2) from None


def _archive_after_bad_input(sources: Sources) -> None:
    results = sources.results_dir()
    if (results / "report.json").exists() and (lock := try_lock(Invocation(results).lock_file)):
        folder = report_files.archive(results)
        lock.release()
        print(f"The last report is no longer current, and is now in {folder}.", file=sys.stderr)


def attach(session: "Session") -> None:
    workflow, execute = session.workflow, session.workflow.execute

    def around(executor_plugin: Any, *arguments: Any, **keywords: Any) -> Any:
        with ExitStack() as stack:
            if workflow.is_main_process:
                dryrun = executor_plugin.common_settings.dryrun_exec
                with refusing_bad_input(session.sources, archive=not dryrun), ExitStack() as begun:
                    _begin(session, executor_plugin.name, dryrun, begun)
                    stack.enter_context(begun.pop_all())
            stack.callback(_wait_for_local_jobs, workflow)
            return execute(executor_plugin, *arguments, **keywords)

    workflow.execute = around


def _wait_for_local_jobs(workflow: Any) -> None:
    """After Ctrl-C, Snakemake waits for the cluster's executor alone, while our steps still cancel jobs."""
    for job in list(workflow.scheduler.running) if workflow.scheduler else []:
        if job.is_local:
            workflow.scheduler.get_executor(job).shutdown()


def _begin(session: "Session", executor: Any, dryrun: bool, stack: ExitStack) -> None:
    workflow = session.workflow
    if executor != "local" and executor in get_args(BackendName) and executor != session.plan.backend:
        session.sources = session.sources.model_copy(update={"profile": executor})
        session.load()
    # A module's rules may have a prefix.
    targets = {str(target).rpartition("_")[2] for target in workflow.dag_settings.targets}
    targets = targets or (set() if session.is_module else {"report"})
    validation, trains = session.validation, not (targets and targets <= _STAGING)
    staging = bool(validation.to_train or targets & {"stage", "preflight"})
    will = "\n".join(describe(validation, staging))
    if dryrun:
        stack.callback(print, will)
        return
    invocation = _take_results(session, trains, stack)
    if trains or not LAST_SOURCES.exists():
        session.sources.save(LAST_SOURCES)
    if trains and validation.pending:
        print(will, file=sys.stderr)
    _refuse_targets(session, targets)
    handler = _quiet_handler(session)
    closing = Closing(session.plan, invocation, handler)
    stack.enter_context(closing.afterwards(reporting=bool(targets & _REPORTING)))
    if handler:
        handler.begin(closing.show_messages)
        _show_live_table(session, handler, stack)
    if not session.is_module:
        # Our own lock cannot go stale after a kill, as Snakemake's does, and outputs are written atomically.
        workflow.execution_settings = replace(workflow.execution_settings, lock=False)
        workflow.dag_settings = replace(workflow.dag_settings, force_incomplete=True)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, closing.interrupt)


def _take_results(session: "Session", trains: bool, stack: ExitStack) -> Invocation:
    """Lock the results folder, clear it of what is out of date, and freeze the plan in it."""
    results = session.plan.settings.results_dir
    invocation = Invocation(results)
    reserve_results(results)
    lock = try_lock(invocation.lock_file)
    if lock is None:
        raise ReportInUseError(
            f"Another Seatrial command ({invocation.lock_file.read_text().strip()}) is using {results}. "
            "Wait for it or stop it; `seatrial status` shows its runs."
        )
    stack.callback(lock.release)
    with suppress(OSError):  # on a full disk, the next write names its file
        invocation.lock_file.write_text(f"process {os.getpid()} on {socket.gethostname()}\n")
    if not session.due.report_is_current:
        report_files.archive(results)
    for path in session.due.outdated:
        path.unlink(missing_ok=True)
    if session.plan.settings.lock:
        session.validation.inputs.record_locked()
    session.plan.save(session.outputs.plan)
    invocation.open(trains, quiet=_quiet_handler(session) is not None)
    stack.callback(invocation.close)
    return invocation


def _refuse_targets(session: "Session", targets: set[str]) -> None:
    plan = session.plan
    if "publish" in targets and plan.settings.publish is None:
        raise ReportInUseError("`publish` needs a hub repo. Add `publish: ORG/NAME` to the config.")
    due = [state.run for state in session.validation.pending if state.action == "train"]
    refusals = backend_for(plan.backend, plan.settings).refusals(plan, due) if due else []
    if refusals and targets & {"train", *_REPORTING}:
        raise InputError(*refusals)


def _quiet_handler(session: "Session") -> LogHandler | None:
    """Return the handler of `--logger seatrial`, unless an option has asked for Snakemake's own log."""
    handlers = session.workflow.logger_manager.get_log_handlers()
    return next((each for each in handlers if isinstance(each, LogHandler) and each.writes_to_stream), None)


def _show_live_table(session: "Session", handler: LogHandler, stack: ExitStack) -> None:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        from seatrial.workflow.display import Display

        stack.enter_context(Display(session.validation, handler.running).shown())
