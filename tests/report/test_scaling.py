import pytest

from seatrial.report.scaling import across_shapes
from tests.report.reports import H100, failed, report, run


def test_throughput_and_efficiency_are_against_the_experiments_smallest_shape():
    large, small, other = across_shapes(
        report(
            run("E1", 32, samples_per_step=32, step_seconds=2.5),
            run("E1", 8, samples_per_step=8, step_seconds=2),
            run("E2", 32, samples_per_step=4),
        )
    ).runs
    assert (small.samples_per_second, large.samples_per_second) == (4, 12.8)
    assert (small.scaling_efficiency, large.scaling_efficiency) == (1, pytest.approx(0.8))
    assert other.scaling_efficiency is None


@pytest.mark.parametrize(
    "smallest", [failed(samples_per_step=8), run(), run(samples_per_step=8, gpu_model="NVIDIA H200")]
)
def test_no_efficiency_against_a_failed_run_an_unknown_batch_or_other_gpus(smallest):
    larger = across_shapes(report(smallest, run(gpus=16, samples_per_step=16))).runs[1]
    assert (larger.samples_per_second, larger.scaling_efficiency) == (16, None)


@pytest.mark.parametrize(
    ("model", "peak"),
    [
        (H100, 989.4),
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H100 NVL", 835.5),
        ("NVIDIA H200", 989.4),
        ("NVIDIA H200 NVL", 835.5),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("NVIDIA A100 80GB PCIe", 312),
        ("NVIDIA H100", None),
        (f"{H100} MIG 1g.10gb", None),
        (f"{H100}, NVIDIA H100 PCIe", None),
        ("NVIDIA RTX A1000", None),
        (None, None),
    ],
)
def test_mfu_needs_the_peak_of_that_very_model(model, peak):
    result = across_shapes(report(run(gpu_model=model, flops_per_step=8 * 600e12, step_seconds=2))).runs[0]
    assert result.mfu == (peak and pytest.approx(300 / peak))


@pytest.mark.parametrize("changes", [{"flops_per_step": None}, {"step_seconds": None}, {"device": "CPU"}])
def test_no_mfu_without_flops_a_step_time_or_gpus(changes):
    assert across_shapes(report(run(**{"flops_per_step": 1e15} | changes))).runs[0].mfu is None


def started(gpus, loss, step=1, **changes):
    return run(gpus=gpus, first_loss=loss, loss_curve={step: loss}, **changes)


def test_first_losses_over_the_same_batch_are_compared_and_the_others_are_not():
    runs = [started(8, 2.0, dp=1), started(16, 1.98, dp=1), started(32, 9.0, dp=4)]
    result = across_shapes(report(*runs))
    assert result.first_losses["E1"] == (
        "First-step losses on 8 GPUs and 16 GPUs (DP 1) agree: they differ by 1.0%. "
        "The other first-step losses are not comparable, as their batches differ (32 GPUs: DP 4)."
    )
    assert result.notes == []


def test_first_losses_that_should_agree_and_do_not_are_a_note():
    result = across_shapes(report(started(8, 2.0, samples_per_step=4), started(16, 1.0, samples_per_step=4)))
    assert result.notes == ["E1: First-step losses on 8 GPUs and 16 GPUs (batch 4) differ by 50.0%."]
    assert result.verdict == "PASS"


@pytest.mark.parametrize("other", [{"samples_per_step": 8}, {"samples_per_step": 4, "step": 10}])
def test_first_losses_of_other_batches_or_steps_are_called_not_comparable(other):
    result = across_shapes(report(started(8, 2.0, samples_per_step=4), started(16, 1.0, **other)))
    assert result.first_losses["E1"].startswith("First-step losses are not comparable")
    assert result.notes == []
