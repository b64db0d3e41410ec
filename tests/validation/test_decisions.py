"""Which runs are due, which are tried again, and which may start."""

import pytest

from seatrial.backends import backend_for
from seatrial.validation import retries
from seatrial.validation.admission import Admission, When, key_of
from tests.validation.results import NAN

LOST = {"out": "step 1 loss 3.0\n", "markers": [], "kind": "node_failure"}


def decide(results, name, under_way=(), withheld=(), watched=(), spent=0):
    validation = results.validation()
    states = validation.by_name
    admission = Admission(
        validation,
        backend_for("local", validation.plan.settings),
        cores=8,
        under_way={key_of(states[other]): states[other] for other in under_way},
        withheld={key_of(states[other]): "refused" for other in withheld},
        watched={key_of(states[name]): list(watched)},
        spent_gpu_hours=spent,
    )
    return admission.decide(states[name])


def test_a_run_is_due_then_submitted_then_done(results):
    assert (results.state().action, results.state().reason) == ("train", "it has never run")
    attempt = results.submit()
    assert results.state().action == "wait"
    results.end(attempt)
    assert (results.state().action, results.state().passed) == ("done", True)


def test_only_storing_writes(results):
    attempt = results.train()
    before = results.stamps()
    validation = results.validation()
    assert (validation.planned[0].passed, results.stamps()) == (True, before)
    validation.store()
    assert (attempt.folder / "verdict.json").exists()


def test_a_failure_stands_until_a_retry_is_asked_for(results):
    results.configure(retries=2)
    attempt = results.train(out=NAN)
    failed = results.state()
    assert (failed.action, retries.is_inconclusive(failed)) == ("done", False)
    retries.request_retry(failed, extend=True)
    assert (results.state().action, results.state().continues) == ("train", attempt)


@pytest.mark.parametrize("allowed", [0, 2])
def test_a_lost_job_is_tried_again_as_often_as_the_config_allows(results, allowed):
    results.configure(retries=allowed)
    while results.state().action == "train":
        results.train(**LOST)
    lost = results.state()
    assert (len(lost.attempts), lost.judgement.cause) == (1 + allowed, "node_failure")
    assert retries.is_inconclusive(lost)


def test_a_job_that_ended_untrained_is_left_to_the_next_command(results):
    attempt = results.train(out="", kind="failed", outcome="never_started", reason="no such account")
    assert decide(results, "E1-1gpu", watched=[attempt]).startswith("no such account; the next `report`")
    assert decide(results, "E1-1gpu") is When.NOW


def test_a_node_that_fails_before_the_trainer_starts_uses_up_a_retry(results):
    results.configure(retries=1)
    unstarted = {"out": "", "kind": "node_failure", "outcome": "never_started", "reason": "a node failed"}
    watched = [results.train(**unstarted)]
    assert decide(results, "E1-1gpu", watched=watched) is When.NOW
    watched.append(results.train(**unstarted))
    assert decide(results, "E1-1gpu", watched=watched).startswith("a node failed")


def test_a_larger_shape_waits_for_the_smallest_and_is_held_back_if_that_fails(results):
    results.configure(gpus=[1, 2], experiments=["E1", "E2"])
    assert "waits until E1 on 1 GPU" in results.state("E1-2gpu").reason
    assert decide(results, "E1-2gpu") is When.LATER
    assert decide(results, "E1-2gpu", withheld=["E1-1gpu"]).startswith("held back by the ladder")
    results.train("E1-1gpu", out=NAN)
    results.train("E2-1gpu")
    assert (results.state("E1-2gpu").action, decide(results, "E2-2gpu")) == ("blocked", When.NOW)
    results.configure(ladder=False)
    assert decide(results, "E1-2gpu") is When.NOW


@pytest.mark.parametrize(
    ("limits", "expected"),
    [({}, When.NOW), ({"max_gpus_at_once": 1}, When.LATER), ({"max_gpu_hours": 1.5}, When.LATER)],
)
def test_a_run_waits_while_those_under_way_take_up_a_limit(results, limits, expected):
    results.configure(experiments=["E1", "E2"], time=60, **limits)
    assert decide(results, "E2-1gpu", under_way=["E1-1gpu"]) is expected


def test_a_run_that_could_overspend_the_budget_is_refused(results):
    results.configure(time=60, max_gpu_hours=1.5)
    assert decide(results, "E1-1gpu", spent=0.5) is When.NOW
    assert "`max_gpu_hours` (1.5)" in decide(results, "E1-1gpu", spent=0.6)
