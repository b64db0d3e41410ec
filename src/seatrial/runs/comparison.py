"""Comparisons, as report.json and `seatrial compare --json` give them. Add fields, and never change one."""

from typing import Any, Literal

from pydantic import FiniteFloat

from seatrial.records import Frozen, Record
from seatrial.refs.commits import Commit


class Repeatability(Frozen):
    """How far trainings with the same inputs differ."""

    trainings: int
    noise: dict[str, FiniteFloat] = {}
    """For `loss`, `grad_norm` and `lr`, as a share. 0 means that the trainer repeats exactly."""
    step_seconds: list[float] = []
    """That of each training, oldest first."""


class Difference(Frozen):
    quantity: str
    """`loss`, `grad_norm`, `lr` or `step_seconds`."""
    step: int | None = None
    value: float
    baseline_value: float
    tolerance: float
    beyond: bool
    text: str


class Comparison(Frozen):
    """A run against its like in the baseline."""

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
    release_grade: bool


class RunSide(Frozen):
    verdict: str
    cause: str | None
    summary: str
    folder: str | None
    checks: dict[str, str]
    """Each check's status, by its name."""
    final_loss: float | None
    step_seconds: float | None
    peak_memory: int | None
    loss_curve: dict[int, FiniteFloat]


class RunPair(Frozen):
    run: str
    a: RunSide | None
    b: RunSide | None
    comparison: Comparison

    @property
    def rows(self) -> list[tuple[str, str, str]]:
        """What to show of the two runs: a title, and a text for each."""
        checks = [name for side in (self.a, self.b) if side for name in side.checks]
        a, b = (_shown(side, checks) if side else {"Verdict": "not planned"} for side in (self.a, self.b))
        return [(title, a.get(title, "-"), b.get(title, "-")) for title in (a | b if self.a else b)]


def _shown(side: RunSide, checks: list[str]) -> dict[str, str]:
    unknown = "not measured"
    return {
        "Verdict": " ".join(filter(None, [side.verdict, side.cause])),
        **{f"Check {name}": side.checks.get(name, unknown).replace("_", " ") for name in checks},
        "Final loss": unknown if side.final_loss is None else f"{side.final_loss:.5g}",
        "Step time": f"{side.step_seconds:.3g} s" if side.step_seconds else unknown,
        "Peak GPU memory": f"{side.peak_memory / 2**30:.1f} GiB" if side.peak_memory else unknown,
    }


class Change(Frozen):
    a: Any
    b: Any


class Changes(Frozen):
    commits: list[Commit] | None = None
    """The newest of those that B has and A lacks; None where no repository at hand has both."""
    commit_count: int | None = None
    commits_only_in_a: list[Commit] = []
    diffstat: list[str] = []
    packages: dict[str, Change] = {}
    assets: dict[str, Change] = {}
    data: dict[str, Change] = {}
    settings: dict[str, Change] = {}


class SideBySide(Record):
    """Validation B against validation A, its baseline."""

    a: Side
    b: Side
    runs: list[RunPair]
    changes: Changes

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
        lines = {"Commits": commits} | ({"Files": changes.diffstat} if changes.diffstat else {})
        for kind in ("packages", "assets", "data", "settings"):
            lines[kind.title()] = [
                f"{name}: {'none' if each.a is None else each.a} -> {'none' if each.b is None else each.b}"
                for name, each in getattr(changes, kind).items()
            ]
        return lines
