import math

import pytest

from seatrial.checks.resume import ResumeCheck, ResumeFacts
from seatrial.checks.resume_trial import ResumeTrial
from seatrial.probe.ends_schema import pack
from seatrial.probe.schema import BatchNormStatistics, Fingerprints, Save, TrainerState, TraitSeen
from seatrial.probe.trace_schema import PROJECTIONS
from seatrial.runs.probe import Process
from seatrial.runs.trials import Trial
from seatrial.runs.verdict import Judgement
from tests.checks.records import NAMES, assert_concludes, concluded, initial, learning, only, training

SAVED_AT, MOMENTS = 5, (0.1, 0.2, 0.3, 0.4)
CRASH = Judgement(verdict="FAIL", cause="exception", blame="release", summary="RuntimeError.")
FAILS = "resume_mismatch"


def warming_up(updates):
    return [0.01 * (1 + updates)]


def fingerprints(values):
    """Each tensor stands for one number. Its sign shows only in the projections, as an order would."""
    known = {name: value for name, value in values.items() if value is not None}
    numbers = [number for value in known.values() for number in (*[value] * PROJECTIONS, abs(value))]
    count = len(known)
    return Fingerprints(list(known), pack(numbers), [100] * count, ["[100]"] * count, [1] * count)


def state(weight, updates, moments=MOMENTS, **facts):
    weights = fingerprints({name: weight(name, updates) for name in NAMES})
    labels = (f"exp_avg of {name}" for name in NAMES)
    return TrainerState(updates, weights, fingerprints(dict(zip(labels, moments, strict=False))), **facts)


def unbroken_records(saved=None, rates=warming_up, **facts):
    save = [
        state(learning, 0, ()),
        Save(SAVED_AT, SAVED_AT),
        state(learning, SAVED_AT, **saved or {}),
    ]
    return training(batch=lambda step: step, rates=rates, more=save, **facts)


def going_on(name, updates):
    return learning(name, SAVED_AT + updates)


def resumed_records(weight=going_on, restored=None, more=(), **facts):
    usual = {
        "updates": 3,
        "rates": lambda at: warming_up(SAVED_AT + at),
        "batch": lambda step: SAVED_AT + step,
        "loss": lambda step: 2 - (SAVED_AT + step) / 100,
    }
    return training(weight=weight, more=[state(weight, 0, **restored or {}), *more], **usual | facts)


def trial(**facts):
    usual = {"kind": "unchanged", "ending": "trained", "first_step": SAVED_AT + 1, "step": SAVED_AT}
    return Trial(number=1, checkpoint="iter_5", written_ns=0, gpus=1, seconds=1, **usual | facts)


def resumed(started=None, crash=None, run=None, probed=True, **facts):
    ranks = [Process(resumed_records(**facts))] if probed else []
    unbroken = [Process(unbroken_records(**run or {}))]
    return ResumeTrial(trial(**started or {}), ranks, unbroken, first_step_of_run=1, crash=crash)


