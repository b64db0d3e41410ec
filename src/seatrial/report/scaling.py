"""An experiment across its shapes: throughput, scaling efficiency, MFU and first-step loss."""

from seatrial.report.tables import shape_name
from seatrial.runs.report import Report, RunResult

FIRST_LOSS_TOLERANCE = 0.05
"""The relative difference in first-step loss, between shapes with one batch size, that earns a note."""
_MEASURED_ANYWAY = ("regression", "metric_missed")


def by_experiment(runs: list[RunResult]) -> dict[str, list[RunResult]]:
    experiments: dict[str, list[RunResult]] = {}
    for run in sorted(runs, key=lambda run: run.gpus):
        experiments.setdefault(run.experiment, []).append(run)
    return experiments


def across_shapes(report: Report) -> Report:
    """Add the figures that compare shapes. A crashed or diverged run gets none: its speed means nothing."""
    trained = [run for run in report.runs if run.verdict == "PASS" or run.cause in _MEASURED_ANYWAY]
    measured: dict[str, RunResult] = {}
    first_losses, warnings = {}, []
    for experiment, runs in by_experiment(trained).items():
        measured |= {run.name: _with_figures(run, runs) for run in runs}
        if len(runs) > 1:
            sentences = _first_losses(runs)
            first_losses[experiment] = " ".join(sentences)
            warnings += [f"{experiment}: {text}" for text, agree in sentences.items() if not agree]
    runs = [measured.get(run.name, run) for run in report.runs]
    return report.model_copy(
        update={"runs": runs, "first_losses": first_losses, "notes": report.notes + warnings}
    )


def _throughput(run: RunResult) -> float | None:
    if run.samples_per_step and run.steps_per_second:
        return run.samples_per_step * run.steps_per_second
    return None


def _with_figures(run: RunResult, shapes: list[RunResult]) -> RunResult:
    per_gpu = {
        other.gpus: throughput / other.gpus
        for other in shapes
        if other.gpu_model == run.gpu_model and (throughput := _throughput(other))
    }
    figures = {"samples_per_second": _throughput(run), "mfu": run.share_of_peak_flops}
    if run.gpus in per_gpu and len(per_gpu) > 1:
        figures["scaling_efficiency"] = per_gpu[run.gpus] / per_gpu[min(per_gpu)]
    return run.model_copy(update=figures)


def _first_losses(runs: list[RunResult]) -> dict[str, bool]:
    """Return sentences that compare the first losses, each with False if it reports a disagreement."""
    batches: dict[str, dict[str, float]] = {}
    for run in runs:
        if run.first_loss is not None and run.loss_curve:
            batches.setdefault(_first_batch(run), {})[shape_name(run)] = run.first_loss
    sentences, alone = {}, []
    for batch, losses in batches.items():
        if len(losses) == 1:
            alone.append(f"{next(iter(losses))}: {batch}")
            continue
        low, high = min(losses.values()), max(losses.values())
        gap = (high - low) / (max(abs(low), abs(high)) or 1)
        agree = gap <= FIRST_LOSS_TOLERANCE
        verb = "agree: they differ by" if agree else "differ by"
        sentences[f"First-step losses on {' and '.join(losses)} ({batch}) {verb} {gap:.1%}."] = agree
    if alone:
        which = "The other first-step losses" if sentences else "First-step losses"
        sentences[f"{which} are not comparable, as their batches differ ({'; '.join(alone)})."] = True
    return sentences or {"First-step losses are not comparable: none was logged.": True}


def _first_batch(run: RunResult) -> str:
    """Describe the first logged step's batch by its size, or by the DP size if that is unknown."""
    batch = f"batch {run.samples_per_step:g}" if run.samples_per_step else f"DP {run.dp}"
    step = min(run.loss_curve)
    return f"{batch} at step {step}" if step > 1 else batch
