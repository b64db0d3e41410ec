"""What a bisect concludes from made-up trainings: which run it takes, what it repeats, when it refuses."""

import math
import random
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from seatrial.checks.curves import LOSS
from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.plan.matrix import load_plan
from seatrial.refs.commits import Commit
from seatrial.releases.bisect.bisection import Bisection
from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.releases.bisect.symptoms import Outcome
from seatrial.releases.commits import CLUSTER_FAULT, NOT_AVAILABLE
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import MetricCurve
from seatrial.runs.verdict import CheckResult
from tests.checks.made_up_traces import trace
from tests.report.reports import run as row
from tests.support.project import ROOT

LAST = 16
BOUND = math.log2(LAST) + 2


class MadeUpTester:
    """`behaviour` is given a commit's number and a run's name, and says how a training goes."""

    def __init__(self, behaviour):
        self.behaviour, self.done, self.clock = behaviour, {}, count()

    trainings = property(lambda self: sum(map(len, self.done.values())))

    def tried_before(self, run):
        return set()

    def stored(self, commit, runs):
        return []

    def train(self, commits, runs, variant=None):
        for commit in commits:
            for run in runs:
                own = self.done.setdefault((commit, run.name), {})
                if variant not in own:
                    own[variant] = (self.behaviour(int(commit), run.name), next(self.clock))
        return [self.outcome(commit, runs[-1], variant) for commit in commits]

    def outcome(self, commit, run, variant):
        trainings = self.done[commit, run.name]
        facts, when = trainings[variant]
        repeats = [] if variant else [each for name, each in trainings.items() if "repeat" in str(name)]
        spec = SimpleNamespace(created_at=when, token=when)
        state = SimpleNamespace(
            checks=facts.get("checks", []), attempts=[SimpleNamespace(spec=spec, folder="")]
        )
        outcome = Outcome(commit, facts.get("cause"), "", [facts.get("error", "")], state)
        rows = [
            row(
                step_seconds=each.get("seconds", 1),
                loss_curve=each.get("loss", curve()),
                trace=each.get("trace"),
                **scored(each),
            )
            for each in (facts, *(each for each, _ in repeats))
        ]
        noise = {"loss": LOSS.distance(rows[-1].loss_curve, rows[0].loss_curve)}
        known = Repeatability(
            trainings=len(rows), noise=noise, step_seconds=[each.step_seconds for each in rows]
        )
        vars(outcome)["result"] = rows[0].model_copy(update={"repeatability": known if repeats else None})
        return outcome


def scored(training):
    if "score" not in training:
        return {}
    return {"metric_curves": {"score": MetricCurve(values={10: training["score"]}, better="higher")}}


def curve(factor=1, spread=0, chance=random):
    return {step: round(factor * chance.gauss(1, spread) * 3.1 / step, 5) for step in range(1, 11)}


def bisect(behaviour, **values):
    recipe = {"recipe": str(ROOT / "tests/support/toy.yaml"), "experiments": "E1"}
    plan, tester = (
        load_plan(Sources(values=recipe | values, with_default_file=False)),
        MadeUpTester(behaviour),
    )
    commits = {
        str(n): Commit(id=str(n), parents=[str(n - 1)], author="", date="", subject="")
        for n in range(LAST, 0, -1)
    }
    return Bisection(plan, CommitRange("0", str(LAST), commits, Path()), tester, ways=1).run(), tester


def crash(error="ValueError: bad value 7 in /a/b.py"):
    return {"cause": "exception", "error": error}


@pytest.mark.parametrize("culprit", [1, 8, 11, LAST])
def test_a_change_in_a_trainer_that_repeats_exactly_needs_no_confirmation(culprit):
    answer, _ = bisect(lambda n, run: {"loss": curve(1.01)} if n >= culprit else {})
    assert (answer.first_bad, answer.cause) == (str(culprit), "regression")
    assert answer.trainings <= BOUND


@pytest.mark.parametrize("culprit", [1, 8, 11, LAST])
def test_a_crash_is_confirmed_at_the_culprit_and_its_parent(culprit):
    answer, tester = bisect(lambda n, run: crash() if n >= culprit else {})
    assert (answer.first_bad, answer.cause, answer.flaky) == (str(culprit), "exception", {})
    repeated = {int(commit) for (commit, _), trainings in tester.done.items() if len(trainings) > 1}
    assert (repeated, answer.trainings) == ({culprit - 1, culprit}, BOUND + 2)


def test_a_metric_is_followed_past_commits_that_change_the_loss_or_improve_it():
    def behaviour(n, run):
        return {"loss": curve(1.2 if n >= 3 else 1), "score": 0.6 if n >= 11 else 0.9 if n >= 5 else 0.8}

    answer, _ = bisect(behaviour)
    assert (answer.first_bad, answer.cause) == ("11", "regression")
    assert "`score` at step 10 is 0.6" in answer.evidence[0]


def with_one_flake(at, usual, flake):
    """The first training of one commit goes otherwise than usual."""
    flakes = {at: flake}
    return lambda n, run: flakes.pop(n) if n in flakes else usual(n)


@pytest.mark.parametrize("culprit", [9, 11, 14])
@pytest.mark.parametrize("fault", [crash(), {"loss": curve(1.3)}])
def test_a_failure_that_strikes_a_good_commit_once_does_not_decide(culprit, fault):
    flake = fault if "cause" in fault else {"loss": curve(1.4)}
    answer, _ = bisect(with_one_flake(8, lambda n: fault if n >= culprit else {}, flake))
    assert (answer.first_bad, list(answer.flaky)) == (str(culprit), ["8"])


