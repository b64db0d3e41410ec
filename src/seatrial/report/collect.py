"""Building the report from the plan and the results folder alone."""

from seatrial import __version__
from seatrial.checks.baseline import baseline_plan, describe_comparison
from seatrial.checks.repeatability import measurements
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.lockfile import input_differences, setting_differences
from seatrial.report import grade
from seatrial.report.comparison import side_by_side
from seatrial.report.runs import run_result
from seatrial.runs.attempt import now_utc
from seatrial.runs.report import Provenance, Report, RunResult
from seatrial.runs.report_loading import load_baseline
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation


def collect(validation: Validation) -> Report:
    plan, report = validation.plan, _own_facts(validation)
    if (baseline := plan.settings.baseline) is None:
        return report
    if path := plan.baseline_file:
        earlier, name = load_baseline(path), path.name
    else:
        reference = baseline_plan(plan)
        assert reference and baseline.ref
        earlier, name = _own_facts(Validation(Inputs(reference))), baseline.ref
    compared = describe_comparison(report.runs, earlier, baseline.ref)
    both = side_by_side(earlier, report, (name, report.ref or "this release"), baseline, plan.refs)
    # The section shows the very comparisons that the verdicts rest on.
    judged = {run.name: run.baseline for run in report.runs if run.baseline}
    pairs = [
        pair.model_copy(update={"comparison": judged.get(pair.run, pair.comparison)}) for pair in both.runs
    ]
    both = both.model_copy(update={"runs": pairs})
    partings = {
        pair.run: {"divergence": pair.divergence, "depth_profile": pair.depth_profile}
        for pair in pairs
        if pair.divergence
    }
    runs = [run.model_copy(update=partings.get(run.name)) for run in report.runs]
    return report.model_copy(
        update={"runs": runs, "notes": [*report.notes, compared], "baseline": compared, "comparison": both}
    )


def _row(state: RunState) -> RunResult:
    return run_result(state).model_copy(update=measurements(state) if state.from_logs else {})


def _own_facts(validation: Validation) -> Report:
    inputs, plan = validation.inputs, validation.plan
    runs, lock = list(map(_row, validation.planned)), inputs.as_lock()
    shortfalls = grade.shortfalls(plan, runs)
    notes = list(inputs.dataset.notes) if inputs.dataset else []
    if given := inputs.lock:
        differences = input_differences(given, lock) + setting_differences(given, lock)
        notes += [f"Not as in the lock: {difference}." for difference in differences]
    # A baseline at the release's own commit has the very same attempts.
    spent = {tuple(state.attempts): state.gpu_hours for state in validation.planned + validation.further}
    return Report(
        verdict="PASS" if all(run.verdict == "PASS" for run in runs) else "FAIL",
        release_grade=not shortfalls,
        shortfalls=shortfalls,
        recipe=plan.recipe.name,
        tier=plan.settings.tier,
        ref=plan.refs.release_ref,
        sha=inputs.release.commit,
        dirty=inputs.release.dirty,
        sha_tested=inputs.release.label,
        created_at=now_utc(),
        gpu_hours=sum(spent.values()) if plan.device == "gpu" else 0,
        notes=notes,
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
