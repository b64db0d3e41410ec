"""A bisect from start to end: its two ends, the run that tells them apart, and the search between them."""

from dataclasses import dataclass, field
from pathlib import Path

from seatrial.checks.regression import mostly_equal, was_timed_twice
from seatrial.config.outputs import Tolerances
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan, Run
from seatrial.plan.variations import REPEAT
from seatrial.refs.commits import Commit, commits
from seatrial.refs.git import ask_git
from seatrial.releases.bisect.search import Search
from seatrial.releases.bisect.symptoms import CurveChange, Failure, Slowdown, Symptom, Trial, regressions
from seatrial.releases.bisect.trials import StoppedError, Trials, trial_of
from seatrial.releases.commits import CLUSTER_FAULT, events

MOST_COMMITS = 20_000
_LONGEST_REASON = 160


@dataclass(frozen=True)
class Range:
    """The commits that the bad ref has and the good one lacks."""

    good: str
    bad: str
    commits: dict[str, Commit]
    """By id, each before its parents."""
    folder: Path
    """Where git can read them."""

    @classmethod
    def between(cls, plan: Plan, good_ref: str, bad_ref: str) -> "Range":
        repository = plan.refs.repository
        good, bad = repository.resolve(good_ref), repository.resolve(bad_ref)
        if good == bad:
            raise InputError(f"{good_ref} and {bad_ref} are the same commit. Name an earlier one as good.")
        folder = repository.history_of(good, bad)
        found = commits(folder, f"--max-count={MOST_COMMITS + 1}", bad, f"^{good}")
        if repository.shallow_remedy and any(not commit.parents for commit in found):
            raise InputError(f"The history of {bad_ref} is cut short. {repository.shallow_remedy}")
        if (base := ask_git(folder, "merge-base", good, bad)) != good:
            remedy = (
                f"Their common ancestor is {base[:12]}: try it as --good." if base else "They share none."
            )
            raise InputError(
                f"The good ref {good_ref} is not an ancestor of the bad ref {bad_ref}. "
                + ("It comes after it: swap them." if base == bad else repository.shallow_remedy or remedy)
            )
        if len(found) > MOST_COMMITS:
            raise InputError(
                f"Over {MOST_COMMITS:,} commits lie between the two refs. Name a later good one."
            )
        return cls(good, bad, {commit.id: commit for commit in found}, folder)


@dataclass(frozen=True)
class Answer:
    candidates: list[str]
    """The commits that may be the first bad one, newest first."""
    cause: str | None
    skipped: list[str]
    trainings: int
    stopped: str | None = None
    """Why the search did not come to its end."""
    evidence: list[str] = field(default_factory=list)

    @property
    def first_bad(self) -> str | None:
        return self.candidates[0] if len(self.candidates) == 1 and not self.stopped else None


