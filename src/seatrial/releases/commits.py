"""Training a config at commits of the caller's choice, without Snakemake, as `compare` and `bisect` do."""

import os
import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial.backends import backend_for
from seatrial.datasets.workers import available_cores
from seatrial.errors import InputError
from seatrial.inputs.caches import point_tools_at
from seatrial.inputs.inventory import Inputs
from seatrial.owned import NotOursError
from seatrial.plan.matrix import Plan
from seatrial.releases.command_log import logging_to
from seatrial.runs.attempt import Attempt, all_attempts, now_utc
from seatrial.validation.admission import gpu_hours_by_attempt
from seatrial.validation.states import Validation
from seatrial.workflow.claims import claim, temporary_claims
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.jobs import unsettled
from seatrial.workflow.settle import settle_left_behind
from seatrial.workflow.staging import Staging, StagingError
from seatrial.workflow.step_logs import log_folder
from seatrial.workflow.turns import Turns, is_followed, sharing_results
from seatrial.workflow.watcher import Watcher

CLUSTER_FAULT = "cluster_fault"
"""The cause of a failure that says nothing about the commit."""
NOT_AVAILABLE = "not_available"
"""The cause for a commit that cannot be checked out. A lost submodule says nothing about its code."""
_CAUSE_BY_STAGING_STEP = {"environment": "not_built", "trainer": "config_error"}
_LEAST_FREE_BYTES = 64 << 20
"""With less than this free in the cache, a build may have failed for space without saying so."""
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


def _unfit(cause: str, error: InputError, plan: Plan) -> UnfitCommitError:
    """Give a failure this cause, unless the network or the cache's disk may be behind it."""
    disk_is_full = shutil.disk_usage(plan.settings.cache_dir).free < _LEAST_FREE_BYTES
    is_in_the_way = isinstance(error.__cause__ or error, NotOursError)
    if disk_is_full or is_in_the_way or _OUTAGE.search(str(error)):
        return UnfitCommitError(CLUSTER_FAULT, error)
    return UnfitCommitError(cause, error)


class CommitTrainer:
    """Stages and trains plans, most of which name a commit. It is made by `training_commits`."""

    def __init__(self, invocation: Invocation, turns: Turns | None = None) -> None:
        self.invocation, self.turns = invocation, turns
        self.spent: dict[Attempt, float] = {}
        """The GPU-hours of each attempt that this command has made or used."""
        self.submitted: list[Attempt] = []

    def validation_of(self, plan: Plan) -> Validation:
        """Return what is stored of a plan. This checks its commit out, and stages nothing else."""
        checkout, inputs = plan.refs.release(), Inputs(plan)
        if checkout:
            claim(plan.settings, {checkout.top.relative_to(inputs.cache)})
            try:
                checkout.staged()
            except InputError as error:
                raise _unfit(NOT_AVAILABLE, error, plan) from None
        try:
            assert inputs.release and inputs.trainer.key  # these read the commit's requirements
        except InputError as error:
            raise _unfit("not_built", error, plan) from None
        return Validation(inputs)

    def prepare(self, plan: Plan) -> None:
        """Stage a plan's inputs and run preflight, unless it has nothing to train."""
        if not (runs := self.validation_of(plan).to_train):
            return
        if refusals := backend_for(plan.backend, plan.settings).refusals(plan, runs):
            raise InputError(*refusals)
        try:
            Staging(plan, available_cores(), self.invocation.interrupted).run_all()
        except StagingError as error:
            if cause := _CAUSE_BY_STAGING_STEP.get(error.step):
                raise _unfit(cause, error, plan) from None
            raise

    def train(self, *plans: Plan) -> list[Validation]:
        """Train what these prepared plans lack, all at once, and return the state of each."""
        watcher = Watcher(list(plans), available_cores(), self.invocation.interrupted, self.spent, self.turns)
        # Ctrl-C reaches the watcher as a flag, so that the jobs are cancelled and recorded before it goes.
        before = signal.signal(signal.SIGINT, lambda *_: self.invocation.interrupt())
        try:
            validations = watcher.run()
        finally:
            signal.signal(signal.SIGINT, before)
        self.spent |= gpu_hours_by_attempt(validations)
        self.submitted += watcher.submitted
        return [Validation(each.inputs, withheld=watcher.withheld(each.plan)) for each in validations]


@contextmanager
def training_commits(
    plan: Plan, command: str, each_job: bool, shared: bool = False
) -> Iterator[CommitTrainer]:
    """Hold the results folder. The terminal gets events and warnings, and logs/COMMAND.log gets all.

    With `shared`, take turns at the folder with other such commands, and have a log of its own.
    """
    settings = plan.settings
    with _holding(settings.results_dir, shared) as trainer:
        turns = trainer.turns
        log_name = f"{command}/{now_utc()}-{os.getpid()}.log" if shared else f"{command}.log"
        settings.cache_dir.mkdir(parents=True, exist_ok=True)
        with (
            temporary_claims(settings, lambda: turns is None or turns.is_alone),
            logging_to(log_folder([log_name]) / log_name, each_job),
        ):
            point_tools_at(settings.cache_dir)
            if settings.lock:
                Inputs(plan).record_locked()
            yield trainer
            # A command that was killed may have left jobs that this one turned out not to need.
            left = unsettled(all_attempts(settings.results_dir))
            settle_left_behind([attempt for attempt in left if not is_followed(attempt)], settings)


@contextmanager
def _holding(results: Path, shared: bool) -> Iterator[CommitTrainer]:
    if shared:
        with sharing_results(results) as turns:
            invocation = Invocation(results, turns.folder)
            invocation.open(trains=True)
            yield CommitTrainer(invocation, turns)
    else:
        invocation = Invocation(results)
        with invocation.running():
            yield CommitTrainer(invocation)
