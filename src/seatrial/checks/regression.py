"""How one run differs from another, and whether that is more than the trainer's own noise."""

from collections.abc import Callable
from decimal import Decimal

from seatrial.checks.curves import LOSS, QUANTITIES, Curve, Quantity, Tolerance, change, from_noise
from seatrial.checks.metric_changes import metric_differences
from seatrial.checks.other_hardware import mean_loss_difference, without_what_does_not_carry_over
from seatrial.checks.traces.between_runs import with_traces
from seatrial.config.outputs import Tolerances
from seatrial.runs.comparison import Comparison, Difference
from seatrial.runs.golden import GoldenRun
from seatrial.runs.report import RunResult

STEP_TIME = "step_seconds"
_ROUNDING = 1e-9
"""Added to each tolerance, so that a difference of exactly the tolerance is within it in floating point."""
_COARSE_SECONDS = 0.01
"""The last digit of the step times in many logs."""
_NOISE_UNKNOWN = (
    "The curves differ a little, which may be noise or a bug. A repeat would tell: `baseline.gate` or "
    "`seatrial retry` makes one."
)


def compare(new: RunResult, old: RunResult | None, rule: Tolerances) -> Comparison:
    """Compare a run whose logs passed with the baseline's run of the same experiment and shape."""
    if old is None:
        return not_compared("the baseline has no run of this experiment at this shape")
    if is_golden_of_other_hardware(new, old) and _shape(new) == _shape(old):
        return _across_hardware(new, old, rule)
    if reason := _why_not_comparable(new, old):
        return not_compared(reason)
    found = [curve_difference(each, new, old, tolerance_for(each, new, old, rule)) for each in QUANTITIES]
    loss, time = found[QUANTITIES.index(LOSS)], time_difference(new, old, rule.time_tolerance)
    metrics, gaps = metric_differences(new, old)
    differences = [each for each in (*metrics, *found, time) if each]
    if not differences:
        return not_compared("the two runs share no step with a loss, and no step time")
    beyond = any(each.beyond for each in differences)
    if loss is None:
        gaps.append("The loss was not compared with the baseline's: they share no step.")
    if time is None:
        gaps.append("The step time was not compared with the baseline's: one of them is unknown.")
    noise_is_unknown = rule.loss_tolerance is None and not (old.repeatability or new.repeatability)
    if noise_is_unknown and not beyond and differs_at_all(new, old):
        gaps.append(_NOISE_UNKNOWN)
    curves = Comparison(
        state="beyond" if beyond else "within",
        summary=" ".join([each.text for each in differences] + gaps),
        step=loss.step if loss else None,
        loss=loss.value if loss else None,
        baseline_loss=loss.baseline_value if loss else None,
        baseline_step_seconds=old.step_seconds,
        differences=differences,
        gaps=gaps,
    )
    return with_traces(curves, new, old)


def is_golden_of_other_hardware(new: RunResult, old: RunResult) -> bool:
    return isinstance(old, GoldenRun) and _hardware(new) != _hardware(old)


def _across_hardware(new: RunResult, golden: RunResult, rule: Tolerances) -> Comparison:
    """Compare only what carries over, and say so."""
    old, unrepeated = without_what_does_not_carry_over(golden), new.model_copy(update={"repeatability": None})
    metrics, gaps = metric_differences(unrepeated, old)
    rates = [curve_difference(each, new, old, Tolerance(each.default_tolerance)) for each in QUANTITIES]
    loss = mean_loss_difference(new, golden, rule.loss_tolerance)
    differences = [each for each in (*metrics, loss, *rates) if each]
    where = f"the golden file is from {_hardware(golden)}, and this ran on other hardware, {_hardware(new)}"
    if not differences:
        return not_compared(f"{where}, and the two runs share no step")
    gaps.append(
        f"Only the metrics, the mean loss and the learning rate were compared, not the step time: {where}."
    )
    return Comparison(
        state="beyond" if any(each.beyond for each in differences) else "within",
        summary=" ".join([each.text for each in differences] + gaps),
        differences=differences,
        gaps=gaps,
    )


def not_compared(reason: str) -> Comparison:
    text = f"Not compared with the baseline: {reason}."
    return Comparison(state="not_compared", summary=text, gaps=[text])


def _why_not_comparable(run: RunResult, old: RunResult) -> str | None:
    if old.verdict != "PASS":
        why = f" ({old.summary.rstrip('.')})" if old.summary else ""
        return f"the baseline's run is {old.verdict}{why}"
    if any(side.device == "GPU" and not side.gpu_model for side in (run, old)):
        return "the GPU model of one of the two runs is unknown"
    for describe in (_hardware, _shape):
        if describe(run) != describe(old):
            return f"the baseline ran on {describe(old)}, and this on {describe(run)}"
    return None


def _hardware(run: RunResult) -> str:
    return "the CPU" if run.device == "CPU" else str(run.gpu_model)


