"""The report's facts, from the plan and the results folder alone."""

from seatrial import __version__
from seatrial.judge.standing import Standing
from seatrial.launch.attempt import now_utc
from seatrial.report import grade
from seatrial.report.model import Provenance, Report, RunResult
from seatrial.report.runs import run_result
from seatrial.staging.inputs import Inputs
from seatrial.staging.lockfile import Lock, input_differences, lock_of, setting_differences

_CANARY_NOTES = {
    "PASS": "Canary: the reference trainer passed at this shape, so the cluster itself looks healthy.",
    "FAIL": "Canary: the reference trainer failed at this shape too, so suspect the cluster.",
    "NOT_RUN": "Canary: the reference trainer did not run at this shape, so the cluster's health is unknown.",
}


def collect(
    inputs: Inputs, standings: list[Standing], withheld: dict[str, str], canaries: dict[int, RunResult]
) -> Report:
    """`withheld` says, by run name, why a run that is due was not started; `canaries` are by GPU total."""
    plan, lock = inputs.plan, lock_of(inputs)
    runs = [
        _with_canary(run_result(plan, found, withheld.get(found.run.name)), canaries) for found in standings
    ]
    shortfalls = grade.shortfalls(plan, runs)
    notes = list(inputs.dataset.notes) if inputs.dataset else []
    if plan.settings.lock:
        given = Lock.load(plan.settings.lock)
        differences = input_differences(given, lock) + setting_differences(given, lock)
        notes += [f"Not as in the lock: {difference}." for difference in differences]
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
        gpu_hours=sum(run.gpu_hours for run in [*runs, *canaries.values()]),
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


def _with_canary(run: RunResult, canaries: dict[int, RunResult]) -> RunResult:
    if run.verdict != "FAIL" or (canary := canaries.get(run.gpus)) is None:
        return run
    note = _CANARY_NOTES[canary.verdict] + (f" {canary.summary}" if canary.verdict != "PASS" else "")
    return run.model_copy(update={"canary": canary.verdict, "notes": [*run.notes, note]})
