"""The block of seven lines that sums up one shape, in report.md and at the end of a command."""

from collections.abc import Callable

from seatrial.report.checks import verdict_line
from seatrial.report.text import one_line, shortened
from seatrial.runs.report import Report, RunResult

_LABEL_WIDTH = 13
_FEW_RUNS = 6
"""Up to this many runs, even those that do not differ from the baseline are listed."""


def terminal_summary(report: Report) -> str:
    """Return what a command prints at its end: each shape's block, the comparison, and the verdict."""
    parts = [blocks(report), *_against_the_baseline(report), f"Overall: {one_line(verdict_line(report))}"]
    return "\n\n".join(parts)


def _against_the_baseline(report: Report) -> list[str]:
    """Return a paragraph with the runs' comparisons and what has changed, if there is a baseline."""
    if (both := report.comparison) is None:
        return []
    shown = [pair for pair in both.runs if pair.differs or len(both.runs) <= _FEW_RUNS]
    lines = [f"{pair.run} against {both.a.name}: {pair.headline}. {pair.figures}" for pair in shown]
    if rest := len(both.runs) - len(shown):
        lines.append(f"No difference from {both.a.name} was found in {rest} of the runs.")
    return ["\n".join(map(one_line, [*lines, both.change_summary]))]


def blocks(report: Report) -> str:
    return "\n\n".join(block(report, runs) for runs in by_shape(report).values())


def by_shape(report: Report) -> dict[int, list[RunResult]]:
    shapes: dict[int, list[RunResult]] = {}
    for run in report.runs:
        shapes.setdefault(run.gpus, []).append(run)
    return shapes


def block(report: Report, runs: list[RunResult], room: int | None = None) -> str:
    """Return the block for one shape's runs. With `room`, the notes are cut to that many bytes."""

    def each(value: Callable[[RunResult], object]) -> str:
        return ", ".join(f"{run.experiment}={value(run)}" for run in runs)

    lines = {
        "SHA tested": report.sha_tested,
        "GPUs": _layout(runs),
        "Job IDs": each(lambda run: run.job_id or "-"),
        "Iters": each(lambda run: run.iters),
        "Verdict": ", ".join(f"{run.experiment} {run.verdict}" for run in runs),
        "Loss range": each(loss_range),
    }
    lines = {name: one_line(text) for name, text in lines.items()}
    remarks = ("\n" + " " * _LABEL_WIDTH).join(map(one_line, notes(report, runs))) or "none"
    lines["Notes"] = remarks if room is None else shortened(remarks, room)
    return "\n".join(f"{name + ':':<{_LABEL_WIDTH}}{text}" for name, text in lines.items())


def loss_range(run: RunResult) -> str:
    return "-" if run.loss_min is None else f"{run.loss_min:.4f}..{run.loss_max:.4f}"


def metrics_line(run: RunResult) -> str:
    """Return the last value of each metric, as in `accuracy=0.91, reward=2.5`, or nothing."""
    return ", ".join(f"{name}={value:.5g}" for name, value in run.metrics.items())


def _layout(runs: list[RunResult]) -> str:
    splits = {run.experiment: f"FSDP={run.fsdp}, CP={run.cp}" for run in runs}
    if len(set(splits.values())) == 1:
        split = splits[runs[0].experiment]
    else:
        split = "; ".join(f"{name}: {text}" for name, text in splits.items())
    layout = f"{runs[0].nodes} x {runs[0].gpus_per_node}  ({split})"
    return f"{layout}  CPU" if runs[0].device == "CPU" else layout


def notes(report: Report, runs: list[RunResult]) -> list[str]:
    """Return the notes on these runs, each said once, and then the notes on the whole report."""
    experiments_by_note: dict[str, list[str]] = {}
    for run in runs:
        own = [*filter(None, [metrics_line(run)]), *run_notes(run)]
        if run.verdict != "PASS":
            own.insert(0, f"{run.cause or run.verdict}: {run.summary} {run.remedy or ''}")
        for note in own:
            experiments_by_note.setdefault(note, []).append(run.experiment)
    found = [f"{', '.join(names)}: {note}" for note, names in experiments_by_note.items()] + report.notes
    if report.shortfalls:
        found.append(grade(report))
    return found


def run_notes(run: RunResult) -> list[str]:
    failed = [old for old in run.earlier if old.verdict == "FAIL" and old.same_inputs]
    parting = [run.divergence.sentence] if run.divergence else []
    unsaid = [text for text in parting if not any(text in said for said in (run.summary, *run.notes))]
    return unsaid + run.notes + [f"Attempt {old.attempt} failed ({old.cause})." for old in failed]


def grade(report: Report) -> str:
    """Return a sentence on release grade. It is empty for a release-grade FAIL, where it would mislead."""
    if report.release_grade:
        return "Release grade." if report.verdict == "PASS" else ""
    return f"Not release grade: {'; '.join(shortfall.text for shortfall in report.shortfalls)}."
