"""A bisect from start to end: its two ends, the run that tells them apart, and the search between them."""

from dataclasses import dataclass, field

from seatrial.checks.regression import mostly_equal, was_timed_twice
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.plan.matrix import CONFIRMATION, Plan, Run
from seatrial.plan.variations import REPEAT
from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.releases.bisect.confirmation import Confirmation, UnprovedError
from seatrial.releases.bisect.proof import Tally
from seatrial.releases.bisect.search import Search
from seatrial.releases.bisect.symptoms import (
    CurveChange,
    MetricChange,
    Outcome,
    SameFailure,
    Slowdown,
    Symptom,
    regressions,
)
from seatrial.releases.bisect.tester import CommitTester, StoppedError, outcome_of
from seatrial.releases.bisect.trace_change import TraceChange, divergence_between
from seatrial.releases.command_log import events
from seatrial.releases.commits import CLUSTER_FAULT, NOT_AVAILABLE
from seatrial.runs.divergence import Divergence
from seatrial.text import counted

_LONGEST_REASON = 160


@dataclass(frozen=True)
class Answer:
    candidates: list[str]
    """The commits that may be the first bad one, newest first."""
    cause: str | None
    skipped: list[str]
    trainings: int
    stopped: str | None = None
    """Why the search names no commit, if that is not for the skipped ones."""
    evidence: list[str] = field(default_factory=list)
    flaky: dict[str, Tally] = field(default_factory=dict)
    """The commits that showed the failure in some trainings and not in others."""
    divergence: Divergence | None = None
    """Where the first bad commit's training parts from its parent's."""

    @property
    def first_bad(self) -> str | None:
        return self.candidates[0] if len(self.candidates) == 1 and not self.stopped else None


