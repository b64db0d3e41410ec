"""The block that opens report.md and ends a run's output, once for each shape."""

from collections.abc import Callable
from itertools import groupby

from seatrial.report.model import Report, RunResult

_WIDTH = 13


def blocks(report: Report) -> str:
    shapes = groupby(report.runs, key=lambda run: run.gpus)
    return "\n\n".join(_block(report, list(runs)) for _, runs in shapes)


def _block(report: Report, runs: list[RunResult]) -> str:
    def each(value: Callable[[RunResult], object]) -> str:
        return ", ".join(f"{run.experiment}={value(run)}" for run in runs)

    lines = {
        "SHA tested": report.sha_tested,
        "GPUs": _layout(runs),
        "Job IDs": each(lambda run: run.job_id or "-"),
        "Iters": each(lambda run: run.iters),
        "Verdict": ", ".join(f"{run.experiment} {run.verdict}" for run in runs),
        "Loss range": each(loss_range),
        "Notes": ("\n" + " " * _WIDTH).join(" ".join(note.split()) for note in _notes(report, runs))
        or "none",
    }
    return "\n".join(f"{name + ':':<{_WIDTH}}{text}" for name, text in lines.items())


def loss_range(run: RunResult) -> str:
    return "-" if run.loss_min is None else f"{run.loss_min:.4f}..{run.loss_max:.4f}"


def _layout(runs: list[RunResult]) -> str:
    splits = {run.experiment: f"FSDP={run.fsdp}, CP={run.cp}" for run in runs}
    alike = len(set(splits.values())) == 1
    split = (
        splits[runs[0].experiment] if alike else "; ".join(f"{name}: {text}" for name, text in splits.items())
    )
    return f"{runs[0].nodes} x {runs[0].gpus_per_node}  ({split})" + (
        "  CPU" if runs[0].device == "CPU" else ""
    )


def _notes(report: Report, runs: list[RunResult]) -> list[str]:
    who: dict[str, list[str]] = {}
    for run in runs:
        own = (
            [f"{run.cause or run.verdict}: {run.summary} {run.remedy or ''}"] if run.verdict != "PASS" else []
        )
        failed = [old for old in run.earlier if old.verdict == "FAIL" and old.same_inputs]
        for note in own + run.notes + [f"Attempt {old.attempt} failed ({old.cause})." for old in failed]:
            who.setdefault(note, []).append(run.experiment)
    notes = [f"{', '.join(names)}: {note}" for note, names in who.items()] + report.notes
    reasons = "; ".join(shortfall.text for shortfall in report.shortfalls)
    return notes + ([f"Not release grade: {reasons}."] if reasons else [])
