"""Every validation that a results folder has seen, and the trend of each run across them."""

from collections import Counter
from pathlib import Path

from seatrial.errors import InputError
from seatrial.records import Frozen, Record
from seatrial.report.files import COMPARISON_PAGE, stored_reports
from seatrial.runs.report import Report, RunResult


class RunFigures(Frozen):
    run: str
    experiment: str
    gpus: int
    hardware: str
    folder: str | None
    verdict: str
    cause: str | None
    floor: int
    iters: int
    step_seconds: float | None
    peak_memory: int | None
    final_loss: float | None
    metrics: dict[str, float] = {}


class HistoryEntry(Frozen):
    """One validation of one commit."""

    date: str
    sha: str | None
    dirty: bool
    sha_tested: str
    ref: str | None
    recipe: str
    tier: str
    verdict: str
    release_grade: bool
    report: str
    """The path of its report.json, relative to the results folder."""
    page: str
    runs: list[RunFigures]

    @property
    def when(self) -> str:
        return self.date[:16].replace("T", " ")

    @property
    def short_sha(self) -> str:
        short = self.sha[:12] if self.sha else "no commit"
        return f"{short}+changes" if self.dirty else short

    @property
    def commit(self) -> str:
        named = self.ref and not (self.sha or "").startswith(self.ref)
        return f"{self.short_sha} ({self.ref})" if named else self.short_sha

    @property
    def outcome(self) -> str:
        counts = Counter(run.cause or run.verdict for run in self.runs)
        return ", ".join(f"{count} {name}" for name, count in counts.items())


class Point(RunFigures):
    sha: str | None
    commit: str
    date: str


class Trend(Frozen):
    """A run's figures at each validation in which it reached its floor on this hardware, oldest first."""

    recipe: str
    tier: str
    run: str
    hardware: str
    points: list[Point]

    @property
    def title(self) -> str:
        return f"{self.run} ({self.recipe}, {self.tier}, {self.hardware})"

    @property
    def series(self) -> dict[str, list[tuple[Point, float]]]:
        """For each figure, the points at which it was measured, with its value there."""
        values = {
            "Step time (s)": [point.step_seconds for point in self.points],
            "Peak GPU memory (GiB)": [
                point.peak_memory and point.peak_memory / 2**30 for point in self.points
            ],
            "Final loss": [point.final_loss for point in self.points],
        }
        for name in dict.fromkeys(name for point in self.points for name in point.metrics):
            values[name] = [point.metrics.get(name) for point in self.points]
        return {
            name: [
                (point, value) for point, value in zip(self.points, column, strict=True) if value is not None
            ]
            for name, column in values.items()
        }


class History(Record):
    validations: list[HistoryEntry]
    """Oldest first."""
    trends: list[Trend]
    unreadable: list[str]


def read_history(results: Path) -> History:
    """Read the stored reports. One that was only written again, with the same attempts, counts once."""
    entries: dict[object, HistoryEntry] = {}
    trends: dict[tuple[str, str, str, str], dict[object, Point]] = {}
    unreadable, found = [], []
    for path in stored_reports(results):
        try:
            found.append(_entry(Report.load(path), path.relative_to(results)))
        except InputError as error:
            unreadable.append(str(error))
    for entry in sorted(found, key=lambda each: each.date):
        key = (entry.sha_tested, *((run.run, run.folder, run.verdict, run.cause) for run in entry.runs))
        entries[key] = entry.model_copy(update={"date": entries.get(key, entry).date})
        for run in (run for run in entry.runs if run.iters >= run.floor):
            points = trends.setdefault((entry.recipe, entry.tier, run.run, run.hardware), {})
            point = Point(sha=entry.sha, commit=entry.short_sha, date=entry.date, **dict(run))
            first = points.setdefault((entry.sha_tested, run.folder), point)
            # A metric may have been added to the recipe since the run was first reported.
            points[entry.sha_tested, run.folder] = first.model_copy(
                update={"metrics": first.metrics | run.metrics}
            )
    return History(
        validations=list(entries.values()),
        trends=[
            Trend(recipe=recipe, tier=tier, run=run, hardware=hardware, points=list(points.values()))
            for (recipe, tier, run, hardware), points in trends.items()
        ],
        unreadable=unreadable,
    )


def _entry(report: Report, path: Path) -> HistoryEntry:
    page = path.with_name("report.html" if path.name == "report.json" else COMPARISON_PAGE)
    facts = report.model_dump(include=set(HistoryEntry.model_fields) - {"runs"})
    runs = list(map(_figures, report.runs))
    return HistoryEntry(date=report.created_at, report=str(path), page=str(page), runs=runs, **facts)


def _figures(run: RunResult) -> RunFigures:
    named = {"run": run.name, "hardware": run.gpu_model or run.device}
    return RunFigures(**{name: named.get(name) or getattr(run, name) for name in RunFigures.model_fields})