@pytest.mark.parametrize("culprit", [3, 7, 8])
def test_a_bad_commit_that_passes_once_does_not_decide(culprit):
    answer, _ = bisect(with_one_flake(8, lambda n: crash() if n >= culprit else {}, {}))
    assert (answer.first_bad, list(answer.flaky)) == (str(culprit), ["8"])


def test_a_bad_ref_that_failed_only_once_is_called_flaky():
    answer, _ = bisect(with_one_flake(LAST, lambda n: {}, crash()))
    assert (answer.first_bad, len(answer.candidates), list(answer.flaky)) == (None, LAST, [str(LAST)])
    assert answer.stopped == "The failure is flaky: the bad ref failed this way in 1 of 3 trainings."


def test_a_failure_that_any_commit_may_have_is_seldom_blamed_on_one():
    def coin_tosses(seed):
        chance, first = random.Random(seed), {0: {}, LAST: crash()}
        return lambda n, run: first.pop(n) if n in first else crash() if chance.random() < 0.3 else {}

    answers = [bisect(coin_tosses(seed))[0] for seed in range(40)]
    assert sum(answer.first_bad is None and "flaky" in answer.stopped for answer in answers) >= 28


def test_a_commit_that_cannot_be_checked_out_is_never_the_answer():
    answer, _ = bisect(lambda n, run: {"cause": NOT_AVAILABLE} if n > 5 else {})
    assert (answer.first_bad, "cannot be checked out" in answer.stopped) == (None, True)


def test_another_exception_is_skipped_and_the_same_one_with_other_numbers_is_not():
    other = {8: crash("ValueError: no such layer"), 9: {"cause": "hang"}}
    answer, _ = bisect(
        lambda n, run: other.get(n) or (crash(f"ValueError: bad {n} in /{n}/b.py") if n > 11 else {})
    )
    assert (answer.first_bad, "8" in answer.skipped) == ("12", True)


def test_a_skipped_commit_just_before_the_bad_ones_leaves_candidates():
    answer, _ = bisect(lambda n, run: {"cause": "hang"} if n == 5 else crash() if n > 5 else {})
    assert (answer.first_bad, answer.candidates, answer.skipped) == (None, ["6", "5"], ["5"])


def test_a_failed_check_counts_behind_another_and_one_that_was_not_measured_is_skipped():
    def behaviour(n, run):
        status = "not_measured" if n == 8 else "fail" if n >= 4 else "pass"
        checks = [CheckResult(name="data", status=status, detail="", cause="duplicate_data")]
        cause = "no_update" if 5 <= n <= 7 else "duplicate_data"
        return {"checks": checks, "cause": cause if status == "fail" else None}

    answer, _ = bisect(behaviour)
    assert (answer.first_bad, answer.cause, answer.skipped) == ("4", "duplicate_data", ["8"])


def test_the_cheapest_run_that_fails_is_the_only_one_that_is_searched():
    fails = ("E2-2gpu", "E1-4gpu")
    answer, tester = bisect(
        lambda n, run: crash() if n > 2 and run in fails else {}, experiments=[], gpus=[1, 2, 4]
    )
    assert answer.first_bad == "3"
    assert {run for commit, run in tester.done if commit != str(LAST)} == {"E2-2gpu"}


def test_a_harmless_change_of_arithmetic_is_not_blamed_for_a_later_bug():
    assert (
        bisect(lambda n, run: {"loss": curve(1.3 if n >= 12 else 1.002 if n >= 3 else 1)})[0].first_bad
        == "12"
    )


def test_a_noisy_trainers_regression_is_found_and_its_noise_is_not_taken_for_one():
    chance = random.Random(0)
    assert bisect(lambda n, run: {"loss": curve(1.5 if n >= 6 else 1, 0.01, chance)})[0].first_bad == "6"
    with pytest.raises(InputError, match="passes, with no regression"):
        bisect(lambda n, run: {"loss": curve(1, 0.1, chance)})


def test_a_commit_that_was_slow_by_chance_is_cleared_by_its_repeat():
    delays = {4: 1}
    answer, _ = bisect(lambda n, run: {"seconds": 2 if n >= 7 else 1 + delays.pop(n, 0)})
    assert (answer.first_bad, answer.cause, delays) == ("7", "regression", {})
    delays = {LAST: 1}
    with pytest.raises(InputError, match="passes, with no regression"):
        bisect(lambda n, run: {"seconds": 1 + delays.pop(n, 0)})


@pytest.mark.parametrize(
    ("behaviour", "words"),
    [({}, "bad ref .* passes"), (crash(), "good ref .* fails E1 on 1 GPU with exception")],
)
def test_ends_that_are_not_as_named_are_refused_after_two_trainings(behaviour, words):
    trained = []
    with pytest.raises(InputError, match=words):
        bisect(lambda n, run: trained.append(n) or behaviour)
    assert trained == [LAST, 0]


def test_a_cluster_that_spoils_every_commit_stops_the_search_and_blames_none():
    answer, _ = bisect(lambda n, run: crash() if n == LAST else {"cause": CLUSTER_FAULT} if n else {})
    assert (answer.first_bad, len(answer.candidates), answer.trainings) == (None, LAST, 4)
    assert "The cluster failed every try" in answer.stopped


@pytest.mark.parametrize("loss", [curve(), curve(1.2)])
def test_the_answer_says_where_the_commit_parts_from_its_parent_even_if_the_curves_agree(loss):
    good, bad = {"trace": trace().packed()}, {"trace": trace(wrong_layer="b", off=0.2).packed(), "loss": loss}
    answer, _ = bisect(lambda commit, _: bad if commit >= 11 else good)
    assert (answer.first_bad, answer.divergence.against, answer.divergence.where) == ("11", "its parent", "b")
    assert "\n".join(answer.evidence).count("forward: b differs") == 1
