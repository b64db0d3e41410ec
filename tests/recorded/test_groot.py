"""GR00T N1.7 at 1a1837f by the shipped recipe, with tiny random weights on two CPU ranks."""

from tests.recorded.recordings import judge, statuses


def test_deepspeeds_zero_2_is_measured_and_raises_no_alarm(tmp_path):
    run = judge("groot", tmp_path)["finetune-2gpu"]
    measured = ("checkpoint", "updates", "replicas", "data", "settings", "start", "loss", "memory")

    assert (run.judgement.verdict, run.judgement.iters) == ("PASS", 200)
    assert {statuses(run)[check] for check in measured} == {"pass"}
