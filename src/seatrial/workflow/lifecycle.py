"""What a Snakemake command does before its DAG is built, and after its last job."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, get_args

from seatrial import owned
from seatrial.backends import backend_for
from seatrial.config.load import LAST_SOURCES
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.report import files as report_files
from seatrial.workflow.closing import Closing
from seatrial.workflow.engine import Execution, LogHandler
from seatrial.workflow.invocation import Invocation, remember
from seatrial.workflow.pending import describe
from seatrial.workflow.refusing import ReportInUseError, refusing_bad_input

if TYPE_CHECKING:
    from seatrial.workflow.session import Session

_STAGING_TARGETS = {"provision", "stage"}
_REPORTING_TARGETS = {"report", "gate", "publish"}


@contextmanager
def command(session: "Session", execution: Execution) -> Iterator[None]:
    """Hold the results folder while Snakemake runs. A dry run only says what would be done."""
    with ExitStack() as stack:
        with refusing_bad_input(session.sources, archive=not execution.is_dry_run), ExitStack() as begun:
            _follow_executor(session, execution.executor)
            if execution.is_dry_run:
                begun.callback(print, _what_is_due(session))
            else:
                _begin(session, begun)
            stack.enter_context(begun.pop_all())
        yield


def _follow_executor(session: "Session", executor: str) -> None:
    """Plan again if `--executor slurm` has named the back end, which no profile did."""
    if executor in get_args(BackendName) and executor not in ("local", session.plan.backend):
        session.sources = session.sources.model_copy(update={"profile": executor})
        session.load()


def _targets(session: "Session") -> set[str]:
    """Return the command's targets. A host workflow's default target is not one of ours."""
    if session.engine.targets or session.engine.is_module:
        return session.engine.targets
    return {"report"}


def _what_is_due(session: "Session") -> str:
    stages = bool(session.validation.to_train or _targets(session) & {"stage", "preflight"})
    return "\n".join(describe(session.validation, stages))


def _begin(session: "Session", stack: ExitStack) -> None:
    targets, handler = _targets(session), session.engine.quiet_handler()
    only_stages = bool(targets) and targets <= _STAGING_TARGETS
    invocation = Invocation(session.plan.settings.results_dir)
    stack.enter_context(invocation.running(trains=not only_stages, quiet=handler is not None))
    _prepare_results(session)
    if not (only_stages and LAST_SOURCES.exists()):
        remember(session.sources)
    if session.validation.pending and not only_stages:
        print(_what_is_due(session), file=sys.stderr)
    _refuse_targets(session, targets)
    closing = Closing(session.plan, invocation, handler)
    stack.enter_context(closing.afterwards(reporting=bool(targets & _REPORTING_TARGETS)))
    if handler:
        handler.begin(closing.show_messages)
        _show_live_table(session, handler, stack)
    if not session.engine.is_module:
        session.engine.forget_killed_commands()  # we hold our own lock, and write outputs atomically
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, closing.interrupt)


def _prepare_results(session: "Session") -> None:
    """Clear the results folder of what is out of date, and freeze the plan in it."""
    session.validation.store()
    if not session.due.report_may_stay:
        report_files.archive(session.plan.settings.results_dir)
    for path in session.due.outdated:
        if path.exists():
            owned.remove(path)
    if session.plan.settings.lock:
        session.validation.inputs.record_locked()
    session.plan.save(session.outputs.plan)


def _refuse_targets(session: "Session", targets: set[str]) -> None:
    plan = session.plan
    if "publish" in targets and plan.settings.publish is None:
        raise ReportInUseError("`publish` needs a hub repo. Add `publish: ORG/NAME` to the config.")
    due = [state.run for state in session.validation.pending if state.action == "train"]
    if due and targets & {"train", *_REPORTING_TARGETS}:
        refusals = backend_for(plan.backend, plan.settings).refusals(plan, due)
        if refusals:
            raise InputError(*refusals)


def _show_live_table(session: "Session", handler: LogHandler, stack: ExitStack) -> None:
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        from seatrial.workflow.display import Display

        stack.enter_context(Display(session.validation, handler.running).shown())
