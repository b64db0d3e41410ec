"""Comparisons, as report.json and `seatrial compare --json` give them. Add fields, and never change one."""

from typing import Any, Literal

from pydantic import FiniteFloat

from seatrial.records import Frozen, Record
from seatrial.refs.commits import Commit
from seatrial.runs.divergence import DepthProfile, Divergence
from seatrial.text import counted, some

_KINDS = ("packages", "assets", "data", "settings")
_MOST_NAMED = 3


class Repeatability(Frozen):
    """How far trainings with the same inputs differ."""

    trainings: int
    noise: dict[str, FiniteFloat] = {}
    """For `loss`, `grad_norm`, `lr` and their `probed_` forms, as a fraction. 0 means an exact repeat."""
    metric_noise: dict[str, FiniteFloat] = {}
    """The same for the recipe's metrics."""
    step_seconds: list[float] = []
    """The step time of each training with the same inputs, oldest first, if there were several."""
    divergence: Divergence | None = None
    """Where the traces of two such trainings part, as they do if the trainer is not seeded."""


class Difference(Frozen):
    quantity: str
    """`loss`, `grad_norm`, `lr`, `step_seconds` or a metric's name. A divergence is `trace`, 1 against 0."""
    step: int | None = None
    value: float
    baseline_value: float
    tolerance: float
    beyond: bool
    text: str


class Comparison(Frozen):
    """A run against the baseline's run of the same experiment and shape."""

    state: Literal["within", "beyond", "not_compared"]
    summary: str
    step: int | None = None
    """Where the two losses differ most."""
    loss: float | None = None
    baseline_loss: float | None = None
    baseline_step_seconds: float | None = None
    differences: list[Difference] = []
    gaps: list[str] = []
    """What could not be compared, and why."""


class Side(Frozen):
    """One of two validations."""

    name: str
    """The ref or the file that named it."""
    sha: str | None
    dirty: bool
    sha_tested: str
    verdict: str
    """The report's, or NOT_RUN if none of its runs has been trained."""
    tally: str = ""
    release_grade: bool


class RunSide(Frozen):
    verdict: str
    cause: str | None
    summary: str
    folder: str | None
    checks: dict[str, str]
    """Each check's status, by its name."""
    not_applicable: list[str] = []
    """The checks that had nothing to examine."""
    final_loss: float | None
    step_seconds: float | None
    peak_memory: int | None
    loss_curve: dict[int, FiniteFloat]
    metrics: dict[str, FiniteFloat] = {}


class RunPair(Frozen):
    run: str
    a: RunSide | None
    b: RunSide | None
    comparison: Comparison
    divergence: Divergence | None = None
    """Where B parts from A. It is given even for runs that have failed, or that differ in their hardware."""
    depth_profile: DepthProfile | None = None

    @property
    def differs(self) -> bool:
        """Whether the two runs have other verdicts, or differ by more than a tolerance."""
        return self.comparison.state == "beyond" or _outcome(self.a) != _outcome(self.b)

    @property
    def headline(self) -> str:
        a, b, state = _outcome(self.a), _outcome(self.b), self.comparison.state
        verdicts = f"{a} in both" if a == b else f"{a}, then {b}"
        return verdicts if state == "not_compared" else f"{verdicts}; {state} tolerance"

    @property
    def rows(self) -> list[tuple[str, str, str]]:
        """The rows of the runs' table: a title, and a text for each run."""
        checks = [name for side in (self.a, self.b) if side for name in side.checks]
        a, b = (_shown(side, checks) if side else {"Verdict": _outcome(side)} for side in (self.a, self.b))
        return [(title, a.get(title, "-"), b.get(title, "-")) for title in (a | b if self.a else b)]

    @property
    def figures(self) -> str:
        """The final loss, metrics, step time and memory in one line, as far as both runs have them."""
        a, b = (_figures(side) if side else {} for side in (self.a, self.b))
        return " ".join(f"{title} {a[title]} -> {b[title]}." for title in a if a[title] and b.get(title))

    @property
    def findings(self) -> list[str]:
        """The sentences below the table: why a run did not pass, and how far the two differ."""
        sides = (("Before", self.a), ("After", self.b))
        lines = [
            f"{when}: {side.summary}"
            for when, side in sides
            if side and side.verdict != "PASS" and side.cause != "regression"
        ]
        lines += [
            f"{'BEYOND' if each.beyond else 'Within'}: {each.text}" for each in self.comparison.differences
        ]
        if self.divergence and self.comparison.state == "not_compared":
            lines.append(self.divergence.sentence)
        return lines + self.comparison.gaps


