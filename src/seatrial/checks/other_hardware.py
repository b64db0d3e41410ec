"""What still compares between a golden file's run and one on other hardware.

Step times do not, nor does the noise that was measured there. Other kernels also draw other random numbers,
so single losses and gradient norms may differ where their mean does not.
"""

from statistics import fmean

from seatrial.checks.curves import LOSS, Curve, change
from seatrial.runs.comparison import Difference
from seatrial.runs.report import RunResult


def without_what_does_not_carry_over(golden: RunResult) -> RunResult:
    """Return the run with its learning rates and its metrics alone."""
    curves: dict[str, Curve] = {"loss_curve": {}, "grad_norm_curve": {}, "probed_grad_norm_curve": {}}
    return golden.model_copy(update={**curves, "step_seconds": None, "repeatability": None})


def mean_loss_difference(new: RunResult, old: RunResult, tolerance: float | None) -> Difference | None:
    """Compare the mean loss over the steps that both runs have, or return None if there are none."""
    steps = sorted(new.loss_curve.keys() & old.loss_curve.keys())
    if not steps:
        return None
    now, before = (fmean(run.loss_curve[step] for step in steps) for run in (new, old))
    moved, allowed = change(now, before), max(tolerance or 0, LOSS.default_tolerance)
    return Difference(
        quantity=LOSS.column,
        value=now,
        baseline_value=before,
        tolerance=allowed,
        beyond=abs(moved) > allowed,
        text=f"The mean loss up to step {steps[-1]} is {now:.5g} against the baseline's {before:.5g} "
        f"({moved:+.1%}; tolerance {allowed * 100:.3g}%).",
    )
