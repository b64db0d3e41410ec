"""An experiment across its shapes: throughput, scaling efficiency, MFU and first-step loss."""

import re

from seatrial.report.tables import shape_name
from seatrial.runs.report import Report, RunResult

FIRST_LOSS_TOLERANCE = 0.05
"""The relative difference in first-step loss, between shapes with one batch size, that earns a note."""
# Dense bf16 TFLOP/s, by NVML's whole name: a MIG slice, a mix of models or an unlisted variant has no peak.
_PEAKS = {
    r"H100 80GB HBM3|H100[- ]SXM5?([- ]80GB)?|H200|GH200( \d+GB?)?( HBM3e?)?": 989.4,
    r"H[12]00 NVL": 835.5,
    r"H100 PCIe": 756.0,
    r"A100([- ](SXM4|PCIe|[48]0GB))*": 312.0,
    r"B200": 2250.0,
}


def peak_flops(gpu_model: str | None) -> float | None:
    for names, peak in _PEAKS.items():
        if re.fullmatch(f"(NVIDIA )?({names})", gpu_model or "", re.IGNORECASE):
            return peak * 1e12
    return None


def by_experiment(runs: list[RunResult]) -> dict[str, list[RunResult]]:
    experiments: dict[str, list[RunResult]] = {}
    for run in sorted(runs, key=lambda run: run.gpus):
        experiments.setdefault(run.experiment, []).append(run)
    return experiments


def across_shapes(report: Report) -> Report:
    """Add the figures that compare shapes. A crashed or diverged run gets none: its speed means nothing."""
    trained = [run for run in report.runs if run.verdict == "PASS" or run.cause == "regression"]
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
    figures = {"samples_per_second": _throughput(run)}
    if run.gpus in per_gpu and len(per_gpu) > 1:
        figures["scaling_efficiency"] = per_gpu[run.gpus] / per_gpu[min(per_gpu)]
    if (
        run.device == "GPU"
        and run.flops_per_step
        and run.steps_per_second
        and (peak := peak_flops(run.gpu_model))
    ):
        figures["mfu"] = run.flops_per_step * run.steps_per_second / (peak * run.gpus)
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