def _outcome(side: RunSide | None) -> str:
    return " ".join(filter(None, [side.verdict, side.cause])) if side else "not planned"


def _shown(side: RunSide, checks: list[str]) -> dict[str, str]:
    unknown = "not measured"
    statuses = side.checks | dict.fromkeys(side.not_applicable, "n/a")
    return {
        "Verdict": _outcome(side),
        **{f"Check {name}": statuses.get(name, unknown).replace("_", " ") for name in checks},
        **{title: text or unknown for title, text in _figures(side).items()},
    }


def _figures(side: RunSide) -> dict[str, str | None]:
    return {
        "Final loss": None if side.final_loss is None else f"{side.final_loss:.5g}",
        **{name: f"{value:.5g}" for name, value in side.metrics.items()},
        "Step time": f"{side.step_seconds:.3g} s" if side.step_seconds else None,
        "Peak GPU memory": f"{side.peak_memory / 2**30:.1f} GiB" if side.peak_memory else None,
    }


class ValueChange(Frozen):
    a: Any
    b: Any


class Changes(Frozen):
    commits: list[Commit] | None = None
    """The newest of those that B has and A lacks; None where no repository at hand has both."""
    commit_count: int | None = None
    commits_only_in_a: list[Commit] = []
    diffstat: list[str] = []
    """The files that a run read come first."""
    files_read: list[str] | None = None
    """The changed files that a run of either side read. None where the runs' records are not at hand."""
    inputs_known: bool = True
    """False beside a golden file, which has no packages, assets, data or settings."""
    packages: dict[str, ValueChange] = {}
    assets: dict[str, ValueChange] = {}
    data: dict[str, ValueChange] = {}
    settings: dict[str, ValueChange] = {}


def _about_reads(files_read: list[str] | None) -> list[str]:
    if files_read is None:
        return []
    if not files_read:
        return ["The runs read none of the changed files."]
    return [f"The runs read {counted(len(files_read), 'changed file')}, listed first."]


class SideBySide(Record):
    """Validation B against validation A, its baseline."""

    a: Side
    b: Side
    runs: list[RunPair]
    changes: Changes

    @property
    def change_summary(self) -> str:
        """One line that counts the commits, and names the first few of the other things that changed."""
        changes, count = self.changes, self.changes.commit_count
        parts = [counted(count, "commit")] if count else []
        if not parts and (self.a.sha_tested != self.b.sha_tested):
            parts = ["the code"]
        for kind in _KINDS:
            if names := list(getattr(changes, kind)):
                parts.append(f"{kind} ({some(names, _MOST_NAMED)})")
        nothing = "nothing" if changes.inputs_known else "no code"
        return f"Changed since {self.a.name}: {'; '.join(parts) or nothing}."

    @property
    def changed(self) -> dict[str, list[str]]:
        """The lines to show for each kind of change. A kind that has none is unchanged."""
        changes = self.changes
        commits = [f"{commit.title} ({commit.author})" for commit in changes.commits or []]
        if changes.commit_count is None:
            commits = ["unknown: no repository at hand has both commits"]
        elif more := changes.commit_count - len(commits):
            commits.append(f"and {more:,} more")
        commits += [f"only in {self.a.name}: {commit.title}" for commit in changes.commits_only_in_a]
        commits += [f"{side.name} has uncommitted changes" for side in (self.a, self.b) if side.dirty]
        lines = {"Commits": commits}
        if changes.diffstat:
            lines["Files"] = [*_about_reads(changes.files_read), *changes.diffstat]
        for kind in _KINDS if changes.inputs_known else ():
            lines[kind.title()] = [
                f"{name}: {'none' if each.a is None else each.a} -> {'none' if each.b is None else each.b}"
                for name, each in getattr(changes, kind).items()
            ]
        return lines