class Bisection:
    def __init__(self, plan: Plan, between: Range, trials: Trials, ways: int) -> None:
        self.plan, self.range, self.trials, self.ways = plan, between, trials, ways
        self.rule = plan.settings.baseline or Tolerances()
        self.search = Search({commit.id: commit.parents for commit in between.commits.values()})
        self.runs: list[Run] = []
        """What is trained at each commit. The last is the one that counts."""
        self.symptom: Symptom | None = None
        self.tried: dict[str, Trial] = {}
        """The commits that were tried with `runs`, both ends included."""
        self._is_noisy = False

    def run(self) -> Answer:
        try:
            self._find_symptom()
            self._narrow()
        except StoppedError as error:
            return self._answer(str(error))
        return self._answer(None)

    def _answer(self, stopped: str | None) -> Answer:
        candidates, evidence = self.search.candidates, []
        if self.symptom and not stopped:
            trial = self.tried[candidates[0]]
            why = self.symptom.find_in(trial).why
            evidence = [
                f"{self.runs[-1].title}: {why}",
                *(f"  {line}" for line in trial.evidence if line != why),
            ]
            evidence += [f"Logs: {trial.state.attempts[-1].folder}"] if trial.state else []
        skipped = [commit for commit, mark in self.search.marks.items() if mark == "skip"]
        cause = self.symptom.cause if self.symptom else None
        return Answer(candidates, cause, skipped, self.trials.trainings, stopped, evidence)

    def _in_order(self) -> list[Run]:
        """Return the runs to try the bad commit with: those up to a stored failure, and then the cheapest."""
        runs = sorted(self.plan.runs, key=lambda run: (run.shape.gpus, run.floor))
        stored = self.trials.stored(self.range.bad, runs)
        failed = next((state.run for state in stored if state.judgement and not state.passed), None)
        first = self._up_to(failed) if failed else []
        return first + [run for run in runs if run not in first]

    def _up_to(self, last: Run) -> list[Run]:
        own = (run for run in self.plan.runs if run.experiment == last.experiment)
        return [run for run in own if run.shape.gpus <= last.shape.gpus]

    def _say_the_cost(self, runs: list[Run]) -> None:
        plan, tries, count = self.plan, self.search.most_tries(self.ways), len(self.range.commits)
        hours = list(map(plan.most_gpu_hours, runs))
        events.info(
            f"{count:,} commit{'s' * (count > 1)} to search: at most {tries + 2} trainings of "
            f"{runs[0].title} ({(tries + 2) * hours[0]:,.1f} GPU-hours), plus any skipped or repeated."
        )
        if len(runs) > 1:
            most = 2 * sum(hours) + tries * max(hours)
            events.info(
                f"If the bad ref passes that, {len(runs) - 1} more may be tried: {most:,.1f} GPU-hours."
            )
        if cap := plan.settings.max_gpu_hours:
            events.info(f"`max_gpu_hours` stops it at {cap:g}.")

    def _find_symptom(self) -> None:
        good, bad, runs = self.range.good, self.range.bad, self._in_order()
        self._say_the_cost(runs)
        if self.ways > 1:
            self.trials.train([bad, good], runs[:1])
        for run in runs:
            self.runs, self.tried = self._up_to(run), {}
            if (trial := self._end(bad)).cause:
                self._keep_only_what_shows(trial)
                self.symptom = Failure(trial)
                self._say("bad", trial, f"{run.title}: {trial.summary}")
                return self._confirm_good()
            events.info("pass  %s: %s", bad[:12], run.title)
        for run in runs:
            self.runs, self.tried = [run], {}
            self._end(bad)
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

    def _keep_only_what_shows(self, trial: Trial) -> None:
        """Drop the smaller shapes, unless it is a check across shapes that fails."""
        alone = self.trials.stored(trial.commit, self.runs[-1:]) if trial.state else []
        if not alone or trial_of(trial.commit, alone[0]).cause == trial.cause:
            self.runs = self.runs[-1:]

    def _try(self, ids: list[str]) -> list[Trial]:
        if isinstance(self.symptom, Failure) and self.symptom.bad.state is None:
            trials = [self.trials.build(commit, self.runs) for commit in ids]
        else:
            trials = self.trials.train(ids, self.runs)
        self.tried |= {trial.commit: trial for trial in trials}
        return trials

    def _try_next(self, ids: list[str]) -> list[Trial]:
        events.info("try   %s (%d left)", " ".join(each[:12] for each in ids), len(self.search.candidates))
        return self._try(ids)

    def _end(self, commit: str) -> Trial:
        (trial,) = self._try([commit])
        if trial.cause == CLUSTER_FAULT:
            raise StoppedError(f"The cluster spoilt every try at {commit[:12]}: {trial.summary}")
        return trial

    def _confirm_good(self) -> None:
        trial = self._end(self.range.good)
        if trial.cause:
            raise InputError(
                f"The good ref ({trial.commit[:12]}) fails {self.runs[-1].title} with {trial.cause}: "
                f"{trial.summary.rstrip('.')}. Name a ref that passes it."
            )
        self._say("good", trial, trial.summary)

    def _repeat(self, commit: str, variant: str = REPEAT) -> None:
        events.info("again %s: to see whether the difference is noise", commit[:12])
        (repeat,) = self.trials.train([commit], self.runs, variant)
        if repeat.cause:
            raise StoppedError(f"{commit[:12]} passed, and then failed when repeated: {repeat.summary}")
        self._end(commit)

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
            elif isinstance(first, CurveChange) and not self._is_exact(first):
                self._is_noisy = True
                self._repeat(good)
        return None

    def _is_exact(self, change: CurveChange) -> bool:
        """Tell, at no further cost, whether the noise is known. The search's first commits may show it."""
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
        known = self.trials.tried_before(self.runs[-1])
        while chosen := self.search.next(1, among=known):
            if len(self.trials.stored(chosen[0], self.runs)) == len(self.runs):
                return chosen
            known.discard(chosen[0])
        return self.search.next(self.ways)

    def _narrow(self) -> None:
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
            else:
                return

    def _mark(self) -> None:
        assert self.symptom
        between = [
            trial for commit, trial in self.tried.items() if commit not in (self.range.good, self.range.bad)
        ]
        for trial in between:
            mark, why = self.symptom.find_in(trial)
            if self.search.marks.get(trial.commit) != mark:
                self.search.marks[trial.commit] = mark
                self._say(mark, trial, why)
        # One such commit may have a fault that only looks like the cluster's.
        if len(spoilt := [trial for trial in between if trial.cause == CLUSTER_FAULT]) > 1:
            raise StoppedError(f"The cluster spoilt every try at {len(spoilt)} commits: {spoilt[-1].summary}")

    def _say(self, mark: str, trial: Trial, why: str) -> None:
        short = why if len(why) <= _LONGEST_REASON else why[: _LONGEST_REASON - 3] + "..."
        events.info("%-5s %s: %s", mark, trial.commit[:12], short)
