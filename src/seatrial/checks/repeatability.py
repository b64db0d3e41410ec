"""How well a run repeats, and the row of the report by which it is compared with another."""

from contextlib import suppress
from itertools import combinations
from typing import Any

from seatrial.checks.curves import QUANTITIES, curves_of, thinned
from seatrial.checks.metric_changes import metric_noise
from seatrial.checks.metric_values import RunMetrics
from seatrial.checks.probed_curves import probed_curves
from seatrial.checks.traces.between_runs import compare_packed
from seatrial.checks.traces.recorded import packed_trace
from seatrial.diagnosis.attempt import JudgedAttempt, rules_for, step_columns
from seatrial.errors import InputError
from seatrial.plan.variations import REPEAT
from seatrial.runs.attempt import Attempt, attempts_in
from seatrial.runs.comparison import Repeatability
from seatrial.runs.report import MetricCurve, RunResult
from seatrial.runs.state import RunState

_DISTINCT_LOSSES = 3
"""Two trainings that agree in fewer different values may do so by chance."""
_NEAREST_ATTEMPTS = 12
"""How many attempts before and after a run's own are searched for the same losses. Each costs a file read."""


def _noise_between_repeats(state: RunState) -> Repeatability | None:
    """Measure the noise between the run's trainings, retries and repeats alike, if two of them passed."""
    latest = state.attempts[-1]
    repeats = [
        each
        for folder in state.folder.parent.glob(f"{state.run.name}-{REPEAT}*")
        for each in attempts_in(folder)
    ]
    alike = [each for each in state.attempts + repeats if _trained_alike(each, latest)]
    if len(alike) < 2:
        return None
    rules = rules_for(state.plan, state.run)
    alike.sort(key=lambda attempt: attempt.spec_file.stat().st_mtime_ns)
    judged = [JudgedAttempt(attempt, rules) for attempt in alike]
    passed = [each for each in judged if each.judgement.verdict == "PASS"]
    if len(passed) < 2:
        return None
    pairs, noise = list(combinations(map(curves_of, passed), 2)), {}
    for quantity in QUANTITIES:
        distances = [quantity.distance(b[quantity.column], thinned(a[quantity.column])) for a, b in pairs]
        if known := [distance for distance in distances if distance is not None]:
            noise[quantity.column] = max(known)
    times = [seconds for each in passed if (seconds := each.judgement.step_seconds)]
    metrics = metric_noise([_metrics(state, each)["metric_curves"] for each in passed], noise.get("loss"))
    traces = compare_packed(packed_trace(passed[-1].attempt), packed_trace(passed[0].attempt), "its repeat")
    divergence = traces.divergence if traces else None
    return Repeatability(
        trainings=len(passed), noise=noise, step_seconds=times, metric_noise=metrics, divergence=divergence
    )


def _exactness_shown_by_equal_losses(state: RunState, judged: JudgedAttempt) -> Repeatability | None:
    """Look for a training of other inputs with the very same losses, which noise would not allow.

    A commit that changes only comments gives one, and so measures the noise at no cost.
    """
    own, losses = judged.attempt, judged.columns["loss"]
    if len(set(losses)) < _DISTINCT_LOSSES or own.spec.resume:
        return None
    for other in attempts_in(state.folder):
        if not 0 < abs(other.number - own.number) <= _NEAREST_ATTEMPTS:
            continue
        with suppress(InputError):  # a damaged record of another attempt is not this run's concern
            if (
                other.record().outcome != "trained"
                or step_columns(other)["loss"] != losses
                or other.spec.resume
            ):
                continue
            ours, theirs = curves_of(judged), curves_of(JudgedAttempt(other, judged.rules))
            exact = [name for name, curve in ours.items() if curve and curve == theirs[name]]
            return Repeatability(trainings=2, noise=dict.fromkeys(exact, 0))
    return None


def _trained_alike(attempt: Attempt, latest: Attempt) -> bool:
    """Tell whether two attempts differ by noise alone. A resumed one may have lost its place in the data."""
    if attempt.spec.identity != latest.spec.identity or attempt.spec.resume:
        return False
    record = attempt.record()
    same_gpus = record.gpu_model == latest.record().gpu_model
    return record.outcome == "trained" and not record.restarts and same_gpus


def _metrics(state: RunState, judged: JudgedAttempt) -> dict[str, Any]:
    own = RunMetrics(state, judged)
    usable = {name: each for name, each in own.measured.items() if each.last is not None}
    curves = {
        name: MetricCurve(
            values=thinned(each.values),
            better=own.declared[name].better,
            tolerance=own.declared[name].tolerance,
        )
        for name, each in usable.items()
    }
    return {"metrics": {name: each.last for name, each in usable.items()}, "metric_curves": curves}


def measurements(state: RunState, judged: JudgedAttempt | None = None) -> dict[str, Any]:
    """Return the fields of a finished run's row in the report by which another run is compared with it."""
    judged = judged or JudgedAttempt(state.attempts[-1], rules_for(state.plan, state.run))
    curves = {f"{name}_curve": thinned(curve) for name, curve in curves_of(judged).items()}
    return curves | {
        **_metrics(state, judged),
        "trace": packed_trace(judged.attempt),
        "probed_tensors": probed_curves(judged.attempt).tensors,
        "repeatability": _noise_between_repeats(state) or _exactness_shown_by_equal_losses(state, judged),
    }


def comparable(state: RunState, judged: JudgedAttempt | None = None) -> RunResult:
    """Return as much of a run's row in the report as a comparison needs, with the verdict of its logs."""
    facts: dict[str, Any] = {"verdict": "NOT_RUN", "summary": state.reason}
    if logs := state.from_logs:
        facts = logs.model_dump(include={"verdict", "summary", "step_seconds"}) | measurements(state, judged)
        facts["gpu_model"] = state.attempts[-1].record().gpu_model
    return described(state, **facts)


def described(state: RunState, **facts: Any) -> RunResult:
    """Return a row with what the plan says of a run, and these facts."""
    return RunResult(
        experiment=state.run.experiment,
        floor=state.run.floor,
        device="GPU" if state.plan.device == "gpu" else "CPU",
        **state.run.shape.as_dict(),
        **facts,
    )
