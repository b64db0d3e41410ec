"""Taking commits to a result that says something about them, whatever the cluster does meanwhile."""

import re

from seatrial.plan.matrix import Plan, Run
from seatrial.plan.variations import at_commit, only
from seatrial.refs.checkout import releases_folder
from seatrial.releases.bisect.symptoms import Trial
from seatrial.releases.commits import CLUSTER_FAULT, CommitTrainer, UnfitCommitError, events
from seatrial.runs.attempt import Attempt, RetryRequest, attempts_in, run_folder
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation
from seatrial.workflow.watcher import LEFT_TO_THE_NEXT

TRIES = 3
_NOT_THE_COMMITS = (
    "cancelled",
    "disk_full",
    "release_changed",
    "inputs_changed",
    "seatrial_failed",
    "launcher_failed",
)


class StoppedError(Exception):
    """The search cannot go on in this command. What it has trained is kept."""


class Trials:
    """Each method takes the runs to train at a commit. The last of them is the one that counts."""

    def __init__(self, plan: Plan, trainer: CommitTrainer) -> None:
        self.plan, self.trainer = plan, trainer
        self._spoilt: set[Attempt] = set()

    @property
    def trainings(self) -> int:
        """Those of this command, but for any that the cluster spoilt."""
        trained = (each for each in self.trainer.submitted if each.record().outcome == "trained")
        return sum(each not in self._spoilt for each in trained)

    def _plan(self, commit: str, runs: list[Run], variant: str | None = None) -> Plan:
        return only(at_commit(self.plan, commit), *runs, variant=variant)

    def tried_before(self, run: Run) -> set[str]:
        """Return the commits that have an attempt at this run, with whatever other inputs."""
        attempts = attempts_in(run_folder(self.plan.settings.results_dir, run.name))
        return {attempt.spec.release_label.split()[0] for attempt in attempts}

    def stored(self, commit: str, runs: list[Run]) -> list[RunState]:
        """Return the runs that need no new job: those with a result that counts, and those under way."""
        try:
            states = self.trainer.look(self._plan(commit, runs)).planned
        except UnfitCommitError:
            return []
        return [state for state in states if state.action != "train" and not _is_spoilt(state)]

    def build(self, commit: str, runs: list[Run], variant: str | None = None) -> Trial:
        """Take a commit as far as the queue."""
        try:
            self.trainer.prepare(self._plan(commit, runs, variant))
        except UnfitCommitError as error:
            first, *rest = str(error).splitlines()
            summary = f"{first.partition('. ')[0].rstrip('.')}: {rest[-1].strip()}" if rest else first
            return Trial(commit, _cause_of(error), summary, [line.strip() for line in [first, *rest]])
        return Trial(commit, None, "It builds, and passes preflight.")

    def train(self, commits: list[str], runs: list[Run], variant: str | None = None) -> list[Trial]:
        """Return a trial for each commit. Those that the command may not train are left out.

        Raises StoppedError if that leaves none.
        """
        trials, waiting, stop = dict[str, Trial](), list(commits), ""
        for _ in range(max(TRIES, self.plan.settings.retries + 1)):
            plans = {}
            for commit in waiting:
                for state in self._spoilt_states(self._plan(commit, runs, variant)):
                    RetryRequest().save(state.attempts[-1].retry_file)
                trials[commit] = self.build(commit, runs, variant)
                if trials[commit].cause is None:
                    plans[commit] = self._plan(commit, runs, variant)
            waiting = [commit for commit in waiting if trials[commit].cause == CLUSTER_FAULT]
            for commit in waiting:
                events.info("fault %s: not the commit's doing: %s", commit[:12], trials[commit].summary)
            for commit, look in zip(plans, self.trainer.train(*plans.values()) if plans else [], strict=True):
                if refused := _refusal(look):
                    stop = f"{commit[:12]} was not trained: {refused.rstrip('.')}."
                    del trials[commit]
                elif spoilt := [state for state in look.planned if state.pending or _is_spoilt(state)]:
                    self._spoilt |= {state.attempts[-1] for state in spoilt}
                    events.info("fault %s: not the commit's doing: %s", commit[:12], _why(spoilt[0]))
                    trials[commit] = Trial(commit, CLUSTER_FAULT, _why(spoilt[0]))
                    waiting.append(commit)
                else:
                    trials[commit] = trial_of(commit, look.planned[-1])
            if not waiting:
                break
        if not trials:
            raise StoppedError(stop)
        return list(trials.values())

    def _spoilt_states(self, plan: Plan) -> list[RunState]:
        try:
            return list(filter(_is_spoilt, self.trainer.look(plan).planned))
        except UnfitCommitError:
            return []


def trial_of(commit: str, state: RunState) -> Trial:
    """Return a finished run as a trial, with paths as they are in the repository."""
    assert state.judgement
    checkout = f"{releases_folder(state.inputs.cache) / commit}/"
    summary, *evidence = (line.replace(checkout, "") for line in [state.reason, *state.judgement.evidence])
    return Trial(commit, state.judgement.cause, summary, evidence, state)


def _cause_of(error: UnfitCommitError) -> str:
    """A trainer that is asked to check its config may well fail before it has read any."""
    raised = re.findall(r"^ +(?:\w+\.)*(\w+Error)\b", str(error), re.MULTILINE)
    if error.cause != "config_error" or not raised or "Config" in raised[-1]:
        return error.cause
    return "import_error" if raised[-1] in ("ImportError", "ModuleNotFoundError") else "exception"


def _why(state: RunState) -> str:
    return state.reason.removesuffix(LEFT_TO_THE_NEXT)


def _is_spoilt(state: RunState) -> bool:
    found = state.judgement
    return bool(
        found and found.verdict == "FAIL" and (found.blame == "cluster" or found.cause in _NOT_THE_COMMITS)
    )


def _refusal(look: Validation) -> str | None:
    """Say why a run is not to be tried again: the user cancelled it, or the config does not let it start."""
    for state in (state for state in look.planned if state.pending):
        job_was_lost = (
            state.reason.endswith(LEFT_TO_THE_NEXT) and not state.attempts[-1].interrupt_file.exists()
        )
        if not job_was_lost:
            return _why(state)
    return None