class Bisection:
    """Finds how the bad ref fails, searches for the first commit that fails so, and confirms it."""

    def __init__(self, plan: Plan, between: CommitRange, tester: CommitTester, ways: int) -> None:
        self.plan, self.range, self.tester, self.ways = plan, between, tester, ways
        self.rule = plan.settings.baseline or Tolerances()
        self.search = Search(between.parents)
        self.runs: list[Run] = []
        """What is trained at each commit. The last is the one that counts."""
        self.symptom: Symptom | None = None
        self.tried: dict[str, Outcome] = {}
        """The first training of each commit that was tried with `runs`, both ends included."""
        self.tried_again: dict[str, list[Outcome]] = {}
        """The later trainings of a commit."""
        self._is_noisy = False

    def run(self) -> Answer:
        try:
            self._find_symptom()
            self._narrow()
        except StoppedError as error:
            return self._answer(f"{error} The same command goes on from here.")
        except UnprovedError as error:
            # A commit may have passed by luck, so only the failures narrow the range.
            failed = [each for each in self._between_the_ends() if self._confirmation.tally(each).bad]
            self.search.marks = dict.fromkeys(failed, "bad")
            return self._answer(str(error))
        return self._answer(None)

    def _answer(self, stopped: str | None) -> Answer:
        candidates, evidence, divergence = self.search.candidates, [], None
        if self.symptom and not stopped:
            trainings = self._confirmation.trainings(candidates[0])
            outcome = trainings[self._confirmation.tally(candidates[0]).marks.index("bad")]
            why = self.symptom.find_in(outcome).why
            evidence = [
                f"{self.runs[-1].title}: {why}",
                *(f"  {line}" for line in outcome.evidence if line != why),
            ]
            parents = [self.tried[each] for each in self.range.parents[candidates[0]] if each in self.tried]
            divergence = divergence_between(outcome, parents[0] if parents else None, "its parent")
            evidence += [divergence.sentence] if divergence and divergence.detail not in why else []
            evidence += [f"Logs: {outcome.state.attempts[-1].folder}"] if outcome.state else []
        skipped = [commit for commit, mark in self.search.marks.items() if mark == "skip"]
        cause, flaky = (self.symptom.cause, self._confirmation.flaky) if self.symptom else (None, {})
        return Answer(candidates, cause, skipped, self.tester.trainings, stopped, evidence, flaky, divergence)

    def _runs_to_try(self) -> list[Run]:
        """Return the runs to try the bad commit with: those up to a stored failure, and then the cheapest."""
        runs = sorted(self.plan.runs, key=lambda run: (run.shape.gpus, run.floor))
        stored = self.tester.stored(self.range.bad, runs)
        failed = next((state.run for state in stored if state.judgement and not state.passed), None)
        first = self._with_smaller_shapes(failed) if failed else []
        return first + [run for run in runs if run not in first]

    def _with_smaller_shapes(self, last: Run) -> list[Run]:
        own = (run for run in self.plan.runs if run.experiment == last.experiment)
        return [run for run in own if run.shape.gpus <= last.shape.gpus]

    def _say_the_cost(self, runs: list[Run]) -> None:
        plan, count = self.plan, len(self.range.commits)
        tries = self.search.most_tries(self.ways) + 2  # with the culprit and its parent again
        trainings = tries + 2  # with the two ends
        hours = list(map(plan.most_gpu_hours, runs))
        events.info(
            f"{counted(count, 'commit')} to search: at most {trainings} trainings of {runs[0].title} "
            f"({trainings * hours[0]:,.1f} GPU-hours), plus any skipped or repeated."
        )
        if len(runs) > 1:
            most = 2 * sum(hours) + tries * max(hours)
            events.info(
                f"If the bad ref passes that, {len(runs) - 1} more may be tried: {most:,.1f} GPU-hours."
            )
        if cap := plan.settings.max_gpu_hours:
            events.info(f"`max_gpu_hours` stops it at {cap:g}.")

    def _find_symptom(self) -> None:
        good, bad, runs = self.range.good, self.range.bad, self._runs_to_try()
        self._say_the_cost(runs)
        if self.ways > 1:
            self.tester.train([bad, good], runs[:1])
        for run in runs:
            self.runs, self.tried = self._with_smaller_shapes(run), {}
            if (outcome := self._try_end(bad)).cause:
                self._drop_needless_shapes(outcome)
                self.symptom = SameFailure(outcome)
                self._say("bad", outcome, f"{run.title}: {outcome.summary}")
                return self._confirm_good()
            events.info("pass  %s: %s", bad[:12], run.title)
        for run in runs:
            self.runs, self.tried = [run], {}
            self._try_end(bad)
            self._confirm_good()
            if symptom := self._confirmed_regression():
                self.symptom = symptom
                self._say("bad", self.tried[bad], f"{run.title}: {symptom.find_in(self.tried[bad]).why}")
                return None
        raise self._nothing_to_find()

    def _nothing_to_find(self) -> InputError:
        return InputError(
            f"The bad ref ({self.range.bad[:12]}) passes, with no regression against the good one, in "
            f"{', '.join(run.name for run in self.plan.runs)}. Check the refs, or name the run that shows "
            "the fault with --experiment and --gpus."
        )

    def _drop_needless_shapes(self, outcome: Outcome) -> None:
        """Search with the failing shape alone, unless the failed check compares it with smaller shapes."""
        alone = self.tester.stored(outcome.commit, self.runs[-1:]) if outcome.state else []
        if not alone or outcome_of(outcome.commit, alone[0]).cause == outcome.cause:
            self.runs = self.runs[-1:]

    def _test(self, ids: list[str], variant: str | None = None) -> list[Outcome]:
        """Train commits, or only build them if the bad ref never came to training."""
        if isinstance(self.symptom, SameFailure) and self.symptom.bad.state is None:
            return [self.tester.build(commit, self.runs) for commit in ids]
        return self.tester.train(ids, self.runs, variant)

    def _try(self, ids: list[str]) -> list[Outcome]:
        outcomes = self._test(ids)
        self.tried |= {outcome.commit: outcome for outcome in outcomes}
        return outcomes

    def _try_next(self, ids: list[str]) -> list[Outcome]:
        events.info("try   %s (%d left)", " ".join(each[:12] for each in ids), len(self.search.candidates))
        return self._try(ids)

    def _try_end(self, commit: str) -> Outcome:
        (outcome,) = self._try([commit])
        if outcome.cause == CLUSTER_FAULT:
            raise StoppedError(f"The cluster failed every try at {commit[:12]}: {outcome.summary}")
        if outcome.cause == NOT_AVAILABLE:
            raise StoppedError(f"{commit[:12]} cannot be checked out: {outcome.summary}")
        return outcome

    def _confirm_good(self) -> None:
        outcome = self._try_end(self.range.good)
        if outcome.cause:
            raise InputError(
                f"The good ref ({outcome.commit[:12]}) fails {self.runs[-1].title} with {outcome.cause}: "
                f"{outcome.summary.rstrip('.')}. Name a ref that passes it."
            )
        self._say("good", outcome, outcome.summary)

    def _repeat(self, commit: str, variant: str = REPEAT) -> None:
        events.info("again %s: to see whether the difference is noise", commit[:12])
        (repeat,) = self.tester.train([commit], self.runs, variant)
        if repeat.cause:
            raise UnprovedError(
                f"{commit[:12]} is flaky. It passed, and failed when repeated: {repeat.summary}"
            )
        self._try_end(commit)

    def _confirmed_regression(self) -> Symptom | None:
        """Return the plainest regression that is more than noise."""
        good, bad, measured = self.range.good, self.range.bad, set[type]()
        while found := regressions(self.tried[good], self.tried[bad], self.rule):
            first = found[0]
            if type(first) in measured:
                return first
            measured.add(type(first))
            if isinstance(first, Slowdown):
                self._time_again(bad)
            elif isinstance(first, CurveChange) and not self._noise_is_known(first):
                self._is_noisy = True
                self._repeat(good)
            elif isinstance(first, MetricChange) and not first.knows_its_noise:
                self._repeat(good)
        change = TraceChange(self.tried[good], self.tried[bad], self.rule)
        return change if change.is_shown else None

    def _noise_is_known(self, change: CurveChange) -> bool:
        """Tell whether the noise is known without a repeat. The first commits tried may show it."""
        if change.knows_its_noise or mostly_equal(change.bad.result, change.good.result):
            return True
        first = [] if self._is_noisy else self._next()
        return bool(first) and any(map(change.repeats_an_end, self._try_next(first)))

    def _time_again(self, commit: str) -> None:
        """Repeat a slow commit, and the good one too if nothing shows that the machine is still as fast."""
        if not was_timed_twice(self.tried[commit].result):
            self._repeat(commit)
        good, slow = (self.tried[each] for each in (self.range.good, commit))
        assert good.state and slow.state
        timed, spec = good.state.attempts[-1].spec.created_at, slow.state.attempts[-1].spec
        still_slow = Slowdown(good, slow, self.rule).is_shown
        if still_slow and timed < spec.created_at and "good" not in self.search.marks.values():
            self._repeat(good.commit, f"{REPEAT}-{spec.token}")

    def _next(self) -> list[str]:
        """Return the commits to try now: one that costs nothing, if there is any."""
        known = self.tester.tried_before(self.runs[-1])
        while chosen := self.search.next(1, among=known):
            if len(self.tester.stored(chosen[0], self.runs)) == len(self.runs):
                return chosen
            known.discard(chosen[0])
        return self.search.next(self.ways)

    def _narrow(self) -> None:
        """Search until one commit is left and confirmed. A confirmation that disagrees reopens the search."""
        timed_again = {self.range.bad}
        while True:
            self._mark()
            culprit = self.search.candidates[0]
            if chosen := self._next():
                self._try_next(chosen)
            elif isinstance(self.symptom, Slowdown) and culprit not in timed_again:
                timed_again.add(culprit)
                self._time_again(culprit)
                self.symptom = Slowdown(self.tried[self.range.good], self.tried[self.range.bad], self.rule)
                if not self.symptom.is_shown:
                    raise self._nothing_to_find()
            elif commit := self._confirmation.next_commit(self.search.candidates):
                self._confirm(commit)
            else:
                return

    def _between_the_ends(self) -> list[str]:
        return [commit for commit in self.tried if commit not in (self.range.good, self.range.bad)]

    @property
    def _confirmation(self) -> Confirmation:
        assert self.symptom
        return Confirmation(self.range, self.symptom, self.tried, self.tried_again)

    def _mark(self) -> None:
        """Give the search each commit's mark, and announce those that are new or have changed."""
        assert self.symptom
        for commit in self._between_the_ends():
            tally, outcome = self._confirmation.tally(commit), self.tried[commit]
            if self.search.marks.get(commit) != tally.mark:
                self.search.marks[commit] = tally.mark
                why = f"flaky: {tally}" if tally.is_flaky else self.symptom.find_in(outcome).why
                self._say(tally.mark, outcome, why)
        # One such commit may have a fault that only looks like the cluster's.
        lost = [outcome for outcome in self.tried.values() if outcome.cause == CLUSTER_FAULT]
        if len(lost) > 1:
            raise StoppedError(f"The cluster failed every try at {len(lost)} commits: {lost[-1].summary}")

    def _confirm(self, commit: str) -> None:
        if commit not in self.tried:
            self._try_next([commit])
            return
        events.info("again %s: to confirm the answer", commit[:12])
        number = len(self.tried_again.get(commit, [])) + 1
        # A slow commit has been repeated already, to see whether it was slow by chance.
        is_timed = isinstance(self.symptom, Slowdown) and number == 1
        (outcome,) = self._test([commit], REPEAT if is_timed else f"{CONFIRMATION}-{number}")
        if outcome.cause == CLUSTER_FAULT:
            raise StoppedError(f"The cluster failed every try at {commit[:12]}: {outcome.summary}")
        self.tried_again.setdefault(commit, []).append(outcome)

    def _say(self, mark: str, outcome: Outcome, why: str) -> None:
        short = why if len(why) <= _LONGEST_REASON else why[: _LONGEST_REASON - 3] + "..."
        events.info("%-5s %s: %s", mark, outcome.commit[:12], short)