AFRESH = {"weight": learning, "restored": {"moments": ()}, "started": {"first_step": 1}}
EXTENDED = {"started": {"kind": "extended"}}
CRASHED_AT_ONCE = {"started": {"ending": "crashed", "first_step": None}, "probed": False, "crash": CRASH}
CRASHED_LATER = {"started": {"kind": "extended", "ending": "crashed"}, "crash": CRASH}
OTHER_LOSS = {"loss": lambda _: 3.0}
NEARLY = {"restored": {"moments": (0.1, 0.2, 0.3, 0.401)}}
CASES = {
    "exact": ({}, "pass", "4 weights and 4 tensors of optimizer state are as saved, and the next learning"),
    "afresh": (AFRESH, FAILS, "started again from step 0"),
    "afresh by its log": ({"probed": False, "started": {"first_step": 1}}, FAILS, "from step 0"),
    "one weight as it started": ({"weight": only("d", initial, going_on)}, FAILS, "were saved: d."),
    "one weight replaced": ({"weight": only("d", lambda *_: 7, going_on)}, FAILS, "were saved: d."),
    "one weight nearly saved": (
        {"weight": only("d", lambda *at: going_on(*at) - 0.01, going_on)},
        "note",
        "other",
    ),
    "no optimizer state": ({"restored": {"moments": ()}}, FAILS, "exp_avg of a and 3 more"),
    "other optimizer state": ({"restored": {"moments": (0.1, 0.2, 0.3, 0.9)}}, FAILS, "exp_avg of d."),
    "most weights unread": (
        {"weight": only("a", going_on, lambda *_: None)},
        "not_measured",
        "1 of 4 trained",
    ),
    "fresh batch norms": (
        {
            "run": {"saved": {"statistics": BatchNormStatistics(5, 9)}},
            "restored": {"statistics": BatchNormStatistics(1, 2)},
        },
        FAILS,
        "running statistics",
    ),
    "another learning rate": (
        {"rates": warming_up},
        FAILS,
        "update 6 is 0.01, where the unbroken run had 0.06",
    ),
    "another rate after overflows": (
        {"rates": warming_up, "gradient": lambda *_: math.inf},
        "pass",
        "as saved",
    ),
    "a later stop": (EXTENDED, "pass", "no later learning rates"),
    "a schedule that begins again": (EXTENDED | {"rates": warming_up}, FAILS, "as at the run's start"),
    "a stretched schedule": (
        EXTENDED
        | {"rates": warming_up, "run": {"saved": {"schedulers": [5]}}, "restored": {"schedulers": [5]}},
        "pass",
        "as saved",
    ),
    "a new step counter": ({"started": {"first_step": 1}}, "note", "counter starts again"),
    "other batches": (OTHER_LOSS | {"batch": lambda step: step + 50}, "note", "other batches next"),
    "another random state": (OTHER_LOSS | {"restored": {"random": 1}}, "note", "random state"),
    "another loss": (OTHER_LOSS, "note", "next loss is 3, not 1.95"),
    "a bar that is first drawn at 0": ({"started": {"first_step": 0, "last_step": 8}}, "pass", "as saved"),
    "state in other places": ({"restored": {"moments": (0.1, 0.2, 0.3, -0.4)}}, FAILS, "other places"),
    "another tensor's state": ({"restored": {"moments": (0.2, 0.1, 0.3, 0.4)}}, FAILS, "other places"),
    "state in 16 bits": (
        NEARLY | {"restored": NEARLY["restored"] | {"coarse": ["exp_avg of d"]}},
        "note",
        "lower",
    ),
    "state that is as near, and not for a cast": (NEARLY, FAILS, "exp_avg of d"),
    "no torch": ({"probed": False}, "not_measured", "first logged step 6"),
    "cut short": ({"probed": False, "started": {"ending": "cut_short"}}, "not_measured", "cut short"),
    "a crash": (CRASHED_AT_ONCE, FAILS, "the trainer crashed: RuntimeError."),
    "a crash of the cluster": (
        CRASHED_AT_ONCE | {"crash": CRASH.model_copy(update={"blame": "cluster"})},
        "not_measured",
        "crashed",
    ),
    "a crash past the schedule's end": (
        CRASHED_LATER | {"restored": {"schedulers": [5], "schedule_ended": True}},
        "pass",
        "as saved",
    ),
    "a crash that only speaks of total steps": (
        CRASHED_LATER
        | {"restored": {"schedulers": [5], "schedule_ended": False}}
        | {"crash": CRASH.model_copy(update={"summary": "total steps"})},
        FAILS,
        "crashed",
    ),
    "a crash after a schedule has decayed": (
        CRASHED_LATER | {"restored": {"schedulers": [5]}, "run": {"rates": lambda at: [0.1**at]}},
        "pass",
        "as saved",
    ),
    "another shape": ({"started": {"kind": "resharded"}}, "pass", "on 1 GPU: 4 weights"),
    "lost at another shape": (
        {"started": {"kind": "resharded"}, "weight": only("d", initial, going_on)},
        FAILS,
        "d.",
    ),
    "state lost at another shape": (
        {"started": {"kind": "resharded"}, "restored": {"moments": ()}},
        FAILS,
        "exp_avg",
    ),
}


@pytest.mark.parametrize(("facts", "outcome", "words"), CASES.values(), ids=CASES)
def test_a_trainer_that_should_resume(facts, outcome, words):
    assert_concludes(ResumeCheck, ResumeFacts([resumed(**facts)], should_resume=True), outcome, words)


@pytest.mark.parametrize("printed", ["The folder is not empty.", "Using 4 dataloader workers", "load failed"])
def test_what_a_trainer_prints_before_it_refuses_its_folder_decides_nothing(printed):
    crash = CRASH.model_copy(update={"err_tail": [printed], "summary": printed})
    facts = ResumeFacts([resumed(**CRASHED_AT_ONCE | {"crash": crash})])
    assert_concludes(ResumeCheck, facts, "not_measured", "give `launch.resume`")


def test_without_the_recipes_word_only_a_trainer_that_loads_its_checkpoint_can_fail():
    loads = resumed(**CRASHED_AT_ONCE | {"probed": True, "updates": 0, "more": [TraitSeen("loaded")]})
    assert_concludes(ResumeCheck, ResumeFacts([loads]), FAILS, "crashed")
    assert_concludes(ResumeCheck, ResumeFacts([resumed(**AFRESH)]), "not_measured", "began afresh")


def test_an_inexact_resume_fails_only_where_the_recipe_claims_an_exact_one():
    facts = ResumeFacts([resumed(**OTHER_LOSS)], should_be_exact=True)
    assert_concludes(ResumeCheck, facts, FAILS, "claims an exact resume")


@pytest.mark.parametrize(
    ("facts", "stage", "where"),
    [
        ({"weight": only("d", initial, going_on)}, "weights", "d"),
        ({"restored": {"moments": (0.1, 0.9, 0.3, 0.4)}}, "update", "b"),
        (OTHER_LOSS | {"batch": lambda step: step + 50}, "data", None),
    ],
)
def test_a_finding_says_where_the_resumed_training_parts_from_the_run(facts, stage, where):
    found = concluded(ResumeCheck, ResumeFacts([resumed(**facts)])).report_fields["divergence"]
    assert (found["step"], found["stage"], found["where"]) == (SAVED_AT + 1, stage, where)


def test_a_second_trial_counts_if_the_first_never_trained():
    facts = ResumeFacts([resumed(**CRASHED_AT_ONCE), resumed(**EXTENDED)], should_resume=True)
    assert_concludes(ResumeCheck, facts, "pass", "as saved")


def test_an_extended_run_that_ignored_its_checkpoint_fails():
    assert_concludes(ResumeCheck, ResumeFacts(ignored_when_extended="iter_5"), FAILS, "reach it?")
