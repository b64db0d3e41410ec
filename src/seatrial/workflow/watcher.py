"""The one process that takes every due run to its verdict: it submits or picks up, waits and settles."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from seatrial.backends import backend_for
from seatrial.backends.base import NoAnswerError, Request
from seatrial.backends.polling import poll_attempts
from seatrial.backends.tracker import Tracker
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, Job, attempts_in
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.freeze_rehearsal import freeze_rehearsal
from seatrial.runs.state import RunState
from seatrial.validation.admission import (
    Admission,
    RunKey,
    StartDecision,
    When,
    awaited_by,
    gpu_hours_by_attempt,
    key_of,
)
from seatrial.validation.states import Validation
from seatrial.workflow.claims import claim, needs_of
from seatrial.workflow.pending import label
from seatrial.workflow.settle import settle
from seatrial.workflow.staging import Staging
from seatrial.workflow.turns import Turns, is_followed

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
CANCEL_SECONDS = 90
"""How long Ctrl-C waits for the jobs to end. The next command collects those that take longer."""


class _DueRun(NamedTuple):
    state: RunState
    admission: Admission


class Watcher:
    """Trains one plan, or several that differ in their commit alone. Its command holds the results lock.

    `spent` has the GPU-hours of other attempts that count towards `max_gpu_hours`. With `turns`, the
    command gives the lock up while it waits.
    """

    def __init__(
        self,
        plans: list[Plan],
        cores: int,
        interrupted: Callable[[], bool],
        spent: Mapping[Attempt, float] = MappingProxyType({}),
        turns: Turns | None = None,
    ) -> None:
        self.plans, self.plan, self.cores, self.interrupted = plans, plans[0], cores, interrupted
        self.submitted: list[Attempt] = []
        self._spent = dict(spent)
        self._trackers: dict[BackendName, Tracker] = {}
        self._withheld: dict[RunKey, str] = {}
        self._under_way: dict[RunKey, RunState] = {}
        self._run_of: dict[Attempt, RunKey] = {}
        """The run of each attempt that is under way."""
        self._watched: dict[RunKey, list[Attempt]] = defaultdict(list)
        """The attempts whose jobs this command has seen alive."""
        self._announced: set[Attempt] = set()
        self._prepared_refs = {plan.settings.release_ref for plan in plans}
        """The refs that have passed preflight in this command."""
        self._due: list[_DueRun] = []
        """The due runs that have not been considered since the last snapshot."""
        self._snapshot_is_stale = True
        self._turns = turns
        self._followed_by_others: set[Attempt] = set()
        """The attempts that this command needs, and whose jobs another command follows."""
        self._known: set[Attempt] = set()
        """The attempts that the due runs' folders had at the last snapshot."""

    def withheld(self, plan: Plan) -> dict[str, str]:
        """Say, by run name, why this command has left runs that were due without a verdict."""
        others = {other.settings.release_ref for other in self.plans if other is not plan}
        return {folder.name: reason for (folder, ref), reason in self._withheld.items() if ref not in others}

    def run(self) -> list[Validation]:
        """Return each plan's last snapshot, once no run can go further."""
        while not self.interrupted():
            if self._snapshot_is_stale:
                validations = self._take_snapshots()
                continue
            self._start_due_runs()
            if not (self._snapshot_is_stale or self._under_way or self._followed_by_others):
                return validations
            self._wait()
            self._settle_ended()
        self._cancel()
        raise KeyboardInterrupt

    def _wait(self) -> None:
        if self._turns is None:
            time.sleep(TICK_SECONDS)
            return
        self._turns.pause()
        self._snapshot_is_stale |= not all(map(is_followed, self._followed_by_others))

    def _take_snapshots(self) -> list[Validation]:
        self._snapshot_is_stale = False
        self._followed_by_others.clear()
        validations = [Validation(Inputs(plan)) for plan in self.plans]
        for validation in validations:
            validation.store()
            self._announce_verdicts(validation)
            self._pick_up_jobs(validation)
        if self.plan.settings.max_gpu_hours:
            self._spent |= gpu_hours_by_attempt(validations)
        self._due = [due for validation in validations for due in self._due_runs(validation)]
        if self._turns:
            self._known = {attempt for due in self._due for attempt in attempts_in(due.state.folder)}
        return validations

    def _due_runs(self, validation: Validation) -> list[_DueRun]:
        admission = Admission(
            validation,
            backend=self._tracker(self.plan.backend).backend,
            cores=self.cores,
            under_way=self._under_way,
            withheld=self._withheld,
            watched=self._watched,
            spent_gpu_hours=sum(self._spent.values()),
        )
        return [_DueRun(state, admission) for state in validation.pending if state.action == "train"]

    def _label(self, state: RunState) -> str:
        return label(state, self.plan if len(self.plans) == 1 else None)

    def _tracker(self, name: BackendName) -> Tracker:
        if name not in self._trackers:
            self._trackers[name] = Tracker(backend_for(name, self.plan.settings))
        return self._trackers[name]

    def _announce_verdicts(self, validation: Validation) -> None:
        """Log each verdict of this command's jobs once, when no further run can change it any more."""
        for state in validation.all_runs:
            if state.judgement is None:
                continue
            latest = state.attempts[-1]
            if latest in self._announced or latest not in self._watched[key_of(state)]:
                continue
            awaited = awaited_by(state, validation) if validation.is_planned(state) else []
            if all(key_of(other) in self._withheld for other in awaited):
                self._announced.add(latest)
                if state.run.evaluates and state.passed:  # what it has found is the evaluated run's verdict
                    log.info("%s: ended", self._label(state))
                else:
                    log.info("%s: %s. %s", self._label(state), state.judgement.verdict, state.reason)

    def _pick_up_jobs(self, validation: Validation) -> None:
        """Follow the jobs of earlier commands, and settle the attempts that never got one."""
        submitted = {state.attempts[-1]: state for state in validation.pending if state.action == "wait"}
        new = [attempt for attempt in submitted if attempt not in self._run_of]
        if self._turns:
            self._followed_by_others |= {attempt for attempt in new if not self._turns.follow(attempt)}
            new = [attempt for attempt in new if attempt not in self._followed_by_others]
        for attempt, polled in poll_attempts(new, self.plan.settings).items():
            # A known job can be followed while its back end is silent, since the tracker asks again.
            if polled.error and not (polled.job and isinstance(polled.error, NoAnswerError)):
                raise polled.error
            if polled.job is None:
                settle(attempt, None, Ending(), self.plan.settings)
                self._let_go(attempt)
                self._snapshot_is_stale = True
                continue
            state = submitted[attempt]
            self._tracker(attempt.spec.backend).adopt(
                Request.for_attempt(attempt), _has_ended(attempt), polled.job
            )
            self._follow(attempt, state, is_alive=not polled.has_ended)
            log.info("%s: picking up attempt %d (job %s)", self._label(state), attempt.number, polled.job.id)

    def _follow(self, attempt: Attempt, state: RunState, is_alive: bool) -> None:
        key = key_of(state)
        self._under_way[key] = state
        self._run_of[attempt] = key
        if is_alive:
            self._watched[key].append(attempt)

    def _start_due_runs(self) -> None:
        """Submit what may start. A run that must wait is considered again after the next snapshot."""
        tracker = self._tracker(self.plan.backend)
        while self._due and tracker.has_room:
            state, admission = self._due.pop(0)
            if key_of(state) in self._under_way or key_of(state) in self._withheld:
                continue
            decision = admission.decide(state)
            if decision is When.NOW:
                decision = (
                    self._look_again(state) or self._restore_checkout(state) or self._stage(state) or When.NOW
                )
            if decision is When.NOW:
                self._submit(state, tracker)
            elif isinstance(decision, str):
                log.warning("%s: NOT_RUN: %s", self._label(state), decision)
                self._withheld[key_of(state)] = decision
                self._snapshot_is_stale = True  # what waited for this run may start now

    def _look_again(self, state: RunState) -> StartDecision | None:
        """Put a run off if another command may have submitted it since the last snapshot."""
        if self._turns is None or set(attempts_in(state.folder)) <= {*self._known, *self.submitted}:
            return None
        self._due, self._snapshot_is_stale = [], True
        return When.LATER

    def _let_go(self, attempt: Attempt) -> None:
        if self._turns:
            self._turns.let_go(attempt)

    def _restore_checkout(self, state: RunState) -> StartDecision | None:
        """Undo what a trainer did to a ref's files, once the other jobs that use them have ended."""
        checkout = state.plan.refs.release()
        if checkout and not checkout.is_intact:
            if any(other.plan.refs.release() == checkout for other in self._under_way.values()):
                return When.LATER
            checkout.restore()
        return None

    def _stage(self, state: RunState) -> StartDecision | None:
        """Stage and preflight a run that a check asks for, which no rule has done. None means it is ready."""
        lacks, ref = state.inputs.lacks, state.plan.settings.release_ref
        if not lacks and ref in self._prepared_refs:
            return None
        if state.plan is not self.plan:
            try:
                Staging(state.plan, self.cores, self.interrupted, [state.run]).run_all()
            except (InputError, OSError) as error:
                return str(error)
            self._prepared_refs.add(ref)
            lacks = Inputs(state.plan).lacks
        if lacks:
            missing = "; ".join(problems[0] for problems in lacks.values())
            return f"its inputs are not staged ({missing}); the next `report` stages them"
        # Staging may have changed the identity of every due run.
        self._due, self._snapshot_is_stale = [], True
        return When.LATER

    def _submit(self, state: RunState, tracker: Tracker) -> None:
        backend, title = tracker.backend, self._label(state)
        claim(self.plan.settings, needs_of(state.inputs))
        make_attempt = freeze_rehearsal if state.rehearses else freeze
        attempt = make_attempt(
            state, backend.resources(state.plan, state.run).cpus_per_node, backend.launch_options
        )
        if self._turns:
            self._turns.follow(attempt)

        def submitted(job: Job) -> None:
            job.save(attempt.job_file)
            log.info("%s: attempt %d is job %s, in %s", title, attempt.number, job.id, attempt.folder)

        tracker.submit(Request.for_attempt(attempt), _has_ended(attempt), submitted)
        self._follow(attempt, state, is_alive=True)
        self.submitted.append(attempt)

    def _settle_ended(self) -> None:
        for tracker in self._trackers.values():
            for ended in tracker.advance():
                attempt = Attempt(ended.request.folder)
                settle(attempt, ended.job, ended.ending, self.plan.settings, ended.refusal)
                self._let_go(attempt)
                self._under_way.pop(self._run_of.pop(attempt), None)
                self._snapshot_is_stale = True

    def _cancel(self) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while self._under_way and time.monotonic() < deadline:
            for tracker in self._trackers.values():
                tracker.cancel(before=lambda request: Attempt(request.folder).interrupt_file.touch())
            self._settle_ended()
            time.sleep(TICK_SECONDS)


def _has_ended(attempt: Attempt) -> Callable[[], bool]:
    return lambda: attempt.record().ended_at is not None
