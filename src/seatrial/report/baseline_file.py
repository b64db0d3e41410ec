"""Checking the configured baseline before anything is moved or queued."""

from seatrial.errors import InputError
from seatrial.plan.matrix import Plan


class ReportInUseError(InputError):
    """The remedy needs the present report, so it stays where it is."""


def check_baseline(plan: Plan) -> None:
    baseline = plan.settings.baseline
    if baseline is None:
        return
    if baseline.path.resolve() == (plan.settings.results_dir / "report.json").resolve():
        raise ReportInUseError(
            f"`baseline` is {baseline.path}, which the new report replaces. Name a copy of it."
        )
    from seatrial.report.baseline import load_baseline

    load_baseline(baseline.path)
