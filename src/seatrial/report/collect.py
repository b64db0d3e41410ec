"""The report's facts, from the plan and the results folder alone."""

from seatrial import __version__
from seatrial.inputs.lockfile import input_differences, setting_differences
from seatrial.judge.checks.baseline import describe_comparison, load_baseline
from seatrial.judge.validation import Validation
from seatrial.report import grade
from seatrial.report.runs import run_result
from seatrial.runs.attempt import now_utc
from seatrial.runs.report import Provenance, Report


def collect(validation: Validation) -> Report:
    inputs, plan = validation.inputs, validation.plan
    runs, lock = [run_result(state) for state in validation.planned], inputs.as_lock()
    shortfalls = grade.shortfalls(plan, runs)
    notes = list(inputs.dataset.notes) if inputs.dataset else []
    if given := inputs.lock:
        differences = input_differences(given, lock) + setting_differences(given, lock)
        notes += [f"Not as in the lock: {difference}." for difference in differences]
    baseline = plan.settings.baseline
    compared = describe_comparison(runs, load_baseline(baseline.path)) if baseline else None
    return Report(
        verdict="PASS" if all(run.verdict == "PASS" for run in runs) else "FAIL",
        release_grade=not shortfalls,
        shortfalls=shortfalls,
        recipe=plan.recipe.name,
        tier=plan.settings.tier,
        sha=inputs.release.commit,
        dirty=inputs.release.dirty,
        sha_tested=inputs.release.label,
        created_at=now_utc(),
        gpu_hours=sum(
            state.gpu_hours for state in validation.planned + validation.further if plan.device == "gpu"
        ),
        notes=[*notes, compared] if compared else notes,
        baseline=compared,
        runs=runs,
        provenance=Provenance(
            seatrial=__version__,
            packages=inputs.environment.packages if inputs.environment else {},
            assets={name: f"{record.request.repo}@{record.commit}" for name, record in inputs.assets.items()},
            dataset=inputs.dataset,
            settings=lock.settings,
            departures=grade.departures(plan),
            not_exercised=grade.not_exercised(plan),
        ),
    )
