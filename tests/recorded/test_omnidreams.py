"""OmniDreams at cd85f39 by the shipped recipe, with tiny random weights on CPU ranks."""

from tests.recorded.recordings import judge, statuses


def detail(run, name):
    return next(check.detail for check in run.checks if check.name == name)


def test_context_parallel_groups_and_their_hybrid_twin_raise_no_alarm(tmp_path):
    run = judge("omnidreams-e1", tmp_path)["E1-4gpu"]
    assert run.judgement.verdict == "PASS"
    assert {statuses(run)[check] for check in ("checkpoint", "updates", "data", "start", "twins")} == {"pass"}
    assert "The 2 data-parallel groups" in detail(run, "data")
    assert "of 50 trained tensors changed" in detail(run, "updates"), "the text encoder is not trained"


def test_a_generator_and_a_critic_that_take_turns_are_both_measured(tmp_path):
    run = judge("omnidreams-e3", tmp_path)["E3-2gpu"]
    assert {name for name, status in statuses(run).items() if status != "pass"} == {"resume"}
    assert statuses(run)["resume"] == "note", "it does not save its place in the data"
    for check in ("updates", "resume", "start"):
        assert "100 of 100 trained tensors" in detail(run, check)
