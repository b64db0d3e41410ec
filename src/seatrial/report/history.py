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
    verdict: str
    cause: str | None
    iters: int
    step_seconds: float | None
    peak_memory: int | None
    final_loss: float | None


class Entry(Frozen):
    """One validation."""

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
    """Its report's path, from the results folder."""
    page: str
    runs: list[RunFigures]

    @property
    def when(self) -> str:
        return self.date[:16].replace("T", " ")

    @property
    def short_sha(self) -> str:
        return (self.sha[:12] if self.sha else "no commit") + "+changes" * self.dirty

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
    """One run's trainings on the same hardware that reached their floor, oldest first."""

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
        """The values that are known, by what they measure."""
        values = {
            "Step time (s)": [point.step_seconds for point in self.points],
            "Peak GPU memory (GiB)": [
                point.peak_memory and point.peak_memory / 2**30 for point in self.points
            ],
            "Final loss": [point.final_loss for point in self.points],
        }
        return {
            name: [
                (point, value) for point, value in zip(self.points, column, strict=True) if value is not None
            ]
            for name, column in values.items()
        }


class History(Record):
    validations: list[Entry]
    """Oldest first."""
    trends: list[Trend]
    unreadable: list[str]


def read_history(results: Path) -> History:
    """A report that was only written again, with the same attempts and verdicts, counts once."""
    entries: dict[object, Entry] = {}
    trends: dict[tuple[str, str, str, str], dict[object, Point]] = {}
    unreadable, reports = [], []
    for path in stored_reports(results):
        try:
            reports.append((path, Report.load(path)))
        except InputError as error:
            unreadable.append(str(error))
    for path, report in sorted(reports, key=lambda each: each[1].created_at):
        entry = _entry(report, path.relative_to(results))
        key = (report.sha_tested, *((run.name, run.folder, run.verdict, run.cause) for run in report.runs))
        entries[key] = entry.model_copy(update={"date": entries.get(key, entry).date})
        for run in (run for run in report.runs if run.iters >= run.floor):
            points = trends.setdefault(
                (report.recipe, report.tier, run.name, run.gpu_model or run.device), {}
            )
            point = Point(sha=entry.sha, commit=entry.short_sha, date=entry.date, **dict(_figures(run)))
            points.setdefault((report.sha_tested, run.folder), point)
    return History(
        validations=list(entries.values()),
        trends=[
            Trend(recipe=recipe, tier=tier, run=run, hardware=hardware, points=list(points.values()))
            for (recipe, tier, run, hardware), points in trends.items()
        ],
        unreadable=unreadable,
    )


def _entry(report: Report, path: Path) -> Entry:
    page = path.with_name("report.html" if path.name == "report.json" else COMPARISON_PAGE)
    facts = report.model_dump(include=set(Entry.model_fields) - {"runs"})
    runs = list(map(_figures, report.runs))
    return Entry(date=report.created_at, report=str(path), page=str(page), runs=runs, **facts)


def _figures(run: RunResult) -> RunFigures:
    return RunFigures(
        run=run.name, **{name: getattr(run, name) for name in RunFigures.model_fields if name != "run"}
    )
