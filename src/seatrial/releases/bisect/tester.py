"""Taking commits to a result that says something about them, whatever the cluster does meanwhile."""

import re
from contextlib import suppress

from seatrial.plan.matrix import Plan, Run
from seatrial.plan.variations import at_commit, only
from seatrial.releases.bisect.symptoms import Outcome
from seatrial.releases.command_log import events
from seatrial.releases.commits import CLUSTER_FAULT, CommitTrainer, UnfitCommitError
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.state import RunState
from seatrial.validation.retries import (
    is_inconclusive,
    plain_reason,
    request_retry,
    tries_for_a_conclusion,
    why_given_up,
)


class StoppedError(Exception):
    """The search cannot go on in this command. What it has trained is kept."""


class CommitTester:
    """Trains commits, and trains them again after a fault of the cluster.

    Each method takes the runs to train at a commit. The last of them is the one that counts.
    """

    def __init__(self, plan: Plan, trainer: CommitTrainer) -> None:
        self.plan, self.trainer = plan, trainer
        self._lost: set[Attempt] = set()

    @property
    def trainings(self) -> int:
        """The number of this command's trainings, without those that were lost to a fault of the cluster."""
        trained = (each for each in self.trainer.submitted if each.record().outcome == "trained")
        return sum(each not in self._lost for each in trained)

    def _plan(self, commit: str, runs: list[Run], variant: str | None = None) -> Plan:
        return only(at_commit(self.plan, commit), *runs, variant=variant)

    def tried_before(self, run: Run) -> set[str]:
        """Return the commits that have an attempt at this run, with whatever other inputs."""
        attempts = attempts_in(run_folder(self.plan.settings.results_dir, run.name))
        return {attempt.spec.release_label.split()[0] for attempt in attempts}

    def stored(self, commit: str, runs: list[Run]) -> list[RunState]:
        """Return the runs that need no new job: those with a result that counts, and those under way."""
        try:
            states = self.trainer.validation_of(self._plan(commit, runs)).planned
        except UnfitCommitError:
            return []
        return [state for state in states if state.action != "train" and not is_inconclusive(state)]

    def build(self, commit: str, runs: list[Run], variant: str | None = None) -> Outcome:
        """Take a commit as far as the queue."""
        try:
            self.trainer.prepare(self._plan(commit, runs, variant))
        except UnfitCommitError as error:
            first, *rest = str(error).splitlines()
            summary = f"{first.partition('. ')[0].rstrip('.')}: {rest[-1].strip()}" if rest else first
            return Outcome(commit, _cause_of(error), summary, [line.strip() for line in [first, *rest]])
        return Outcome(commit, None, "It builds, and passes preflight.")

    def train(self, commits: list[str], runs: list[Run], variant: str | None = None) -> list[Outcome]:
        """Return an outcome for each commit. Those that the command may not train are left out.

        Raises StoppedError if that leaves none.
        """
        outcomes, refusals, waiting = dict[str, Outcome](), list[str](), commits
        for _ in range(tries_for_a_conclusion(self.plan.settings)):
            built = {commit: self._build_anew(commit, runs, variant) for commit in waiting}
            outcomes |= built
            plans = {each: self._plan(each, runs, variant) for each in waiting if built[each].cause is None}
            validations = self.trainer.train(*plans.values()) if plans else []
            for commit, validation in zip(plans, validations, strict=True):
                if refused := next(filter(None, map(why_given_up, validation.planned)), None):
                    refusals.append(f"{commit[:12]} was not trained: {refused.rstrip('.')}.")
                    del outcomes[commit]
                else:
                    outcomes[commit] = self._outcome(commit, validation.planned)
            waiting = [each for each in waiting if each in outcomes and outcomes[each].cause == CLUSTER_FAULT]
            for commit in waiting:
                events.info("fault %s: not the commit's doing: %s", commit[:12], outcomes[commit].summary)
        if not outcomes:
            raise StoppedError(refusals[-1])
        return list(outcomes.values())

    def _build_anew(self, commit: str, runs: list[Run], variant: str | None) -> Outcome:
        """Like `build`, but first make the runs due again whose stored result is inconclusive."""
        with suppress(UnfitCommitError):  # `build` meets the same error
            for state in self.trainer.validation_of(self._plan(commit, runs, variant)).planned:
                if is_inconclusive(state):
                    request_retry(state)
        return self.build(commit, runs, variant)

    def _outcome(self, commit: str, states: list[RunState]) -> Outcome:
        if lost := [state for state in states if state.pending or is_inconclusive(state)]:
            self._lost |= {state.attempts[-1] for state in lost}
            return Outcome(commit, CLUSTER_FAULT, plain_reason(lost[0]))
        return outcome_of(commit, states[-1])


def outcome_of(commit: str, state: RunState) -> Outcome:
    """Return a finished run as an outcome, with paths as they are in the repository."""
    assert state.judgement
    checkout = f"{state.plan.refs.checkout(commit).top}/"
    summary, *evidence = (line.replace(checkout, "") for line in [state.reason, *state.judgement.evidence])
    return Outcome(commit, state.judgement.cause, summary, evidence, state)


def _cause_of(error: UnfitCommitError) -> str:
    """Return the cause of a failed preflight. A check of the config may fail before it has read any."""
    raised = re.findall(r"^ +(?:\w+\.)*(\w+Error)\b", str(error), re.MULTILINE)
    if error.cause != "config_error" or not raised or "Config" in raised[-1]:
        return error.cause
    return "import_error" if raised[-1] in ("ImportError", "ModuleNotFoundError") else "exception"
