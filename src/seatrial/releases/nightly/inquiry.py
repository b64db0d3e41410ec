"""Looking into a new failure: whether it comes again, and which commit brought it."""

from dataclasses import dataclass

from seatrial.errors import InputError
from seatrial.plan.matrix import CONFIRMATION, Plan, Run
from seatrial.releases.bisect.bisection import Answer, Bisection
from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.releases.bisect.symptoms import SameFailure
from seatrial.releases.bisect.tester import CommitTester, StoppedError, outcome_of
from seatrial.releases.command_log import events
from seatrial.releases.commits import CommitTrainer
from seatrial.releases.nightly.records import Failure
from seatrial.text import counted
from seatrial.validation.retries import request_retry


@dataclass(frozen=True)
class Inquiry:
    """`plan` has the failed run last, after its smaller shapes, and the budget as its `max_gpu_hours`."""

    plan: Plan
    trainer: CommitTrainer
    commit: str

    @classmethod
    def of(cls, run: Run, plan: Plan, trainer: CommitTrainer, most_gpu_hours: float) -> "Inquiry":
        settings = plan.settings.model_copy(update={"max_gpu_hours": most_gpu_hours})
        own = [each for each in plan.runs if each.experiment == run.experiment]
        runs = [each for each in own if each.shape.gpus <= run.shape.gpus]
        narrowed = plan.model_copy(update={"settings": settings, "runs": runs})
        return cls(narrowed, trainer, str(plan.settings.release_ref))

    def passes_when_repeated(self, cause: str) -> bool:
        """Train the failed run again, as the run with which a bisect would confirm it anyway."""
        tester, runs = CommitTester(self.plan, self.trainer), self.plan.runs
        # A check that compares shapes fails only beside the smaller ones.
        for needed in (runs[-1:], runs):
            stored = tester.stored(self.commit, needed)
            if len(stored) == len(needed) and (first := outcome_of(self.commit, stored[-1])).cause == cause:
                events.info("again %s: to see whether %s is flaky", self.commit[:12], runs[-1].name)
                try:
                    (repeat,) = tester.train([self.commit], needed, f"{CONFIRMATION}-1")
                except StoppedError:
                    return False
                return repeat.cause is None and SameFailure(first).find_in(repeat).mark == "good"
        return False  # a regression needs the baseline, which has repeats of its own

    def forget_flake(self, commit: str) -> None:
        """Make a commit's flaky failure due again, so that a bisect need not skip the commit, or blame it."""
        for state in CommitTester(self.plan, self.trainer).stored(commit, self.plan.runs[-1:]):
            if state.judgement and not state.passed:
                request_retry(state)

    def bisected(self, failure: Failure, good: str | None) -> Failure:
        """Return the failure with its culprit, or with the reason why none is named."""
        if good is None:
            return _with_finding(failure, "It has passed on no earlier night, so there is nothing to bisect.")
        if good == self.commit:
            return _with_finding(failure, "It has passed at this very commit, so other inputs have changed.")
        try:
            between = CommitRange.between(self.plan, good, self.commit)
            answer = Bisection(self.plan, between, CommitTester(self.plan, self.trainer), ways=1).run()
        except InputError as error:  # the branch was rewritten, or the good commit fails today
            return _with_finding(failure, f"No commit is named. {error}")
        if answer.first_bad is None:
            unsure = _with_finding(failure, _without_culprit(answer, good, self.commit))
            return unsure.model_copy(update={"flaky": self.commit in answer.flaky})
        culprit = between.commits[answer.first_bad]
        finding = f"The first bad commit is {culprit.title}, by {culprit.author}."
        return failure.model_copy(update={"culprit": culprit.id, "finding": finding})


def _with_finding(failure: Failure, finding: str) -> Failure:
    return failure.model_copy(update={"finding": finding})


def _without_culprit(answer: Answer, good: str, bad: str) -> str:
    left = counted(len(answer.candidates), "commit")
    command = f"seatrial bisect --good {good[:12]} --bad {bad[:12]}"
    why = answer.stopped or "Commits that had to be skipped hide it."
    return f"No commit is named: it is among {left}. `{command}` goes on from here. {why}"
