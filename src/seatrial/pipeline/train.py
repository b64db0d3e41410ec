"""Taking one run to its verdict: submit it or pick it up, wait, settle, and retry where that is allowed."""

import logging
import time
from collections.abc import Callable

from seatrial.config.site import Slurm
from seatrial.errors import InputError
from seatrial.judge.standing import Standing, standings
from seatrial.launch import jobs
from seatrial.launch.attempt import Attempt, Job, all_attempts, attempts_in, run_folder
from seatrial.launch.freeze import freeze
from seatrial.launch.request import training_request
from seatrial.launch.settle import settle
from seatrial.launch.submission import NotSubmittedError
from seatrial.locks import is_held, lock
from seatrial.pipeline.canary import canary_plans
from seatrial.plan.matrix import Plan, Run, where_to_train
from seatrial.staging.inputs import Inputs

log = logging.getLogger(__name__)

Interrupted = Callable[[], bool]


def drive(plan: Plan, run: Run, interrupted: Interrupted, budget: Plan | None = None) -> str | None:
    """Why the run has no verdict, if this command is the reason. A canary is paid for from `budget`."""
    with lock(run_folder(plan.settings.results_dir, run.name) / ".lock") as held:
        submitted = False
        while not interrupted():
            inputs = Inputs(plan)
            standing = standings(inputs, [run])[0]
            if standing.action == "wait":
                attempt = standing.attempts[-1]
                job = jobs.find(attempt)
                log.info("%s: picking up attempt %d (job %s)", run.name, attempt.number, job and job.id)
                _see_out(plan, attempt, job, interrupted)
                continue
            if standing.action != "train":
                verdict = standing.judgement.verdict if standing.judgement else "NOT_RUN"
                log.info("%s: %s. %s", run.name, verdict, standing.reason)
                return None
            # What did not start is for the next command to submit again, not for this one.
            if submitted and not (standing.attempts and standing.attempts[-1].record().outcome == "trained"):
                return _why_untrained(plan, run)
            if reason := _not_ready(inputs, standing):
                return reason
            admitted = _admit(inputs, standing, budget or plan, interrupted)
            if isinstance(admitted, str):
                return admitted
            submitted = True
            try:
                job = jobs.start(admitted, training_request(plan, run), held.fileno())
            except NotSubmittedError as error:
                return settle(admitted, None, plan.settings, str(error)).reason
            log.info("%s: attempt %d is job %s, in %s", run.name, admitted.number, job.id, admitted.folder)
            _see_out(plan, admitted, job, interrupted)
    raise KeyboardInterrupt


def _see_out(plan: Plan, attempt: Attempt, job: Job | None, interrupted: Interrupted) -> None:
    if job:
        jobs.wait(attempt, job, (plan.settings.slurm or Slurm()).poll_seconds, interrupted)
    settle(attempt, job, plan.settings)


def _why_untrained(plan: Plan, run: Run) -> str:
    record = attempts_in(run_folder(plan.settings.results_dir, run.name))[-1].record()
    return f"{record.reason or 'its inputs changed while it ran'}; the next `report` submits it again"


def _not_ready(inputs: Inputs, standing: Standing) -> str | None:
    plan = inputs.plan
    if (below := plan.rung_below(standing.run)) and not standings(inputs, [below])[0].passed:
        return f"held back by the ladder: {below.experiment} on {below.shape.gpus} GPUs has not passed"
    if lacks := [problems[0] for problems in inputs.lacks.values()]:
        return f"its inputs are not staged ({'; '.join(lacks)}); the next `report` stages them"
    return next(iter(where_to_train(plan, [standing.run])), None)


def _admit(inputs: Inputs, standing: Standing, budget: Plan, interrupted: Interrupted) -> Attempt | str:
    """A new attempt, once the most that it may cost fits under `max_gpu_hours`; or why it never will."""
    assert standing.identity
    cap, most = budget.settings.max_gpu_hours, inputs.plan.most_gpu_hours(standing.run)
    while not interrupted():
        with lock(budget.settings.results_dir / ".budget.lock"):
            spent, promised = _gpu_hours(budget) if cap else (0, 0)
            if not cap or spent + promised + most <= cap:
                return freeze(inputs, standing.run, standing.identity, standing.continues, standing.automatic)
        if spent + most > cap:
            return f"it may cost {most:.3g} GPU-hours, and {spent:.3g} of `max_gpu_hours` ({cap:g}) are spent"
        time.sleep(2)
    raise KeyboardInterrupt


def _gpu_hours(plan: Plan) -> tuple[float, float]:
    """Spent by this plan's attempts and its canaries', and still possible for those that are being driven."""
    found = standings(Inputs(plan))
    attempts = [attempt for standing in found for attempt in standing.attempts]
    attempts += [a for canary in canary_plans(plan, found) for a in all_attempts(canary.settings.results_dir)]
    spent = promised = 0.0
    for attempt in attempts:
        record, spec = attempt.record(), attempt.spec
        spent += spec.run.shape.gpus * record.elapsed_seconds / 3600
        if record.outcome is None:
            most = spec.run.shape.gpus * spec.minutes / 60
            # One that no step is waiting for would hold the rest back for ever, so it counts as spent.
            driven = is_held(attempt.folder.parent / ".lock")
            spent, promised = (spent, promised + most) if driven else (spent + most, promised)
    return spent, promised


def collect_left_behind(plan: Plan, attempts: list[Attempt]) -> None:
    """Complete the records of an earlier plan's jobs that have ended, and name those that have not."""
    for attempt in attempts:
        try:
            job = jobs.find(attempt)
            if job and jobs.is_alive(attempt, job):
                how = f"`scancel {job.id}`" if attempt.spec.on_slurm else f"`kill {job.pid}`"
                log.warning(
                    "warning: job %s (%s) is from an earlier plan; %s ends it", job.id, attempt.folder, how
                )
            else:
                settle(attempt, job, plan.settings)
        except InputError as error:
            log.warning("warning: %s is not collected yet: %s", attempt.folder, error)