def _shape(run: RunResult) -> str:
    return f"{run.nodes} x {run.gpus_per_node} (FSDP={run.fsdp}, CP={run.cp}, DP={run.dp})"


def tolerance_for(quantity: Quantity, new: RunResult, old: RunResult, rule: Tolerances) -> Tolerance:
    """Return the config's tolerance, or else one from the baseline's or the run's noise, or the default."""
    if rule.loss_tolerance is not None:
        least = quantity.default_tolerance if quantity.has_spikes else 0
        return Tolerance(max(rule.loss_tolerance, least))
    for known in filter(None, (old.repeatability, new.repeatability)):
        if (noise := known.noise.get(quantity.column)) is not None:
            return from_noise(quantity, noise)
    return Tolerance(quantity.default_tolerance)


def curve_difference(
    quantity: Quantity, new: RunResult, old: RunResult, tolerance: Tolerance
) -> Difference | None:
    """Return the difference at the step that counts, or None if the runs share no step."""
    now, before = quantity.of(new), quantity.of(old)
    if not (quantity.applies(new, old) and (changes := quantity.changes(now, before))):
        return None
    allowed = dict.fromkeys(changes, tolerance.share)
    if tolerance.basis and not quantity.is_probed:
        # A difference of one in the last printed digit is always allowed.
        units = _last_digit(now), _last_digit(before)
        for step in (step for step in changes if before[step]):
            rounding = max(unit(before[step]) for unit in units) / abs(before[step])
            allowed[step] = max(tolerance.share, min(rounding, quantity.default_tolerance))
    step = quantity.deciding_step({step: abs(changes[step]) - allowed[step] for step in changes})
    basis = f", since {tolerance.basis}" if tolerance.basis else ""
    apart = [each for each in changes if abs(changes[each]) > allowed[each] + _ROUNDING]
    since = f" It is first beyond that at step {min(apart)}." if step in apart and min(apart) < step else ""
    return Difference(
        quantity=quantity.column,
        step=step,
        value=now[step],
        baseline_value=before[step],
        tolerance=allowed[step],
        beyond=step in apart,
        text=f"The {quantity.title} at step {step} is {now[step]:.5g} against the baseline's "
        f"{before[step]:.5g} ({changes[step]:+.1%}; tolerance {allowed[step] * 100:.3g}%{basis}).{since}",
    )


def _last_digit(curve: Curve) -> Callable[[float], float]:
    """Return a function that gives the worth of a value's last printed digit, as in `%.4f` or in `%.4g`."""
    printed = [Decimal(repr(value)).normalize().as_tuple() for value in curve.values()]
    finest, digits = min(int(each.exponent) for each in printed), max(len(each.digits) for each in printed)
    return lambda value: 10.0 ** max(finest, Decimal(repr(value)).adjusted() - digits + 1)


def time_difference(new: RunResult, old: RunResult, tolerance: float) -> Difference | None:
    """Compare the run's fastest training with the baseline's latest. A busy machine only ever slows one."""
    times, before = step_times(new), step_times(old)
    if not (times and before):
        return None
    slower = change(min(times), before[-1])
    # The least delay can change the last printed digit, so a difference of one in it is allowed.
    if _is_coarse(min(times)) and _is_coarse(before[-1]):
        tolerance = max(tolerance, _COARSE_SECONDS / before[-1])
    at_best = f" in the fastest of {len(times)} trainings," if len(times) > 1 else ""
    return Difference(
        quantity=STEP_TIME,
        value=min(times),
        baseline_value=before[-1],
        tolerance=tolerance,
        beyond=slower > tolerance + _ROUNDING,
        text=f"A step takes {min(times):.3g} s{at_best} against the baseline's {before[-1]:.3g} s "
        f"({slower:+.1%}; tolerance {tolerance * 100:.3g}%).",
    )


def _is_coarse(seconds: float) -> bool:
    """Tell whether a step time was logged with two decimals. The median of two such may end in a half."""
    return round(2 * seconds / _COARSE_SECONDS, 6).is_integer()


def step_times(run: RunResult) -> list[float]:
    """Return the step time of each of a run's trainings, oldest first."""
    repeated = run.repeatability.step_seconds if run.repeatability else []
    if repeated:
        return repeated
    return [run.step_seconds] if run.step_seconds else []


def was_timed_twice(run: RunResult) -> bool:
    return bool(run.repeatability and run.repeatability.step_seconds)


def differs_at_all(new: RunResult, old: RunResult) -> bool:
    """Tell whether the curves would be beyond the tolerance of a trainer that repeats exactly."""
    found = (curve_difference(each, new, old, from_noise(each, 0)) for each in QUANTITIES)
    return any(difference and difference.beyond for difference in found)


def mostly_equal(new: RunResult, old: RunResult) -> bool:
    """Tell whether most losses agree to the last digit, so that the others cannot differ by noise."""
    changes = list(LOSS.changes(new.loss_curve, old.loss_curve).values())
    return changes.count(0) > len(changes) / 2
