"""Training a config at commits of the caller's choice, without Snakemake, for `compare` and `bisect`."""

import logging
import os
import re
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from seatrial.backends import backend_for
from seatrial.datasets.workers import available_cores
from seatrial.errors import InputError
from seatrial.findings import gather
from seatrial.inputs.caches import point_tools_at
from seatrial.inputs.environment.building import stage_environment
from seatrial.inputs.inventory import Inputs
from seatrial.locks import try_lock
from seatrial.plan.matrix import Plan
from seatrial.preflight import trainer
from seatrial.preflight.checks import after_staging
from seatrial.report.text import one_line
from seatrial.runs.attempt import Attempt, all_attempts
from seatrial.runs.results_folder import reserve_results
from seatrial.validation.states import Validation
from seatrial.workflow import stage
from seatrial.workflow.admission import gpu_hours_by_attempt
from seatrial.workflow.claims import claim, needs_of, passing_claims
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.jobs import unsettled
from seatrial.workflow.settle import settle_left_behind
from seatrial.workflow.watcher import Watcher

events = logging.getLogger("seatrial.events")
"""What the command tells its user, a line at a time."""

CLUSTER_FAULT = "cluster_fault"
"""The cause of a failure that says nothing about the commit."""
# As uv and git report a network that is down, a server in trouble, or a full disk.
_OUTAGE = re.compile(
    r"(?i)dns error|(?:could not|failed to) (?:resolve host|connect|lookup address)|tcp connect error"
    r"|connection (?:refused|reset|timed out)|operation timed out|network (?:is unreachable|timeout)"
    r"|http status server error|returned error: 5\d\d|too many requests|no space left|disk quota exceeded"
)


class UnfitCommitError(InputError):
    """A commit cannot be checked out or built, or its trainer refuses to start."""

    def __init__(self, cause: str, error: InputError) -> None:
        super().__init__(*error.problems)
        self.cause = cause


@contextmanager
def _blaming_the_commit(cause: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UnfitCommitError(CLUSTER_FAULT if _OUTAGE.search(str(error)) else cause, error) from None


class CommitTrainer:
    def __init__(self, invocation: Invocation) -> None:
        self.invocation = invocation
        self.spent: dict[Attempt, float] = {}
        """The GPU-hours of each attempt that this command has made or used."""
        self.submitted: list[Attempt] = []

    def look(self, plan: Plan) -> Validation:
        """Return what is stored of a plan. This checks its commit out, and stages nothing else."""
        with _blaming_the_commit("not_built"):
            inputs = Inputs(plan)
            checkout = plan.refs.release()
            claim(plan.settings, {checkout.top.relative_to(inputs.cache)} if checkout else set())
            assert inputs.release and inputs.trainer.key
        return Validation(inputs)

    def prepare(self, plan: Plan) -> None:
        """Stage a plan's inputs and run preflight, unless it has nothing to train."""
        if not (runs := self.look(plan).to_train):
            return
        if refusals := backend_for(plan.backend, plan.settings).refusals(plan, runs):
            raise InputError(*refusals)
        stage.require(stage.early_findings(Inputs(plan), runs, keep=True))
        with _blaming_the_commit("not_built"):
            stage_environment(Inputs(plan).trainer)
        stage.stage_data(plan, available_cores(), self.invocation.interrupted)
        claim(plan.settings, needs_of(inputs := Inputs(plan)))
        runs = Validation(inputs).to_train
        stage.require(after_staging(inputs, []) + gather(lambda: trainer.clips(inputs, runs)))
        with _blaming_the_commit("config_error"):
            stage.require(after_staging(inputs, runs))
        if self.invocation.interrupted():
            raise KeyboardInterrupt

    def train(self, *plans: Plan) -> list[Validation]:
        """Train what these prepared plans lack, all at once, and return the state of each."""
        watcher = Watcher(list(plans), available_cores(), self.invocation.interrupted, self.spent)
        # Ctrl-C reaches the watcher as a flag, so that the jobs are cancelled and recorded before it goes.
        before = signal.signal(signal.SIGINT, lambda *_: self.invocation.interrupt())
        try:
            looks = watcher.run()
        finally:
            signal.signal(signal.SIGINT, before)
        self.spent |= gpu_hours_by_attempt(looks)
        self.submitted += watcher.submitted
        return [Validation(look.inputs, withheld=watcher.withheld(look.plan)) for look in looks]


@contextmanager
def training_commits(plan: Plan, command: str, each_job: bool) -> Iterator[CommitTrainer]:
    """Hold the results folder. The terminal gets events and warnings, and logs/COMMAND.log gets all."""
    settings, invocation = plan.settings, Invocation(plan.settings.results_dir)
    reserve_results(settings.results_dir)
    if (lock := try_lock(invocation.lock_file)) is None:
        raise InputError(
            f"Another Seatrial command ({invocation.lock_file.read_text().strip()}) is using "
            f"{settings.results_dir}. Wait for it, or stop it with `seatrial cancel`."
        )
    with ExitStack() as stack:
        stack.callback(lock.release)
        invocation.lock_file.write_text(f"process {os.getpid()} on {socket.gethostname()}\n")
        invocation.open(trains=True)
        stack.callback(invocation.close)
        settings.cache_dir.mkdir(parents=True, exist_ok=True)
        stack.enter_context(passing_claims(settings))
        stack.enter_context(_quietly(Path("logs", f"{command}.log"), each_job))
        point_tools_at(settings.cache_dir)
        if settings.lock:
            Inputs(plan).record_locked()
        yield CommitTrainer(invocation)
        # A command that was killed may have left jobs that this one turned out not to need.
        settle_left_behind(unsettled(all_attempts(settings.results_dir)), settings)


@contextmanager
def _quietly(log_file: Path, each_job: bool) -> Iterator[None]:
    """Send what this process and its tools print to a file, and only events to standard error."""
    log_file.parent.mkdir(exist_ok=True)
    out, err, log = os.dup(1), os.dup(2), logging.getLogger("seatrial")
    with log_file.open("a") as file, os.fdopen(err, "w", errors="backslashreplace") as terminal:
        shown = logging.StreamHandler(terminal)
        shown.addFilter(_worth_showing(each_job))
        log.setLevel(logging.INFO)
        log.handlers = [logging.StreamHandler(file), shown]
        try:
            _redirect(file.fileno(), file.fileno())
            yield
        finally:
            log.handlers = []
            _redirect(out, err)
            os.close(out)


def _redirect(out: int, err: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(out, 1)
    os.dup2(err, 2)


def _worth_showing(each_job: bool) -> Callable[[logging.LogRecord], bool]:
    """A warning is shown once, though preflight gives it for every commit."""
    warned: set[str] = set()

    def wanted(record: logging.LogRecord) -> bool:
        record.msg, record.args = one_line(record.getMessage()), ()
        if record.name == events.name or record.msg.startswith(("environment: building", "dataset: ")):
            return True
        if record.name == Watcher.__module__:
            return each_job
        is_new = record.levelno >= logging.WARNING and record.msg not in warned
        warned.add(record.msg)
        return is_new

    return wanted
