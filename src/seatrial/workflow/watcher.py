"""The one process that takes every due run to its verdict: it submits or picks up, waits and settles."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial.backends import backend_for
from seatrial.backends.base import NoAnswerError, Request
from seatrial.backends.tracker import Ended, Tracker
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.judge.validation import Validation
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, Job
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.state import RunState
from seatrial.workflow.admission import Admission, Start
from seatrial.workflow.settle import find_job, settle
from seatrial.workflow.stage import stage_everything

log = logging.getLogger(__name__)

TICK = 0.05
CANCEL_SECONDS = 90
"""How long Ctrl-C waits for the jobs to end. The next command collects those that take longer."""


class Watcher:
    def __init__(self, plan: Plan, cores: int, interrupted: Callable[[], bool]) -> None:
        self.plan, self.cores, self.interrupted = plan, cores, interrupted
        self.withheld: dict[str, str] = {}
        """By run name, why this command leaves a run that is due without a verdict."""
        self._trackers: dict[BackendName, Tracker] = {}
        self._under_way: dict[Path, RunState] = {}
        self._watched: set[Attempt] = set()
        """The attempts whose jobs this command has seen alive."""
        self._announced: set[Attempt] = set()

    def run(self) -> Validation:
        """Return the last look at the results, once no run can go further."""
        look_again = True
        while not self.interrupted():
            if look_again:
                validation = Validation(Inputs(self.plan))
                self._announce(validation)
                if look_again := self._pick_up(validation):
                    continue
                backend = self._tracker(self.plan.backend).backend
                admission = Admission(validation, backend, self.cores, self._under_way, self.withheld)
                due = [state for state in validation.pending if state.action == "train"]
            due, look_again = self._start(due, admission)
            if not (look_again or self._under_way):
                return validation
            time.sleep(TICK)
            look_again |= self._settle_ended()
        self._cancel()
        raise KeyboardInterrupt

    def _tracker(self, name: BackendName) -> Tracker:
        if name not in self._trackers:
            self._trackers[name] = Tracker(backend_for(name, self.plan.settings))
        return self._trackers[name]

    def _announce(self, validation: Validation) -> None:
        for state in validation.planned + validation.further:
            latest = state.attempts[-1] if state.attempts else None
            if state.judgement and latest in self._watched - self._announced:
                self._announced.add(state.attempts[-1])
                log.info("%s: %s. %s", state.run.name, state.judgement.verdict, state.reason)

    def _pick_up(self, validation: Validation) -> bool:
        """Follow the jobs of earlier commands. Return whether an attempt that had none was settled."""
        waiting = [s for s in validation.pending if s.action == "wait" and s.folder not in self._under_way]
        settled = False
        for name in {state.attempts[-1].spec.backend for state in waiting}:
            tracker = self._tracker(name)
            states = {s.attempts[-1]: s for s in waiting if s.attempts[-1].spec.backend == name}
            jobs = {attempt: find_job(attempt, tracker.backend) for attempt in states}
            found = [job for job in jobs.values() if job]
            alive = {job.id for job in found}
            with suppress(NoAnswerError):
                alive = set(tracker.backend.poll(found))
            for attempt, job in jobs.items():
                if job is None:
                    settle(attempt, None, Ending(), self.plan.settings)
                    settled = True
                    continue
                tracker.adopt(Request.for_attempt(attempt), _has_ended(attempt), job)
                self._under_way[states[attempt].folder] = states[attempt]
                if job.id in alive:
                    self._watched.add(attempt)
                log.info("%s: picking up attempt %d (job %s)", attempt.spec.run.name, attempt.number, job.id)
        return settled

    def _start(self, due: list[RunState], admission: Admission) -> tuple[list[RunState], bool]:
        """Submit what may start. Return the runs to come back to, and whether staging changed any inputs."""
        tracker = self._tracker(self.plan.backend)
        for index, state in enumerate(due):
            if not tracker.has_room:
                return due[index:], False
            if state.folder in self._under_way or state.run.name in self.withheld:
                continue
            decision = self._not_again(state) or admission.decide(state)
            if decision is Start.NOW and state.inputs.lacks:
                decision = self._stage(state)
                if decision is Start.NOW:
                    return [], True
            if decision is Start.NOW:
                self._submit(state, tracker)
            elif isinstance(decision, str):
                log.warning("%s: NOT_RUN: %s", state.run.name, decision)
                self.withheld[state.run.name] = decision
        return [], False

    def _not_again(self, state: RunState) -> str | None:
        """Say why a run whose job ended untrained in this command is left to the next one.

        Only a fault of the cluster is tried again at once, as often as `retries` allows.
        """
        watched = [attempt for attempt in self._watched if attempt.folder.parent == state.folder]
        for attempt in sorted(watched, key=lambda attempt: attempt.number)[-1:]:
            record, ending = attempt.record(), Ending.find(attempt.ending_file)
            lost = ending and ending.job and ending.job.kind in ("node_failure", "preempted")
            may_retry = (lost or record.start_failure) and len(watched) <= state.plan.settings.retries
            if attempt not in state.attempts or not (record.outcome == "trained" or may_retry):
                reason = record.reason or "its inputs changed while it ran"
                return f"{reason}; the next `report` submits it again"
        return None

    def _stage(self, state: RunState) -> Start | str:
        """Stage the inputs of a check's run, which no rule has done. Text says what is wrong."""
        lacks = state.inputs.lacks
        if state.plan is not self.plan:
            try:
                stage_everything(state.inputs, [state.run], self.cores, self.interrupted)
            except (InputError, OSError) as error:
                return str(error)
            if not (lacks := Inputs(state.plan).lacks):
                return Start.NOW
        missing = "; ".join(problems[0] for problems in lacks.values())
        return f"its inputs are not staged ({missing}); the next `report` stages them"

    def _submit(self, state: RunState, tracker: Tracker) -> None:
        backend = tracker.backend
        attempt = freeze(
            state, backend.resources(state.plan, state.run).cpus_per_node, backend.launch_options
        )

        def submitted(job: Job) -> None:
            job.save(attempt.job_file)
            log.info(
                "%s: attempt %d is job %s, in %s", state.run.name, attempt.number, job.id, attempt.folder
            )

        tracker.submit(Request.for_attempt(attempt), _has_ended(attempt), submitted)
        self._under_way[state.folder] = state
        self._watched.add(attempt)

    def _settle_ended(self) -> bool:
        ended: list[Ended] = [each for tracker in self._trackers.values() for each in tracker.advance()]
        for each in ended:
            settle(Attempt(each.request.folder), each.job, each.ending, self.plan.settings, each.refusal)
            del self._under_way[each.request.folder.parent]
        return bool(ended)

    def _cancel(self) -> None:
        deadline = time.monotonic() + CANCEL_SECONDS
        while self._under_way and time.monotonic() < deadline:
            for tracker in self._trackers.values():
                tracker.cancel(before=lambda request: Attempt(request.folder).interrupt_file.touch())
            self._settle_ended()
            time.sleep(TICK)


def _has_ended(attempt: Attempt) -> Callable[[], bool]:
    return lambda: attempt.record().ended_at is not None
