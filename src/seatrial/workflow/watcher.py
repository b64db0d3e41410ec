"""The one process that takes every due run to its verdict: it submits or picks up, waits and settles."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import MappingProxyType

from seatrial.backends import backend_for
from seatrial.backends.base import NoAnswerError, Request
from seatrial.backends.tracker import Ended, Tracker
from seatrial.config.settings import BackendName
from seatrial.errors import InputError
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, Job
from seatrial.runs.ending import Ending
from seatrial.runs.freeze import freeze
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation
from seatrial.workflow.admission import Admission, RunKey, Start, awaited_by, gpu_hours_by_attempt, key_of
from seatrial.workflow.claims import claim, needs_of
from seatrial.workflow.pending import label
from seatrial.workflow.settle import find_job, settle
from seatrial.workflow.stage import stage_everything

log = logging.getLogger(__name__)

TICK = 0.05
LEFT_TO_THE_NEXT = "; the next `report` submits it again"
CANCEL_SECONDS = 90
"""How long Ctrl-C waits for the jobs to end. The next command collects those that take longer."""


class Watcher:
    """It takes several plans at once if they differ in their commit alone.

    `spent` has the GPU-hours of other attempts that count towards `max_gpu_hours`.
    """

    def __init__(
        self,
        plans: list[Plan],
        cores: int,
        interrupted: Callable[[], bool],
        spent: Mapping[Attempt, float] = MappingProxyType({}),
    ) -> None:
        self.plans, self.plan, self.cores, self.interrupted = plans, plans[0], cores, interrupted
        self.submitted: list[Attempt] = []
        self._spent = dict(spent)
        self._withheld: dict[RunKey, str] = {}
        self._trackers: dict[BackendName, Tracker] = {}
        self._under_way: dict[RunKey, RunState] = {}
        self._keys: dict[Attempt, RunKey] = {}
        """The run of each attempt that is under way."""
        self._watched: dict[Attempt, RunKey] = {}
        """The attempts whose jobs this command has seen alive."""
        self._announced: set[Attempt] = set()

    def withheld(self, plan: Plan) -> dict[str, str]:
        """Say, by run name, why this command has left runs that were due without a verdict."""
        others = {other.settings.release_ref for other in self.plans if other is not plan}
        return {folder.name: reason for (folder, ref), reason in self._withheld.items() if ref not in others}

    def run(self) -> list[Validation]:
        """Return the last look at each plan's results, once no run can go further."""
        look_again = True
        while not self.interrupted():
            if look_again:
                looks = [Validation(Inputs(plan)) for plan in self.plans]
                for look in looks:
                    self._announce(look)
                if look_again := any(map(self._pick_up, looks)):
                    continue
                due = self._due(looks)
            due, look_again = self._start(due)
            if not (look_again or self._under_way):
                return looks
            time.sleep(TICK)
            look_again |= self._settle_ended()
        self._cancel()
        raise KeyboardInterrupt

    def _due(self, looks: list[Validation]) -> list[tuple[RunState, Admission]]:
        backend, due = self._tracker(self.plan.backend).backend, []
        self._spent |= gpu_hours_by_attempt(looks) if self.plan.settings.max_gpu_hours else {}
        for look in looks:
            spent = sum(self._spent.values())
            admission = Admission(look, backend, self.cores, self._under_way, self._withheld, spent)
            due += [(state, admission) for state in look.pending if state.action == "train"]
        return due

    def _label(self, state: RunState) -> str:
        return label(state, None if self.plans[1:] else self.plan)

    def _tracker(self, name: BackendName) -> Tracker:
        if name not in self._trackers:
            self._trackers[name] = Tracker(backend_for(name, self.plan.settings))
        return self._trackers[name]

    def _announce(self, validation: Validation) -> None:
        for state in validation.planned + validation.further:
            latest = state.attempts[-1] if state.attempts else None
            if not (state.judgement and latest in self._watched) or latest in self._announced:
                continue
            awaited = awaited_by(state, validation) if state is validation.by_name.get(state.run.name) else []
            if all(key_of(other) in self._withheld for other in awaited):
                self._announced.add(latest)
                log.info("%s: %s. %s", self._label(state), state.judgement.verdict, state.reason)

    def _pick_up(self, validation: Validation) -> bool:
        """Follow the jobs of earlier commands. Return whether an attempt that had none was settled."""
        waiting = [s for s in validation.pending if s.action == "wait" and s.attempts[-1] not in self._keys]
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
                self._follow(attempt, states[attempt], is_alive=job.id in alive)
                title = self._label(states[attempt])
                log.info("%s: picking up attempt %d (job %s)", title, attempt.number, job.id)
        return settled

    def _follow(self, attempt: Attempt, state: RunState, is_alive: bool) -> None:
        self._under_way[key_of(state)], self._keys[attempt] = state, key_of(state)
        if is_alive:
            self._watched[attempt] = key_of(state)

    def _start(self, due: list[tuple[RunState, Admission]]) -> tuple[list[tuple[RunState, Admission]], bool]:
        """Submit what may start. Return the runs to come back to, and whether to look again at once."""
        tracker, withheld = self._tracker(self.plan.backend), len(self._withheld)
        for index, (state, admission) in enumerate(due):
            if not tracker.has_room:
                return due[index:], False
            if key_of(state) in self._under_way or key_of(state) in self._withheld:
                continue
            decision = self._not_again(state) or admission.decide(state)
            if decision is Start.NOW:
                decision = self._restore_checkout(state)
            if decision is Start.NOW and state.inputs.lacks:
                decision = self._stage(state)
                if decision is Start.NOW:
                    return [], True
            if decision is Start.NOW:
                self._submit(state, tracker)
            elif isinstance(decision, str):
                log.warning("%s: NOT_RUN: %s", self._label(state), decision)
                self._withheld[key_of(state)] = decision
        return [], len(self._withheld) > withheld  # what waited for such a run may start now

    def _restore_checkout(self, state: RunState) -> Start:
        """Undo what a trainer did to a ref's files, once the jobs that must answer for it have ended."""
        checkout = state.plan.refs.release()
        if checkout and not checkout.is_intact:
            if any(other.plan.refs.release() == checkout for other in self._under_way.values()):
                return Start.LATER
            checkout.restore()
        return Start.NOW

    def _not_again(self, state: RunState) -> str | None:
        """Say why a run whose job ended untrained in this command is left to the next one.

        Only a fault of the cluster is tried again at once, as often as `retries` allows.
        """
        watched = [attempt for attempt, key in self._watched.items() if key == key_of(state)]
        for attempt in sorted(watched, key=lambda attempt: attempt.number)[-1:]:
            record, ending = attempt.record(), Ending.find(attempt.ending_file)
            lost = ending and ending.job and ending.job.kind in ("node_failure", "preempted")
            may_retry = (lost or record.start_failure) and len(watched) <= state.plan.settings.retries
            if attempt not in state.attempts or not (record.outcome == "trained" or may_retry):
                reason = record.reason or "its inputs changed while it ran"
                return reason + LEFT_TO_THE_NEXT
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
        backend, title = tracker.backend, self._label(state)
        claim(self.plan.settings, needs_of(state.inputs))
        attempt = freeze(
            state, backend.resources(state.plan, state.run).cpus_per_node, backend.launch_options
        )

        def submitted(job: Job) -> None:
            job.save(attempt.job_file)
            log.info("%s: attempt %d is job %s, in %s", title, attempt.number, job.id, attempt.folder)

        tracker.submit(Request.for_attempt(attempt), _has_ended(attempt), submitted)
        self._follow(attempt, state, is_alive=True)
        self.submitted.append(attempt)

    def _settle_ended(self) -> bool:
        ended: list[Ended] = [each for tracker in self._trackers.values() for each in tracker.advance()]
        for each in ended:
            settle(Attempt(each.request.folder), each.job, each.ending, self.plan.settings, each.refusal)
            self._under_way.pop(self._keys.pop(Attempt(each.request.folder)), None)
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
