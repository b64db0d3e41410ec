"""The gradient norms and rates that a baseline takes from the probe, for a trainer that logs neither."""

from dataclasses import replace

import pytest

from seatrial.checks.probed_curves import probed_curves


@pytest.mark.slow
def test_a_summed_loss_shows_in_the_norms_and_a_broken_schedule_in_the_rates(bench):
    plain, summed, collapsing = (
        probed_curves(replace(bench, folder=bench.folder / case).train(case, gpus=1))
        for case in ("plain", "summed_loss", "rate_collapses")
    )
    assert (summed.tensors, summed.lr) == (plain.tensors, plain.lr)
    assert summed.grad_norm[1] > 2 * plain.grad_norm[1] > 0
    assert collapsing.grad_norm[1] == plain.grad_norm[1]
    assert collapsing.lr[10] == 0 < plain.lr[10]
